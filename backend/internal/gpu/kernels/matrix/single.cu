// Products with F32 weights. They stay in the file's order and keep off the tensor
// cores, so the result has F32's accuracy.
#include "matrix/product.cuh"
#include "ops/product.cuh"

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

KERNEL(single_tiled, SingleParams, PRODUCT_THREADS) {
  release_next();
  await_inputs();
  const u32 tokens = p.tokens.get();
  for_product_tiles(1, tokens, p.rows, [&](u32, u32 token, u32 row) {
    product_tile<true>(
        token, row, tokens, p.rows, p.columns,
        [&](u32 i, u32 k) { return p.in[u64(i) * p.columns + k]; },
        [&](u32 j, u32 k) { return p.weight[u64(j) * p.columns + k]; },
        [&](u32 i, u32 j, float x) { p.out[u64(i) * p.rows + j] = x; });
  });
}
