// Softmax along rows.
#include "ops/block.cuh"
#include "ops/indexing.cuh"

struct SoftmaxParams {
  const float* x;
  float* out;
  Count rows;
  u32 length;
};

KERNEL(softmax, SoftmaxParams, MAX_THREADS) {
  begin_kernel();
  const u32 rows = p.rows.get();
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) {
    const float* x = p.x + row * p.length;
    float greatest = -INF;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < p.length; i += blockDim.x) greatest = fmaxf(greatest, x[i]);
    greatest = block_max(greatest);
    const auto weight = [&](float v) { return expf(v - greatest); };
    float total = 0;
    for (u32 i = threadIdx.x; i < p.length; i += blockDim.x) total += weight(x[i]);
    const float share = 1 / block_sum(total);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < p.length; i += blockDim.x) p.out[row * p.length + i] = weight(x[i]) * share;
  }
}
