// K tiles that a wave copies to shared memory for itself, and their product with the lines of lines.cuh.
#pragma once
#include "matrix/half_sums.cuh"
#include "matrix/lines.cuh"
#include "matrix/unpack.cuh"

// A K tile on its own in shared memory: its codes, its scales and the shared ones.
template <class F>
struct Staged {
  static constexpr int SHARED_AT = F::CODES + F::Scales::OWN, BYTES = SHARED_AT + F::Scales::SHARED;

  // Starts a wave's copy of a tile's K tile.
  template <Use U = Use::AGAIN>
  static DEVICE void fetch(u8* stage, const u8* tile, u32 k_tile, int lane = lane_index()) {
    const u8* span = tile + F::span_at(k_tile);
    const u32 half = k_tile % F::SPAN_K_TILES, mine = 16 * lane;
#pragma unroll
    for (int start = 0; start < BYTES; start += 16 * WAVE) {
      const u32 at = start + mine;
      if (F::SPAN_K_TILES == 1 || start + 16 * WAVE <= F::CODES) {
        if (start + 16 * WAVE <= BYTES || at < BYTES) copy_async<U>(stage + at, span + (half * F::CODES + mine) + start);
      } else {
        const u32 gap = at < F::CODES ? half * F::CODES : at < SHARED_AT ? F::CODES + half * F::Scales::OWN : SHARED_AT;
        if (at < BYTES) copy_async<U>(stage + at, span + (at + gap));
      }
    }
  }

  static DEVICE KTile<F> load(const u8* stage, float2 gains, int lane = lane_index()) {
    KTile<F> k_tile;
    k_tile.load(stage, stage + F::CODES, stage + SHARED_AT, gains, F::LaneCodes::book(), lane);
    return k_tile;
  }
};

// Two groups at a time make four sums that do not wait for each other. Where the
// second lies past the M tile it repeats the first, and its sums are never stored.
template <bool HalfSums = false, int Groups>
DEVICE void multiply_k_tile(float (&sums)[2][Groups][4], const u32 (&a)[2][STEPS][4], const u8* lines, int width) {
#pragma unroll
  for (int first = 0; first < Groups; first += 2) {
    if (8 * first >= width) break;
    const int second = 8 * first + 8 < width ? 8 * LINE_BYTES : 0;
    u32 halves[2][2][2] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step += 2) {
      const u8* pieces = lines + step / LINE_STEPS * width * LINE_BYTES + piece_at(lane_index() % 8, step % LINE_STEPS * 2 + lane_index() / 8);
      u32 b[2][4];
#pragma unroll
      for (int j = 0; j < 2; j++) load_tiles(b[j], pieces + 8 * first * LINE_BYTES + j * second);
#pragma unroll
      for (int n = 0; n < 8; n++) {
        const int i = n % 2, j = n / 2 % 2, k = n / 4;
        if constexpr (HalfSums) mma_half_sums(halves[i][j], a[i][step + k], {b[j][2 * k], b[j][2 * k + 1]});
        else mma_f16(sums[i][first + j], a[i][step + k], {b[j][2 * k], b[j][2 * k + 1]});
      }
    }
    if constexpr (HalfSums)
#pragma unroll
      for (int n = 0; n < 4; n++) add_half_sums(sums[n % 2][first + n / 2], halves[n % 2][n / 2]);
  }
}
