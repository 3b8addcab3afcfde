// A block's work in gemm.cu: patches of the result, each a band of tokens by some pairs of tiles.
#pragma once
#include "matrix/lines.cuh"
#include "matrix/product.cuh"
#include "matrix/schedule.cuh"

// The most groups of tokens in a band of the narrow kernel, and of Hopper's medium one.
constexpr int NARROW_GROUPS = 4, MEDIUM_GROUPS = 8;

struct GemmParams {
  const u8* lines;      // from prepare.cu
  const float* scales;  // likewise
  Count tokens;
  Products products;  // first_block counts patches within a band
  float4* parts;      // [blocks][2][2 × pairs][groups][WAVE], if any cut splits a patch
  i32 blocks, band_patches;
  i32 groups;      // in the widest band
  i32 pairs;       // of tiles in a patch
  i32 grain;       // slabs in the longest span: work is split only at multiples of it
  i32 span_bytes;  // of the largest span
  Cuts cuts;

  // A lane's first sums of a tile, in a block's first or second split patch.
  DEVICE float4* part(int block, bool second, int tile) const { return parts + ((2 * block + second) * 2 * pairs + tile) * (groups * WAVE) + lane_index(); }
};

// What follows from the true number of tokens.
struct Work {
  Cut cut;
  Bands bands;
  Schedule schedule;

  DEVICE explicit Work(const GemmParams& p) : Work(p, p.tokens.get()) {}
  DEVICE Work(const GemmParams& p, u32 tokens)
      : cut(p.cuts.of(tokens)), bands(tokens, cut), schedule(p.blocks, p.band_patches * bands.count, p.products.slabs, p.grain, cut.ways) {}
};

// One pair of a patch: two neighbouring tiles, or the same tile of both sides of a gated product.
struct Patch {
  int product, band, first_token, tokens, first_tile;

  DEVICE Patch(const GemmParams& p, Bands bands, u32 index, int pair) {
    const u32 along = index / bands.count;
    product = p.products.index_of(along);
    band = index % bands.count, first_token = band * bands.width, tokens = min(bands.width, bands.tokens - first_token);
    first_tile = ((along - p.products.each[product].first_block) * p.pairs + pair) << !p.products.gated;
  }

  DEVICE int groups() const { return ceil_div<u32>(tokens, GROUP_TOKENS); }
  DEVICE const Product& side(const GemmParams& p, int i) const { return p.products.each[p.products.gated ? i : product]; }
  DEVICE int tile(const GemmParams& p, int i) const { return p.products.gated ? first_tile : first_tile + i; }

  // A tile past the weight's end computes the last one again, and stores nothing.
  DEVICE u32 read_tile(const GemmParams& p, int i) const { return min(tile(p, i), (side(p, i).weight.rows - 1) / TILE_ROWS); }

  DEVICE float2 factors(const GemmParams& p, int i) const {
    return reinterpret_cast<const float2*>(side(p, i).weight.factors)[read_tile(p, i) * (TILE_ROWS / 2) + lane_index() / 4];
  }
};
