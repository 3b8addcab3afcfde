// The split-K reduction of gemm.cu. It adds up the parts of an output tile in the order of their blocks.
//
// A block takes some groups of such an output tile at a time, and each of its waves one tile of a
// pair, chosen by blockIdx.y, or both if they are gated.
#include "matrix/epilogue.cuh"

constexpr int LOADS = 8;  // of a lane that are under way at once

template <int N>
DEVICE void add_parts(float4 (&totals)[N], const GemmParams& p, Sharers sharers, int tile, int first, int groups) {
#pragma unroll 1
  for (int start = sharers.first; start <= sharers.last; start += LOADS / N) {
    float4 parts[LOADS];
#pragma unroll
    for (int j = 0; j < LOADS; j++) {
      const int block = start + j / N, group = first + j % N;
      parts[j] = block <= sharers.last && group < groups ? p.part(block, block == sharers.first && sharers.straddled, tile)[group * WAVE] : float4{};
    }
#pragma unroll
    for (int j = 0; j < LOADS; j++) totals[j % N] = totals[j % N] + parts[j];
  }
}

template <int N>
DEVICE void join_groups(const GemmParams& p) {
  release_next();
  const Work work(p);
  const u32 out_tile_items = ceil_div<u32>(work.tiling.groups, N);
  for (u32 item = blockIdx.x; item < work.schedule.remaining * out_tile_items; item += gridDim.x) {
    const int index = work.schedule.whole + item / out_tile_items, first = item % out_tile_items * N;
    const Sharers sharers = work.schedule.sharers_of(index);
    const OutTile out_tile(p, work.m_tiles, index, wave_index());
    if (sharers.first == sharers.last || first >= out_tile.groups()) continue;
    const Epilogue epilogue(p, out_tile, blockIdx.y);
    await_inputs();
    const auto scales = epilogue.scales<N>(first);
    float4 sums[N] = {};
    if (p.products.gated) {
      float4 ups[N] = {};
      add_parts(sums, p, sharers, 2 * wave_index(), first, out_tile.groups());
      add_parts(ups, p, sharers, 2 * wave_index() + 1, first, out_tile.groups());
      epilogue.complete(sums, scales), Epilogue(p, out_tile, 1).complete(ups, scales);
      epilogue.write_gated(first, sums, ups);
    } else {
      const auto residuals = epilogue.residuals<N>(first);
      add_parts(sums, p, sharers, 2 * wave_index() + blockIdx.y, first, out_tile.groups());
      epilogue.complete(sums, scales);
      epilogue.write(first, sums, residuals);
    }
  }
  await_inputs();
}

// For few output tiles in many parts, and for many in few.
KERNEL(join, GemmParams, 256, 4) { join_groups<1>(p); }
KERNEL(join_many, GemmParams, 256, 2) { join_groups<BATCH_GROUPS>(p); }
