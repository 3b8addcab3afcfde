// gemm.cuh with the instructions of tile.cuh. All waves copy the tokens, and each
// its own weights, a slab at a time. The two rings have one length.
#pragma once
#include "matrix/patch.cuh"
#include "matrix/slab.cuh"

template <int N> constexpr int GEMM_THREADS = 256;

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

  static DEVICE void load(Slab<F>& slab, const u8* place, float2 gain) { slab.load(place, place + F::CODES, place + SHARED_AT, gain); }
};

template <int N, class F>
DEVICE void multiply(const GemmParams& p, const Patch<N>& patch, Segment segment, const float2 (&factors)[2], float (&sums)[2][N / 8][4]) {
  constexpr int TOKEN_BYTES = 2 * N * LINE_BYTES, WEIGHT_BYTES = 2 * Staged<F>::BYTES;
  const int depth = p.depths[patch.product].tokens;
  u8 *tokens = dynamic_shared<u8>(), *weights = tokens + depth * (TOKEN_BYTES + wave_index() * WEIGHT_BYTES);
  const u8* tiles[2];
#pragma unroll
  for (int i = 0; i < 2; i++) tiles[i] = patch.side(p, i).weight.spans + F::span_at(patch.read_tile(p, i) * p.products.slabs);

  // The lines of tokens past the last stay as they are: each token's sums are its own.
  const auto fetch = [&](int place, int slab) {
    if (slab < segment.end) {
#pragma unroll
      for (int i = 0; i < 2; i++) Staged<F>::fetch(weights + place * WEIGHT_BYTES + i * Staged<F>::BYTES, tiles[i], slab);
      const u8* lines = patch.lines(p, slab);
#pragma unroll 1
      for (int at = 16 * threadIdx.x; at < patch.tokens * LINE_BYTES; at += 16 * blockDim.x)
#pragma unroll
        for (int line = 0; line < TOKEN_BYTES; line += TOKEN_BYTES / 2) copy_async(tokens + place * TOKEN_BYTES + at + line, lines + at + line);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int i = 0; i < depth - 1; i++) fetch(i, segment.first + i);

#pragma unroll 1
  for (int slab = segment.first, place = 0, vacant = depth - 1; slab < segment.end; slab++) {
    await_copies_but(depth - 2);
    __syncthreads();
    fetch(vacant, slab + depth - 1);
    Slab<F> slabs[2];
#pragma unroll
    for (int i = 0; i < 2; i++) Staged<F>::load(slabs[i], weights + place * WEIGHT_BYTES + i * Staged<F>::BYTES, invert_powers(factors[i]));
#pragma unroll
    for (int step = 0; step < STEPS; step += 2) {
      u32 a[2][2][4];
#pragma unroll
      for (int i = 0; i < 4; i++) slabs[i % 2].unpack(a[i % 2][i / 2], step + i / 2);
      const u8* pieces = tokens + place * TOKEN_BYTES + step / LINE_STEPS * N * LINE_BYTES + piece_at(lane_index() % 8, step % LINE_STEPS * 2 + lane_index() / 8);
#pragma unroll
      for (int group = 0; group < N / 8; group++) {
        u32 b[4];
        load_tiles(b, pieces + group * 8 * LINE_BYTES);
#pragma unroll
        for (int i = 0; i < 4; i++) mma_f16(sums[i % 2][group], a[i % 2][i / 2], {b[i / 2 * 2], b[i / 2 * 2 + 1]});
      }
    }
    vacant = place, place = place + 1 == depth ? 0 : place + 1;
  }
}

template <int N>
DEVICE void gemm(const GemmParams& p) {
  release_next();
  await_inputs();
  const int tokens = p.tokens.get();
  const Schedule schedule = p.schedule<N>(tokens);
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch<N> patch(p, segment.patch, tokens, wave_index());
    const float2 factors[2] = {patch.factors(p, 0), patch.factors(p, 1)};
    float sums[2][N / 8][4] = {};
    with_format(patch.side(p, 0).weight.type, [&]<class F>(F) { multiply<N, F>(p, patch, segment, factors, sums); });
    __syncthreads();
    Sums<N>(dynamic_shared<u8>()).finish(p, schedule, segment, patch, sums, factors);
    __syncthreads();
  }
}
