// A block's work in gemm.cu: output tiles of the result, each an M tile of tokens by some pairs of tiles.
#pragma once
#include "matrix/lines.cuh"
#include "matrix/product.cuh"
#include "matrix/schedule.cuh"

// The most groups of tokens in an M tile of the narrow kernel, and of Hopper's medium one.
constexpr int NARROW_GROUPS = 4, MEDIUM_GROUPS = 8;

struct GemmParams {
  const u8* lines;      // from prepare.cu
  const float* scales;  // likewise
  Count tokens;
  Products products;  // first_block counts output tiles within an M tile
  float4* parts;      // [blocks][2][2 × pairs][groups][WAVE], if any tiling splits an output tile
  i32 blocks, n_tiles;
  i32 groups;      // in the widest M tile
  i32 pairs;       // of tiles in an output tile
  i32 grain;       // K tiles in the longest span: work is split only at multiples of it
  i32 span_bytes;  // of the largest span
  Tilings tilings;
  i32 half_sums;  // whether gemm_mma.cuh uses half_sums.cuh

  // A lane's first sums of a tile, in a block's first or second split output tile.
  DEVICE float4* part(int block, bool second, int tile) const { return parts + ((2 * block + second) * 2 * pairs + tile) * (groups * WAVE) + lane_index(); }
};

// What follows from the true number of tokens.
struct Work {
  Tiling tiling;
  MTiles m_tiles;
  Schedule schedule;

  DEVICE explicit Work(const GemmParams& p) : Work(p, p.tokens.get()) {}
  DEVICE Work(const GemmParams& p, u32 tokens)
      : tiling(p.tilings.of(tokens)), m_tiles(tokens, tiling), schedule(p.blocks, p.n_tiles * m_tiles.count, p.products.k_tiles, p.grain, tiling.ways) {}
};

// One pair of an output tile: two neighbouring tiles, or the same tile of both sides of a gated product.
struct OutTile {
  int product, m_tile, first_token, tokens, first_tile;

  DEVICE OutTile(const GemmParams& p, MTiles m_tiles, u32 index, int pair) {
    const u32 along = index / m_tiles.count;
    product = p.products.index_of(along);
    m_tile = index % m_tiles.count, first_token = m_tile * m_tiles.width, tokens = min(m_tiles.width, m_tiles.tokens - first_token);
    first_tile = ((along - p.products.each[product].first_block) * p.pairs + pair) << !p.products.gated;
  }

  DEVICE int groups() const { return ceil_div<u32>(tokens, GROUP_TOKENS); }
  DEVICE const Product& side(const GemmParams& p, int i) const { return p.products.each[p.products.gated ? i : product]; }
  DEVICE int tile(const GemmParams& p, int i) const { return p.products.gated ? first_tile : first_tile + i; }

  // A tile past the weight's end computes the last one again, and stores nothing.
  DEVICE u32 read_tile(const GemmParams& p, int i) const { return min(tile(p, i), (side(p, i).weight.rows - 1) / TILE_ROWS); }

  DEVICE const float2& factors(const GemmParams& p, int i) const {
    return reinterpret_cast<const float2*>(side(p, i).weight.factors)[read_tile(p, i) * (TILE_ROWS / 2) + lane_index() / 4];
  }

  DEVICE float2 norms(const GemmParams& p, int i) const {
    const Weight& weight = side(p, i).weight;
    return reinterpret_cast<const float2*>(weight.factors)[(ceil_div(weight.rows, TILE_ROWS) + read_tile(p, i)) * (TILE_ROWS / 2) + lane_index() / 4];
  }
};
