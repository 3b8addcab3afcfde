// TopK in two launches: one finds each row's K elements, and one puts them in order.
#include "ops/indexing.cuh"
#include "ops/order.cuh"

struct TopKParams {
  const float* x;
  u64* chosen;  // [rows][k] rankings, in no order
  float* values;
  i32* indices;
  Count rows;
  u32 length, k;
};

KERNEL(choose_top, TopKParams, MAX_THREADS) {
  begin_kernel();
  __shared__ u32 bins[2 * MAX_THREADS], taken;
  const u32 rows = p.rows.get();
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) {
    const float* x = p.x + row * p.length;
    u64* chosen = p.chosen + row * p.k;
    const auto scan = [&](u32, auto add) {
#pragma unroll 4
      for (u32 i = threadIdx.x; i < p.length; i += MAX_THREADS) add(order_key(x[i]), 1);
    };
    const u32 least = find_threshold(0, ~0u, p.k, bins, scan);
    if (threadIdx.x == 0) taken = 0;
    __syncthreads();
    for (u32 i = threadIdx.x; i < p.length; i += MAX_THREADS)
      if (const u32 key = order_key(x[i]); key > least) chosen[atomicAdd(&taken, 1u)] = ranking(key, i);
    __syncthreads();

    // The earliest of the elements that equal the least fill what is left.
    for (u32 i = threadIdx.x, filled = taken; filled < p.k; i += MAX_THREADS) {
      const bool equal = i < p.length && order_key(x[i]) == least;
      const Scan<u32> equals = block_scan<u32>(equal);
      if (equal && filled + equals.before < p.k) chosen[filled + equals.before] = ranking(least, i);
      filled += equals.total;
    }
  }
}

// An element's place is the number that outrank it. The work is quadratic in K,
// but is spread over the whole device.
KERNEL(order_top, TopKParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 i : grid_range(p.rows.get() * p.k)) {
    const u32 row = i / p.k;
    const u64 mine = p.chosen[i];
    u32 place = row * p.k;
    for (u32 j = 0; j < p.k; j++) place += p.chosen[row * p.k + j] > mine;
    const u32 index = ~u32(mine);
    p.values[place] = p.x[row * p.length + index];
    p.indices[place] = index;
  }
}
