// A product of F16 operands, which serves Linear, MatMul and convolution as an implicit GEMM.
//
// Its rows (M) are positions in images, its columns (N) the rows of a weight, and its inner
// axis (K) runs over the taps of a filter and then over channels. A matrix is images of one
// pixel under a filter of one tap. The input is a Scaled, and a weight has the F16 layout of
// matrix/layout.cuh. One launch does several such products if it has groups of channels, a batch
// of matrices, or the phases of a transposed convolution: the pixels that one subset of taps reaches.
#pragma once
#include "matrix/layout.cuh"
#include "ops/block.cuh"
#include "ops/fours.cuh"
#include "ops/indexing.cuh"

// A stage of the pipeline holds one line of lines.cuh for each row and column of an output tile.
constexpr int LINE_PIECES = LINE_BYTES / 16, TILE_STEP_BYTES = TILE_ROWS * LINE_BYTES;

// Position i reads the input at i × stride − padding + tap × dilation, and writes the result at
// i × spread + phase − crop.
struct Axis {
  Divisor positions, taps, spread;
  i32 in, stride, padding, dilation;
  u32 out, crop;
};

// Each is [channels], or null.
struct PerChannel {
  const float* bias;
  const float* scale;
  const float* shift;
};

// One weight with its result, which is written as F32 with channels first, as halves, or both.
struct ProductResult {
  const u8* tiles;       // [matrices][tiles][tile_steps][TILE_STEP_BYTES]
  const float* factors;  // [matrices][tiles][16]
  PerChannel affine;
  const float2* bound;   // if there are halves: no sum is above x times the input's peak, plus y
  float* out;
  Scaled halves;
  u32 width, channels;  // of one matrix, and of all groups
  u32 first_n_tile;
  i32 measured;  // whether a reader needs the peaks of the halves

  DEVICE u32 tile_count() const { return ceil_div<u32>(width, TILE_ROWS); }
};

// result = activation((sum + bias) × scale + shift + residual), or with the residual added last.
// A floor and a ceiling may then clamp it.
struct ProductParams {
  static constexpr int MOST = 4;

  // What batch gives for each product.
  enum Operand { FIRST_IMAGE, MATRIX, GROUP, PHASE };

  Scaled in;
  const u8* tensor_map;  // of the input, if its rows are simply those of the product; else null
  Count rows, products;
  Axis down, across;
  Divisor pieces;  // of 16 bytes, in the channels of a group
  Walk batch;
  u32 out_images;  // from one product's result to the next

  ProductResult results[MOST];
  const float* residual;
  Scaled half_residual;
  i32 count, residual_last;
  Func activation;
  const float* floor;
  const float* ceiling;
  i32 constant;  // whether the weights may be read before await_inputs

  u32 steps, tile_steps;  // of 64 columns: those to multiply, and those in memory
  u32 n_tiles, stages;
  Divisor splits, raster;  // of K; and the output tiles in RASTER_ROWS of M tiles
  float4* parts;           // [output tiles][splits][fragments][groups][WAVE], if K is split
  u32* counters;           // [output tiles][fragments]

  DEVICE float lowest() const { return floor ? *floor : -INF; }
  DEVICE float highest() const { return ceiling ? *ceiling : INF; }
  DEVICE u32 area() const { return down.out * across.out; }
};

// Output tiles are numbered down this many M tiles and then across, so that the
// blocks that run together share both operands in L2.
constexpr u32 RASTER_ROWS = 8;

// A block's work on one output tile.
struct Tile {
  u32 index, split, first_step, end_step;
  u32 product, first_image, matrix, group, phase;
  u32 result, first_row, first_column;
};

template <int Rows, int Columns>
struct Schedule {
  const ProductParams& p;
  const u32 rows = p.rows.get(), m_tiles = ceil_div<u32>(rows, Rows);
  const u32 items = u32(p.products.get()) * m_tiles * p.n_tiles * p.splits.value;

  DEVICE Tile operator[](u32 item) const {
    Tile t = {};
    t.split = p.splits.peel(item), t.index = item;
    t.first_step = p.splits.quotient(t.split * p.steps), t.end_step = p.splits.quotient((t.split + 1) * p.steps);
    if (item >= m_tiles * p.n_tiles) {
      t.product = item / (m_tiles * p.n_tiles), item -= t.product * m_tiles * p.n_tiles;
      const Walk::Offsets o = p.batch.offsets(t.product);
      t.first_image = o.of[p.FIRST_IMAGE], t.matrix = o.of[p.MATRIX], t.group = o.of[p.GROUP], t.phase = o.of[p.PHASE];
    }
    const u32 within = p.raster.peel(item), height = min(m_tiles - item * RASTER_ROWS, RASTER_ROWS);
    const u32 n_tile = height == RASTER_ROWS ? within / RASTER_ROWS : within / height;
#pragma unroll
    for (int i = 1; i < p.MOST; i++) t.result += i < p.count && n_tile >= p.results[i].first_n_tile;
    t.first_row = (item * RASTER_ROWS + within - n_tile * height) * Rows;
    t.first_column = (n_tile - p.results[t.result].first_n_tile) * Columns;
    return t;
  }
};

// Where a row's filter lies on the input.
struct Window {
  // A coordinate that is outside any image, alone or added to itself.
  static constexpr i32 OUTSIDE = -(1 << 30);

  u32 piece;  // the first, which may lie in the padding
  i32 y, x;

  Window() = default;
  DEVICE Window(const ProductParams& p, const Tile& tile, u32 row, u32 rows) {
    u32 image = row;
    x = p.across.positions.peel(image) * p.across.stride - p.across.padding;
    y = p.down.positions.peel(image) * p.down.stride - p.down.padding;
    piece = (((tile.first_image + image) * p.down.in + y) * p.across.in + x) * (p.in.pitch / 8) + tile.group * p.pieces.value;
    if (row >= rows) y = OUTSIDE;
  }

  DEVICE bool covers(const ProductParams& p, i32 down, i32 across) const { return u32(y + down) < u32(p.down.in) & u32(x + across) < u32(p.across.in); }
};

// Gives the first step of a tile of the weight. Tiles past the end repeat the last.
DEVICE const u8* weight_tile(const ProductParams& p, const Tile& tile, u32 i) {
  const ProductResult& r = p.results[tile.result];
  return r.tiles + u64(tile.matrix * r.tile_count() + min(tile.first_column / TILE_ROWS + i, r.tile_count() - 1)) * p.tile_steps * TILE_STEP_BYTES;
}
