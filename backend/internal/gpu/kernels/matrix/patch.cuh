// A block's patch of the result in gemm.cuh, and the way its sums take to memory.
#pragma once
#include "matrix/lines.cuh"
#include "matrix/product.cuh"
#include "matrix/schedule.cuh"

// Floats from one token's sums to the next. The padding spreads them over the banks.
constexpr int SUMS_PITCH = 2 * TILE_ROWS + 4;

// The lengths of a block's two rings in shared memory.
struct Depths { i32 tokens, weights; };

struct GemmParams {
  const u8* lines;      // from prepare.cu
  const float* scales;  // likewise
  Count tokens;
  Products products;  // first_block counts blocks of rows
  float4* parts;      // for split patches: [blocks][2][waves][N / 8][2][WAVE]
  u32* arrivals;      // [blocks][waves]
  i32 row_blocks;
  i32 waves;  // that multiply
  i32 grain;  // slabs in the longest span: work is split only at multiples of it
  Depths depths[3];

  template <int N>
  DEVICE Schedule schedule(int count) const { return Schedule(row_blocks * ceil_div(count, N), products.slabs, grain); }
};

// A wave's share of a patch.
template <int N>
struct Patch {
  int product, first_token, tokens;
  int tiles[2];  // may lie past the weight's end

  DEVICE Patch(const GemmParams& p, u32 index, int all_tokens, int wave) {
    const u32 token_blocks = ceil_div(all_tokens, N), row_block = index / token_blocks;
    product = p.products.index_of(row_block);
    first_token = index % token_blocks * N, tokens = min(N, all_tokens - first_token);
    const int pair = (row_block - p.products.each[product].first_block) * p.waves + wave;
    tiles[0] = p.products.gated ? pair : 2 * pair, tiles[1] = tiles[0] + !p.products.gated;
  }

  DEVICE const Product& side(const GemmParams& p, int i) const { return p.products.each[p.products.gated ? i : product]; }

  // A tile past the end computes the last one again, and stores nothing.
  DEVICE u32 read_tile(const GemmParams& p, int i) const { return min(i ? tiles[1] : tiles[0], (side(p, i).weight.rows - 1) / TILE_ROWS); }

  DEVICE float2 factors(const GemmParams& p, int i) const {
    return reinterpret_cast<const float2*>(side(p, i).weight.factors)[read_tile(p, i) * (TILE_ROWS / 2) + lane_index() / 4];
  }

  DEVICE const u8* lines(const GemmParams& p, int slab) const { return p.lines + lines_at(N, p.products.slabs, first_token / N, slab); }
};

// A wave's sums in shared memory. Read back, a lane has four rows of each tile, for
// one token of each group of eight.
template <int N>
struct Sums {
  static constexpr int GROUPS = N / 8, BATCH = 4;  // groups whose loads overlap

  float* const base;
  const int token = lane_index() / 8 + lane_index() / 4 % 2 * 4, row = lane_index() % 4 * 4;

  DEVICE explicit Sums(u8* shared) : base(reinterpret_cast<float*>(shared) + wave_index() * N * SUMS_PITCH) {}

  DEVICE void finish(const GemmParams& p, const Schedule& schedule, Segment segment, const Patch<N>& patch,
                     const float (&sums)[2][GROUPS][4], const float2 (&factors)[2]) const {
    take(sums, factors);
    if (!schedule.split(segment) || gather_parts(p, schedule, segment.patch, patch.tokens)) write(p, patch);
  }

 private:
  DEVICE float4& at(int group, int i) const { return *reinterpret_cast<float4*>(base + (8 * group + token) * SUMS_PITCH + i * TILE_ROWS + row); }

