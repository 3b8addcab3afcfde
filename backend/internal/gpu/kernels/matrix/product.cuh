// The operands of the matrix kernels.
#pragma once
#include "matrix/layout.cuh"
#include "ops/fours.cuh"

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
