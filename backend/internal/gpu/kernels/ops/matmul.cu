// Batched products in F32 arithmetic: of two computed values, or with an F32 weight.
#include "ops/block.cuh"
#include "ops/indexing.cuh"
#include "ops/product.cuh"

struct MatMulParams {
  const float* a;
  const float* b;
  float* out;
  float* parts;   // [tiles][splits][PRODUCT_TILE][PRODUCT_TILE], if gridDim.y blocks split K
  u32* arrivals;  // [tiles], likewise
  Count matrices, m;
  Divisor n;
  u32 k, split_depth;
  u32 k_stride, n_stride;  // of b
  u32 lane_bits;           // in matmul_direct, of the lanes that share a result
  Walk batch;              // of a, and then of b
};

template <bool BAlongK>
DEVICE void multiply_tiles(const MatMulParams& p) {
  constexpr u32 AREA = PRODUCT_TILE * PRODUCT_TILE;
  begin_kernel();
  const u32 m = p.m.get(), n = p.n.value, first = blockIdx.y * p.split_depth;
  for_product_tiles(p.matrices.get(), m, n, [&](u32 matrix, u32 row, u32 column) {
    const Walk::Offsets offsets = p.batch.offsets(matrix);
    const float *a = p.a + offsets.of[0] + first, *b = p.b + offsets.of[1] + u64(first) * p.k_stride;
    float *out = p.out + u64(matrix) * m * n, *parts = p.parts + blockIdx.x * gridDim.y * AREA;
    product_tile<BAlongK>(
        row, column, m, n, min(p.k - first, p.split_depth),
        [&](u32 i, u32 k) { return a[u64(i) * p.k + k]; },
        [&](u32 j, u32 k) { return BAlongK ? b[u64(j) * p.k + k] : b[u64(k) * n + j]; },
        [&](u32 i, u32 j, float x) { (p.parts ? parts[blockIdx.y * AREA + (i - row) * PRODUCT_TILE + j - column] : out[u64(i) * n + j]) = x; });
    if (!p.parts || !arrives_last(p.arrivals + blockIdx.x, gridDim.y)) return;
    const u32 width = min(n - column, u32(PRODUCT_TILE)), height = min(m - row, u32(PRODUCT_TILE));
    for (u32 e = threadIdx.x; e < width * height; e += PRODUCT_THREADS) {
      double sum = 0;
#pragma unroll 8
      for (u32 split = 0; split < gridDim.y; split++) sum += load_fresh(parts + split * AREA + e / width * PRODUCT_TILE + e % width);
      out[u64(row + e / width) * n + column + e % width] = sum;
    }
  });
}

KERNEL(matmul, MatMulParams, PRODUCT_THREADS, 3) { multiply_tiles<false>(p); }
KERNEL(matmul_transposed, MatMulParams, PRODUCT_THREADS, 3) { multiply_tiles<true>(p); }

// For matrices that would leave most of a tile empty. A few lanes compute each result.
KERNEL(matmul_direct, MatMulParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 m = p.m.get(), count = p.matrices.get() * m * p.n.value, lanes = 1 << p.lane_bits, each = WAVE >> p.lane_bits;
  for (u32 wave : wave_range(ceil_div(count, each))) {
    const u32 index = wave * each + (lane_index() >> p.lane_bits), first = lane_index() & (lanes - 1);
    u32 row = min(index, count - 1);
    const u32 column = p.n.peel(row);
    const Walk::Offsets offsets = p.batch.offsets(row / m);
    const float *a = p.a + offsets.of[0] + u64(row % m) * p.k, *b = p.b + offsets.of[1] + u64(column) * p.n_stride;
    float sum = 0;
#pragma unroll 4
    for (u32 k = first; k < p.k; k += lanes) sum += a[k] * b[k * p.k_stride];
    for (u32 step = lanes / 2; step > 0; step /= 2) sum += shuffle_xor(sum, step);
    if (index < count && first == 0) p.out[index] = sum;
  }
}
