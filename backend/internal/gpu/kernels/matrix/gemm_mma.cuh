// gemm.cu with the instructions of tile.cuh. All waves copy the tokens, and each
// its own weights, a slab at a time. The two rings have one length.
#pragma once
#include "matrix/patch.cuh"
#include "matrix/staged.cuh"

constexpr int GEMM_THREADS = 256, NARROW_BOUND = GEMM_THREADS;

template <int Groups>
DEVICE void multiply_segment(const GemmParams& p, Widths widths, const Patch& patch, Segment segment, const float2 (&factors)[2], float (&sums)[2][Groups][4]) {
  const Type type = patch.side(p, 0).weight.type;
  const int depth = p.depths[patch.product].tokens;
  const u8* tiles[2];
  int staged_bytes;
  with_format(type, [&]<class F>(F) {
    staged_bytes = Staged<F>::BYTES;
#pragma unroll
    for (int i = 0; i < 2; i++) tiles[i] = patch.side(p, i).weight.spans + F::span_at(patch.read_tile(p, i) * p.products.slabs);
  });
  const auto lines = [&](int place) { return dynamic_shared<u8>() + place * widths.slab_bytes(); };
  const auto staged = [&](int place, int i) { return lines(depth) + ((wave_index() * depth + place) * 2 + i) * staged_bytes; };
  const auto fetch = [&]<class F>(F, int place, int slab) {
    if (slab < segment.end) {
      const u8* from = p.lines + widths.lines_at(p.products.slabs, patch.band, slab);
#pragma unroll 1
      for (u32 at = 16 * threadIdx.x; at < widths.width * LINE_BYTES; at += 16 * blockDim.x)
#pragma unroll
        for (int line = 0; line < 2; line++) copy_async(lines(place) + at + line * widths.width * LINE_BYTES, from + at + line * widths.width * LINE_BYTES);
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
    multiply_slab(sums, a, lines(place), widths.width);
    vacant = place, place = place + 1 == depth ? 0 : place + 1;
  }
}

template <int Groups>
DEVICE void multiply_patches(const GemmParams& p) {
  release_next();
  await_inputs();
  const Widths widths(p.tokens.get(), p.widest);
  const Schedule schedule = p.schedule(widths);
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch patch(p, widths, segment.patch, wave_index());
    const float2 factors[2] = {patch.factors(p, 0), patch.factors(p, 1)};
    float sums[2][Groups][4] = {};
    multiply_segment(p, widths, patch, segment, factors, sums);
    __syncthreads();
    finish_patch(p, patch, segment, dynamic_shared<u8>(), sums, factors);
    __syncthreads();
  }
}
