// Products of a few tokens with F32 weights, which stay in the file's order.
#include "matrix/product.cuh"

struct SingleParams {
  const float* in;
  const float* weight;
  float* out;
  Count tokens;
  i32 rows, columns;
};

constexpr int FEW_TOKENS = 4, FEW_THREADS = 256;

// A wave multiplies one row by a few tokens, and blockIdx.y says which.
KERNEL(single_few, SingleParams, FEW_THREADS) {
  release_next();
  await_inputs();
  const int row = blockIdx.x * (FEW_THREADS / WAVE) + wave_index(), first = blockIdx.y * FEW_TOKENS;
  const int tokens = min(int(p.tokens.get()) - first, FEW_TOKENS);
  if (row >= p.rows || tokens <= 0) return;
  float4 sums[FEW_TOKENS] = {};
#pragma unroll 4
  for (int at = 4 * lane_index(); at < p.columns; at += 4 * WAVE) {
    const float4 w = load_four(p.weight + i64(row) * p.columns, at, p.columns);
#pragma unroll
    for (int i = 0; i < FEW_TOKENS; i++)
      if (i < tokens) sums[i] = sums[i] + w * load_four(p.in + i64(first + i) * p.columns, at, p.columns);
  }
#pragma unroll
  for (int i = 0; i < FEW_TOKENS; i++) {
    const float sum = wave_sum(sums[i].x + sums[i].y + (sums[i].z + sums[i].w));
    if (i < tokens && lane_index() == 0) p.out[i64(first + i) * p.rows + row] = sum;
  }
}
