// The batched product of two computed values.
#include "ops/indexing.cuh"
#include "ops/product.cuh"

struct MatMulParams {
  const float* a;
  const float* b;
  float* out;
  Count matrices, m;
  u32 n, k;
  Walk batch;  // of a, and then of b
};

KERNEL(matmul, MatMulParams, PRODUCT_THREADS) {
  begin_kernel();
  const u32 m = p.m.get();
  for_product_tiles(p.matrices.get(), m, p.n, [&](u32 matrix, u32 row, u32 column) {
    const Walk::Offsets offsets = p.batch.offsets(matrix);
    product_tile(
        row, column, m, p.n, p.k,
        [&](u32 i, u32 k) { return p.a[offsets.of[0] + i * p.k + k]; },
        [&](u32 j, u32 k) { return p.b[offsets.of[1] + k * p.n + j]; },
        [&](u32 i, u32 j, float x) { p.out[(matrix * m + i) * p.n + j] = x; });
  });
}
