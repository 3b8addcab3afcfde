// Slabs that a wave copies to shared memory for itself, and their product with the lines of lines.cuh.
#pragma once
#include "matrix/lines.cuh"
#include "matrix/slab.cuh"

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
