// A block's patch of the result in gemm.cu, and the way its sums take to memory.
#pragma once
#include "matrix/lines.cuh"
#include "matrix/product.cuh"
#include "matrix/schedule.cuh"

// The most groups of eight tokens in a patch, for each of the two kernels.
constexpr int NARROW_GROUPS = 4, WIDE_GROUPS = 16;

// The lengths of a block's two rings in shared memory.
struct Depths { i32 tokens, weights; };

struct GemmParams {
  const u8* lines;      // from prepare.cu
  const float* scales;  // likewise
  Count tokens;
  Products products;  // first_block counts patches within a band
  float4* parts;      // [blocks][2][waves][widest / 8][2][WAVE], or null if no patch may be split
  i32 blocks, band_patches;
  i32 widest;  // tokens in a band
  i32 waves;   // that multiply
  i32 grain;   // slabs in the longest span: work is split only at multiples of it
  Depths depths[Products::MOST];

  DEVICE Schedule schedule(Widths widths) const { return Schedule(blocks, band_patches * widths.bands, products.slabs, grain, parts); }

  // A lane's first sums of a block's first or second split patch.
  DEVICE float4* part(int block, bool second) const { return parts + ((2 * block + second) * waves + wave_index()) * (widest / 4 * WAVE) + lane_index(); }
};

// A wave's share of a patch.
struct Patch {
  int product, band, first_token, tokens;
  int tiles[2];  // may lie past the weight's end

  DEVICE Patch(const GemmParams& p, Widths widths, u32 index, int wave) {
    const u32 along = index / widths.bands;
    product = p.products.index_of(along);
    band = index % widths.bands, first_token = band * widths.width, tokens = min(widths.width, widths.tokens - first_token);
    const int pair = (along - p.products.each[product].first_block) * p.waves + wave;
    tiles[0] = p.products.gated ? pair : 2 * pair, tiles[1] = tiles[0] + !p.products.gated;
  }

  DEVICE const Product& side(const GemmParams& p, int i) const { return p.products.each[p.products.gated ? i : product]; }

  // A tile past the end computes the last one again, and stores nothing.
  DEVICE u32 read_tile(const GemmParams& p, int i) const { return min(i ? tiles[1] : tiles[0], (side(p, i).weight.rows - 1) / TILE_ROWS); }

  DEVICE float2 factors(const GemmParams& p, int i) const {
    return reinterpret_cast<const float2*>(side(p, i).weight.factors)[read_tile(p, i) * (TILE_ROWS / 2) + lane_index() / 4];
  }
};

// On their way out, a lane has four rows of each tile, for one token of each group.
DEVICE int turned_token() { return lane_index() / 8 + lane_index() / 4 % 2 * 4; }
DEVICE int turned_row() { return lane_index() % 4 * 4; }

// What follows the product. The two common cases, on rows that are multiples of four,
// have code of their own: the general one does not fit the instruction cache when unrolled.
enum class Ending { ANY, LINEAR, GATED_SILU };

struct Operands {
  float scale;
  float4 residuals[2];
};

// Turns a lane's sums into results.
template <Ending E>
struct Outlet {
  const GemmParams& p;
  const Patch& patch;
  const int rows, starts[2];
  const bool gated = E == Ending::ANY ? p.products.gated : E == Ending::GATED_SILU;
  const Func activation = E == Ending::ANY ? p.products.activation : E == Ending::GATED_SILU ? Func::SiLU : Func::Identity;
  float4 biases[2] = {};

  DEVICE Outlet(const GemmParams& p, const Patch& patch)
      : p(p), patch(patch), rows(patch.side(p, 0).weight.rows & (E == Ending::ANY ? ~0 : ~3)),
        starts{patch.tiles[0] * TILE_ROWS + turned_row(), patch.tiles[1] * TILE_ROWS + turned_row()} {
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (patch.side(p, i).bias) biases[i] = load_four(patch.side(p, i).bias, starts[i], rows);
  }

  DEVICE Operands read(int token) const {
    const i64 index = patch.first_token + token;
    Operands operands = {p.scales[index], {}};
    if (!gated && p.products.residual)
#pragma unroll
      for (int i = 0; i < 2; i++) operands.residuals[i] = load_four(p.products.residual + index * rows, starts[i], rows);
    return operands;
  }

  DEVICE void write(int token, float4 first, float4 second, const Operands& operands) const {
    float* out = patch.side(p, 0).out + i64(patch.first_token + token) * rows;
    first = activate(activation, first * operands.scale + biases[0]);
    second = second * operands.scale + biases[1];
    store_four(out, starts[0], rows, gated ? first * second : first + operands.residuals[0]);
    if (!gated) store_four(out, starts[1], rows, activate(activation, second) + operands.residuals[1]);
  }

  // Writes all of the patch's tokens, with the loads of Batch groups under way at once.
  template <int Batch, class Sums>
  DEVICE void write_all(Sums sums) const {
#pragma unroll 1
    for (int first = turned_token(); first < patch.tokens; first += 8 * Batch) {
      Operands operands[Batch];
#pragma unroll
      for (int j = 0; j < Batch; j++) operands[j] = read(min(first + 8 * j, patch.tokens - 1));
#pragma unroll
      for (int j = 0; j < Batch; j++)
        if (const int token = first + 8 * j; token < patch.tokens) write(token, sums(token, 0), sums(token, 1), operands[j]);
    }
  }
};

// Floats from one token's sums to the next. The padding spreads them over the banks.
constexpr int SUMS_PITCH = 2 * TILE_ROWS + 4;

// Passes a wave's sums through shared memory, which turns them the way that Outlet wants.
// Then it writes the results, or the block's part of them if the patch is split.
template <int Groups>
DEVICE void finish_patch(const GemmParams& p, const Patch& patch, Segment segment, u8* shared, const float (&sums)[2][Groups][4], const float2 (&factors)[2]) {
  float* turned = reinterpret_cast<float*>(shared) + wave_index() * p.widest * SUMS_PITCH;
#pragma unroll
  for (int group = 0; group < Groups; group++)
    if (8 * group < patch.tokens)
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const int i = j / 2, token = 8 * group + lane_index() % 4 * 2 + j % 2;
        *reinterpret_cast<float2*>(turned + token * SUMS_PITCH + i * TILE_ROWS + lane_index() / 4 * 2) =
            make_float2(sums[i][group][j % 2] * factors[i].x, sums[i][group][2 + j % 2] * factors[i].y);
      }
  sync_wave();
  const auto at = [&](int token, int i) { return *reinterpret_cast<float4*>(turned + token * SUMS_PITCH + i * TILE_ROWS + turned_row()); };

  if (segment.end - segment.first < p.products.slabs) {
    float4* part = p.part(blockIdx.x, segment.second);
#pragma unroll 4
    for (int token = turned_token(); token < patch.tokens; token += 8, part += 2 * WAVE) part[0] = at(token, 0), part[WAVE] = at(token, 1);
    return;
  }
  constexpr int BATCH = Groups / 2;
  const bool fours = patch.side(p, 0).weight.rows % 4 == 0;
  if (fours && !p.products.gated && p.products.activation == Func::Identity) Outlet<Ending::LINEAR>(p, patch).write_all<BATCH>(at);
  else if (fours && p.products.gated && p.products.activation == Func::SiLU) Outlet<Ending::GATED_SILU>(p, patch).write_all<4>(at);
  else Outlet<Ending::ANY>(p, patch).write_all<1>(at);
}
