// gemm.cu with the instructions of tile.cuh. All waves copy the tokens, and each
// its own weights, a slab at a time. The two rings have one length.
#pragma once
#include "matrix/patch.cuh"
#include "matrix/slab.cuh"

constexpr int GEMM_THREADS = 256, NARROW_BOUND = GEMM_THREADS;

// A slab on its own in shared memory: its codes, its scales and the shared ones.
template <class F>
struct Staged {
  static constexpr int SHARED_AT = F::CODES + F::Scales::OWN, BYTES = SHARED_AT + F::Scales::SHARED;

  // Starts a wave's copy of a tile's slab.
  static DEVICE void fetch(u8* place, const u8* tile, u32 slab) {
    const u8* span = tile + F::span_at(slab);
    const u32 half = slab % F::SPAN_SLABS, lane = 16 * lane_index();
#pragma unroll
    for (int start = 0; start < BYTES; start += 16 * WAVE) {
      const u32 at = start + lane;
      if (F::SPAN_SLABS == 1 || start + 16 * WAVE <= F::CODES) {
        if (start + 16 * WAVE <= BYTES || at < BYTES) copy_async(place + at, span + (half * F::CODES + lane) + start);
      } else {
        const u32 gap = at < F::CODES ? half * F::CODES : at < SHARED_AT ? F::CODES + half * F::Scales::OWN : SHARED_AT;
        if (at < BYTES) copy_async(place + at, span + (at + gap));
      }
    }
  }

  static DEVICE void unpack(u32 (&a)[STEPS][4], const u8* place, float2 factors) {
    Slab<F> slab;
    slab.load(place, place + F::CODES, place + SHARED_AT, invert_powers(factors));
    slab.unpack(a);
  }
};

// Two groups at a time make four sums that do not wait for each other. Where the
// second lies past the band it repeats the first, and its sums are never stored.
template <int Groups>
DEVICE void multiply_slab(float (&sums)[2][Groups][4], const u32 (&a)[2][STEPS][4], const u8* lines, int width) {
#pragma unroll
  for (int first = 0; first < Groups; first += 2) {
    if (8 * first >= width) break;
#pragma unroll
    for (int step = 0; step < STEPS; step += 2) {
      const u8* pieces = lines + step / LINE_STEPS * width * LINE_BYTES + piece_at(lane_index() % 8, step % LINE_STEPS * 2 + lane_index() / 8);
      u32 b[2][4];
#pragma unroll
      for (int j = 0; j < 2; j++) load_tiles(b[j], pieces + min(8 * (first + j), width - 8) * LINE_BYTES);
#pragma unroll
      for (int n = 0; n < 8; n++) {
        const int i = n % 2, j = n / 2 % 2, k = n / 4;
        mma_f16(sums[i][first + j], a[i][step + k], {b[j][2 * k], b[j][2 * k + 1]});
      }
    }
  }
}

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
