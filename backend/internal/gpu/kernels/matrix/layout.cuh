// The packed layout of a weight, which serves every product and Gather.
//
// A weight is cut into tiles of 16 rows, and a tile into K tiles of 128 columns,
// both padded with zeros. A wave works on one K tile at a time. With g = lane / 4
// and t = lane % 4, a lane owns rows 2g and 2g+1 and columns 32t to 32t+31: whole
// groups of the quantization, so that no two lanes decode the same scale.
//
// A K tile is eight steps of a 16 by 16 matrix instruction. In step s, register
// a[2h + r] of tile.cuh's A holds columns 32t+4s+2h and the next of row 2g+r.
// That permutes the inner axis, which is free as long as the activations follow.
//
// A weight is scale × level + offset, and a level is never converted. Alone in a
// half, an integer's bits are the subnormal level × 2^-24, so one fused multiply-add
// turns two levels into two weights. Each row has a power of two, its factor, and
// kernels compute with weight / factor. That keeps the scale × 2^24 within F16.
//
// In memory a tile is a run of spans, and after the last tile come the rows' factors and then
// their L1 norms, which bound the results of a product.
// A span is the unit that is copied: one K tile, or two for a type with blocks of 256 columns:
//
//   the codes of each K tile | the scales of each K tile | the scales that they share
//
// codes.cuh has the kinds of codes and scales.cuh those of scales. formats.cuh gives
// each type one of each, which between them keep every bit of the file.
#pragma once
#include "matrix/lines.cuh"
#include "matrix/types.cuh"
#include "ops/scaled.cuh"

constexpr int TILE_ROWS = 16;
constexpr int K_TILE_COLUMNS = 128;
constexpr int LANE_COLUMNS = K_TILE_COLUMNS / 4;
constexpr int STEPS = K_TILE_COLUMNS / 16;

// A packed weight.
struct Weight {
  u8* spans;
  float* factors;
  Type type;
  i32 rows;
  i32 span_bytes, span_k_tiles;  // as in the type's Format
};

// An F16 tile lies in memory as wgmma reads it from shared memory, so that dense/ needs no other
// copy. Each 64 columns are 16 lines of lines.cuh: those of the even rows, and then those of the odd.
// This gives the offset of eight columns of a row.
DEVICE u32 f16_piece_at(u32 row, u32 piece) { return piece / 8 * TILE_ROWS * LINE_BYTES + piece_at(row % 2 * 8 + row / 2, piece % 8); }

template <class T> DEVICE T load_as(const u8* bytes, int index = 0) { return reinterpret_cast<const T*>(bytes)[index]; }
template <class T> DEVICE void store_as(u8* bytes, int index, T x) { reinterpret_cast<T*>(bytes)[index] = x; }

// For n up to 4.
DEVICE u32 power_of_three(int n) { return u8(0x511b090301 >> 8 * n); }
