// gemm.cu with the instructions of tile.cuh. All waves copy the tokens, and each
// its own weights, a slab at a time. The two rings have one length.
#pragma once
#include "matrix/outlet.cuh"
#include "matrix/staged.cuh"

constexpr int GEMM_THREADS = 256, NARROW_BOUND = GEMM_THREADS, WIDE_GROUPS = 16;

template <int Groups>
DEVICE void multiply_segment(const GemmParams& p, Bands bands, int depth, const Patch& patch, Segment segment, const float2 (&factors)[2], float (&sums)[2][Groups][4]) {
  const Type type = patch.side(p, 0).weight.type;
  const u8* tiles[2];
  int staged_bytes;
  with_format(type, [&]<class F>(F) {
    staged_bytes = Staged<F>::BYTES;
#pragma unroll
    for (int i = 0; i < 2; i++) tiles[i] = patch.side(p, i).weight.spans + F::span_at(patch.read_tile(p, i) * p.products.slabs);
  });
  const auto lines = [&](int place) { return dynamic_shared<u8>() + place * bands.slab_bytes(); };
  const auto staged = [&](int place, int i) { return lines(depth) + ((wave_index() * depth + place) * 2 + i) * staged_bytes; };
  const auto fetch = [&]<class F>(F, int place, int slab) {
    if (slab < segment.end) {
      const u8* from = p.lines + bands.lines_at(p.products.slabs, patch.band, slab);
#pragma unroll 1
      for (u32 at = 16 * threadIdx.x; at < bands.width * LINE_BYTES; at += 16 * blockDim.x)
#pragma unroll
        for (int line = 0; line < 2; line++) copy_async(lines(place) + at + line * bands.width * LINE_BYTES, from + at + line * bands.width * LINE_BYTES);
#pragma unroll
      for (int i = 0; i < 2; i++) Staged<F>::fetch(staged(place, i), tiles[i], slab);
    }
    commit_copies();
  };

#pragma unroll 1
  for (int i = 0; i < depth - 1; i++) with_format(type, [&](auto format) { fetch(format, i, segment.first + i); });
#pragma unroll 1
  for (int slab = segment.first, place = 0, vacant = depth - 1; slab < segment.end; slab++) {
    await_copies_but(depth - 2);
    __syncthreads();
    u32 a[2][STEPS][4];
    with_format(type, [&]<class F>(F format) {
      fetch(format, vacant, slab + depth - 1);
#pragma unroll
      for (int i = 0; i < 2; i++) Staged<F>::unpack(a[i], staged(place, i), factors[i]);
    });
    multiply_slab(sums, a, lines(place), bands.width);
    vacant = place, place = place + 1 == depth ? 0 : place + 1;
  }
}

// Writes the results of a wave's two tiles, or the block's part of them if the patch is split.
template <int Groups>
DEVICE void finish_pair(const GemmParams& p, const Patch& patch, Segment segment, float (&sums)[2][Groups][4], const float2 (&factors)[2]) {
  if (segment.is_part(p.products.slabs)) {
#pragma unroll
    for (int i = 0; i < 2; i++) store_part(p.part(blockIdx.x, segment.second, 2 * wave_index() + i), patch, sums[i], factors[i]);
    return;
  }
  const Outlet outlets[2] = {{p, patch, 0}, {p, patch, 1}};
#pragma unroll 1
  for (int first = 0; first < patch.groups(); first += BATCH_GROUPS) {
    float4 batches[2][BATCH_GROUPS];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const auto residuals = outlets[i].residuals<BATCH_GROUPS>(first);
      take_batch(batches[i], sums[i], factors[i]);
      outlets[i].complete(batches[i], outlets[i].scales<BATCH_GROUPS>(first));
      if (!p.products.gated) outlets[i].write(first, batches[i], residuals);
    }
    if (p.products.gated) outlets[0].write_gated(first, batches[0], batches[1]);
  }
}

template <int Groups>
DEVICE void multiply_patches(const GemmParams& p) {
  release_next();
  await_inputs();
  const Work work(p);
  Segment segment;
  for (int number = 0; work.schedule.segment(number, segment); number++) {
    const Patch patch(p, work.bands, segment.patch, wave_index());
    const float2 factors[2] = {patch.factors(p, 0), patch.factors(p, 1)};
    float sums[2][Groups][4] = {};
    multiply_segment(p, work.bands, work.cut.token_places, patch, segment, factors, sums);
    finish_pair(p, patch, segment, sums, factors);
    __syncthreads();
  }
}