  DEVICE void take(const float (&sums)[2][GROUPS][4], const float2 (&factors)[2]) const {
    float* mine = base + lane_index() % 4 * 2 * SUMS_PITCH + lane_index() / 4 * 2;
#pragma unroll
    for (int i = 0; i < 2; i++)
#pragma unroll
      for (int j = 0; j < 2 * GROUPS; j++)
        *reinterpret_cast<float2*>(mine + (j / 2 * 8 + j % 2) * SUMS_PITCH + i * TILE_ROWS) =
            make_float2(sums[i][j / 2][j % 2] * factors[i].x, sums[i][j / 2][2 + j % 2] * factors[i].y);
    sync_wave();
  }

  // Posts the wave's part of a split patch. The last wave to do so adds up all the
  // parts, in the order of the blocks, and gets true.
  DEVICE bool gather_parts(const GemmParams& p, const Schedule& schedule, int patch, int tokens) const {
    const int first = schedule.first_block(patch), last = schedule.last_block(patch), waves = p.waves;
    const bool straddled = schedule.straddled(patch);
    const auto part = [&](int block) {
      return p.parts + ((2 * block + (block == first && straddled)) * waves + wave_index()) * (2 * GROUPS * WAVE) + lane_index();
    };
    float4* mine = part(blockIdx.x);
#pragma unroll 4
    for (int group = 0; 8 * group + token < tokens; group++) mine[2 * group * WAVE] = at(group, 0), mine[(2 * group + 1) * WAVE] = at(group, 1);
    __threadfence();
    sync_wave();
    u32 arrived = 0;
    if (lane_index() == 0) arrived = atomicInc(p.arrivals + (patch - schedule.whole) * waves + wave_index(), last - first);
    if (shuffle(arrived, 0) < u32(last - first)) return false;
    __threadfence();

#pragma unroll 1
    for (int start = 0; 8 * start < tokens; start += BATCH) {
      float4 totals[2 * BATCH] = {};
#pragma unroll 2
      for (int block = first; block <= last; block++)
#pragma unroll
        for (int j = 0; j < 2 * BATCH; j++) {
          float4 v = {};
          if (block == int(blockIdx.x)) v = at(start + j / 2, j % 2);
          if (block != int(blockIdx.x) && 8 * (start + j / 2) + token < tokens) v = load_fresh(part(block) + (2 * start + j) * WAVE);
          totals[j] = totals[j] + v;
        }
#pragma unroll
      for (int j = 0; j < 2 * BATCH; j++) at(start + j / 2, j % 2) = totals[j];
    }
    return true;
  }

  DEVICE void write(const GemmParams& p, const Patch<N>& patch) const {
    const Product& product = p.products.each[patch.product];
    const int rows = product.weight.rows, columns[2] = {patch.tiles[0] * TILE_ROWS + row, patch.tiles[1] * TILE_ROWS + row};
    float4 biases[2] = {};
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (patch.side(p, i).bias) biases[i] = load_four(patch.side(p, i).bias, columns[i], rows);

#pragma unroll 1
    for (int start = 0; 8 * start < patch.tokens; start += BATCH) {
      float scales[BATCH] = {};
      float4 residuals[BATCH][2] = {};
#pragma unroll
      for (int j = 0; j < BATCH; j++) {
        const i64 index = patch.first_token + 8 * (start + j) + token;
        if (8 * (start + j) + token >= patch.tokens) continue;
        scales[j] = p.scales[index];
        if (p.products.residual)
#pragma unroll
          for (int i = 0; i < 2; i++) residuals[j][i] = load_four(p.products.residual + index * rows, columns[i], rows);
      }
#pragma unroll
      for (int j = 0; j < BATCH; j++) {
        if (8 * (start + j) + token >= patch.tokens) continue;
        float* out = product.out + i64(patch.first_token + 8 * (start + j) + token) * rows;
        const float4 first = activate(p.products.activation, at(start + j, 0) * scales[j] + biases[0]);
        const float4 second = at(start + j, 1) * scales[j] + biases[1];
        store_four(out, columns[0], rows, p.products.gated ? first * second : first + residuals[j][0]);
        if (!p.products.gated) store_four(out, columns[1], rows, activate(p.products.activation, second) + residuals[j][1]);
      }
    }
  }
};
