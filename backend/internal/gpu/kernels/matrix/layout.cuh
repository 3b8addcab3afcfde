// The packed layout of a weight, which serves every product and Gather.
//
// A weight is cut into tiles of 16 rows, and a tile into slabs of 128 columns,
// both padded with zeros. A wave works on one slab at a time. With g = lane / 4
// and t = lane % 4, a lane owns rows 2g and 2g+1 and columns 32t to 32t+31: whole
// groups of the quantization, so that no two lanes decode the same scale.
//
// A slab is eight steps of a 16 by 16 matrix instruction. In step s, register
// a[2h + r] of tile.cuh's A holds columns 32t+4s+2h and the next of row 2g+r.
// That permutes the inner axis, which is free as long as the activations follow.
//
// A weight is scale × level + offset, and a level is never converted. Alone in a
// half, an integer's bits are the subnormal level × 2^-24, so one fused multiply-add
// turns two levels into two weights. Each row has a power of two, its factor, and
// kernels compute with weight / factor. That keeps the scale × 2^24 within F16.
//
// In memory a tile is a run of spans, and the rows' factors follow the last tile.
// A span is one slab, or two where a block has 256 columns:
//
//   the codes of each slab | the scales of each slab | the scales that they share
//
// codes.cuh has the kinds of codes and scales.cuh those of scales. formats.cuh gives
// each type one of each, which between them keep every bit of the file.
#pragma once
#include "port.cuh"

constexpr int TILE_ROWS = 16;
constexpr int SLAB_COLUMNS = 128;
constexpr int LANE_COLUMNS = SLAB_COLUMNS / 4;
constexpr int STEPS = SLAB_COLUMNS / 16;

// The numbers of tensor.Type.
enum class Type : i32 {
  F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11, Q4_K = 12, Q5_K = 13, Q6_K = 14,
  IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23, IQ1_M = 29,
  BF16 = 30, TQ1_0 = 34, TQ2_0 = 35, MXFP4 = 39, NVFP4 = 40, Q1_0 = 41, Q2_0 = 42,
};

// A packed weight: matrix.weight in Go.
struct Weight {
  u8* spans;
  float* factors;
  Type type;
  i32 rows;
  i32 span_bytes, span_slabs;  // as in the type's Format
};

template <class T> DEVICE T load_as(const u8* bytes, int index = 0) { return reinterpret_cast<const T*>(bytes)[index]; }
template <class T> DEVICE void store_as(u8* bytes, int index, T x) { reinterpret_cast<T*>(bytes)[index] = x; }

// For n up to 4.
DEVICE u32 power_of_three(int n) { return u8(0x511b090301 >> 8 * n); }

// The reciprocal of a power of two.
DEVICE float invert_power(float power) { return __uint_as_float(0x7f000000 - __float_as_uint(power)); }

// The power of two that divides a magnitude into [2^14, 2^15), near the top of F16.
DEVICE float power_for(float magnitude) {
  return __uint_as_float(max(__float_as_uint(magnitude) >> 23, 15u) - 14 << 23);
}
