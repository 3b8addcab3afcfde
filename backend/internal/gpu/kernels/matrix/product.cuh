// What the matrix kernels have in common: their operands, and rows of F32.
#pragma once
#include "matrix/layout.cuh"
#include "ops/functions.cuh"

// The rows that are multiplied, which are called tokens here to tell them from
// a weight's.
struct Input {
  const float* data;
  const float* norm;  // the scale of an RMSNorm, or null
  Count tokens;
  i32 columns;
  float epsilon;

  DEVICE float norm_factor(float squares) const { return norm ? rsqrtf(squares / columns + epsilon) : 1; }
};

// One weight with its bias and its result.
struct Product {
  Weight weight;
  const float* bias;  // or null
  float* out;
  i32 first_block;  // of those that work on it, if each product has its own
};

// One launch computes up to four products of one input.
//
//   separate:  out = activation(product + bias) + residual, for each
//   gated:     the first's out = activation(first + its bias) × (second + its bias)
struct Products {
  static constexpr int MOST = 4;

  Product each[MOST];
  const float* residual;  // or null
  Func activation;
  i32 count, gated;
  i32 k_tiles;  // in a tile

  DEVICE int index_of(int block) const {
    int index = 0;
#pragma unroll
    for (int i = 1; i < MOST; i++) index += count > i && block >= each[i].first_block;
    return gated ? 0 : index;
  }
};

DEVICE float4 operator+(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }
DEVICE float4 operator*(float4 a, float4 b) { return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w); }
DEVICE float4 operator*(float4 a, float b) { return make_float4(a.x * b, a.y * b, a.z * b, a.w * b); }
DEVICE float sum_of_squares(float4 v) { return v.x * v.x + v.y * v.y + (v.z * v.z + v.w * v.w); }
DEVICE float magnitude(float4 v) { return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))); }

// The common cases are spelt out, and the others share one copy of their code.
DEVICE float4 activate(Func f, float4 v) {
  if (f == Func::Identity) return v;
  if (f == Func::SiLU) return v * make_float4(sigmoid(v.x), sigmoid(v.y), sigmoid(v.z), sigmoid(v.w));
#pragma unroll 1
  for (int i = 0; i < 4; i++) v = make_float4(v.y, v.z, v.w, activate(f, v.x));
  return v;
}

// Reads four elements of a row of a dense matrix, with zeros past the row's end.
// at is a multiple of 4.
DEVICE float4 load_four(const float* row, int at, int length) {
  if (at >= length) return {};
  if ((length & 3) == 0) return *reinterpret_cast<const float4*>(row + at);
  return make_float4(row[at], at + 1 < length ? row[at + 1] : 0, at + 2 < length ? row[at + 2] : 0, at + 3 < length ? row[at + 3] : 0);
}

DEVICE void store_four(float* row, int at, int length, float4 v) {
  if (at >= length) return;
  if ((length & 3) == 0) return void(*reinterpret_cast<float4*>(row + at) = v);
  row[at] = v.x;
  if (at + 1 < length) row[at + 1] = v.y;
  if (at + 2 < length) row[at + 2] = v.z;
  if (at + 3 < length) row[at + 3] = v.w;
}
