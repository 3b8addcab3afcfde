// gemm.cuh on Hopper. Eight waves multiply, in two groups of four. One more wave has
// the copy engine bring the weights, a span of all 16 tiles at a time, and another
// the tokens, a slab at a time. The weights do not wait for the kernel ahead.
//
// Shared memory has the rings' barriers, the ring of tokens and the ring of weights.
#pragma once
#include "matrix/hopper.cuh"
#include "matrix/patch.cuh"
#include "matrix/slab.cuh"

constexpr int MULTIPLIERS = 8, WEIGHT_COPIER = MULTIPLIERS, TOKEN_COPIER = MULTIPLIERS + 1;

// Wide patches need more than an equal share of the registers. The copiers give
// theirs up, which only a whole group of four waves can do.
template <int N> constexpr bool LENDS_REGISTERS = N > 64;
template <int N> constexpr int GEMM_THREADS = (MULTIPLIERS + (LENDS_REGISTERS<N> ? 4 : 2)) * WAVE;
constexpr int COPIER_REGISTERS = 40, MULTIPLIER_REGISTERS = 232;

constexpr int MAX_PLACES = 16, BARRIER_BYTES = 1024;

// One thread's view of a ring. Each place has a barrier that a copy fills, and one
// that the multipliers empty.
struct Ring {
  enum Kind { TOKENS, WEIGHTS };

  u32 barriers;
  u32 parities;  // a bit for each place: the phase that this thread awaits next
  int place, depth;

  // A copier finds every place empty at first.
  DEVICE Ring(Kind kind, bool copier) : barriers(shared_address(dynamic_shared<u64>() + 2 * MAX_PLACES * kind)), parities(copier ? ~0u : 0) {}

  DEVICE void start(int places) { place = 0, depth = places; }
  DEVICE void advance() { place = place + 1 == depth ? 0 : place + 1; }
  DEVICE u32 full() const { return barriers + 16 * place; }
  DEVICE u32 empty() const { return full() + 8; }

  DEVICE void await(u32 barrier) {
    await_barrier(barrier, parities >> place & 1);
    parities ^= 1 << place;
  }
};

template <int N>
struct Places {
  static constexpr int TOKEN_BYTES = 2 * N * LINE_BYTES;

  static DEVICE u8* tokens(int place) { return dynamic_shared<u8>() + BARRIER_BYTES + place * TOKEN_BYTES; }
  static DEVICE u8* span(Depths depths, int place, int tile, int span_bytes) {
    return tokens(depths.tokens) + (place * 2 * MULTIPLIERS + tile) * span_bytes;
  }
};

// The sums lie over the rings, so the copiers wait until they have been written.
DEVICE void end_segment() { meet_waves<1, MULTIPLIERS + 2>(); }

// A lane copies for one tile.
template <int N>
DEVICE void copy_weights(const GemmParams& p, const Schedule& schedule, int tokens) {
  Ring ring(Ring::WEIGHTS, true);
  const int tile = lane_index() % (2 * MULTIPLIERS);
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch<N> patch(p, segment.patch, tokens, tile / 2);
    const Weight& weight = patch.side(p, tile % 2).weight;
    int bytes, slabs;
    with_format(weight.type, [&]<class F>(F) { bytes = F::SPAN_BYTES, slabs = F::SPAN_SLABS; });
    const u8* span = weight.spans + u64((patch.read_tile(p, tile % 2) * p.products.slabs + segment.first) >> slabs / 2) * bytes;
    ring.start(p.depths[patch.product].weights);
    if (number > 0) end_segment();
    for (int slab = segment.first; slab < segment.end; slab += slabs, span += bytes, ring.advance()) {
      ring.await(ring.empty());
      if (lane_index() == 0) expect_bytes(ring.full(), 2 * MULTIPLIERS * bytes);
      sync_wave();
      if (lane_index() == tile) copy_bulk(Places<N>::span(p.depths[patch.product], ring.place, tile, bytes), span, bytes, ring.full());
    }
  }
}

// The lines of tokens past the last stay as they are: each token's sums are its own.
template <int N>
DEVICE void copy_tokens(const GemmParams& p, const Schedule& schedule, int tokens) {
  Ring ring(Ring::TOKENS, true);
  await_inputs();
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch<N> patch(p, segment.patch, tokens, 0);
    const int bytes = patch.tokens * LINE_BYTES;
    ring.start(p.depths[patch.product].tokens);
    if (number > 0) end_segment();
    for (int slab = segment.first; slab < segment.end; slab++, ring.advance()) {
      ring.await(ring.empty());
      if (lane_index() == 0) {
        expect_bytes(ring.full(), 2 * bytes);
#pragma unroll
        for (int line = 0; line < 2 * N * LINE_BYTES; line += N * LINE_BYTES)
          copy_bulk(Places<N>::tokens(ring.place) + line, patch.lines(p, slab) + line, bytes, ring.full());
      }
      sync_wave();
    }
  }
}

// A wave's two tiles take turns of a line each, so that one is unpacked while the
// other's instructions run. The assembler allows that only if nothing branches
// between the turns, and nothing is under way from one slab to the next. The other
// group of waves fills that gap.
template <int N, class F>
DEVICE void multiply(Depths depths, Segment segment, Ring& tokens, Ring& weights, const float2 (&factors)[2], float (&sums)[2][N / 8][4]) {
  // Wider codes would not fit the registers, so each turn loads only its own line.
  constexpr bool EARLY = F::QUANTIZED;
  const bool leader = lane_index() == 0;
  pin(sums);
#pragma unroll 1
  for (int slab = segment.first; slab < segment.end; slab++) {
    const u32 half = u32(slab) % F::SPAN_SLABS;
    if (half == 0) weights.await(weights.full());
    tokens.await(tokens.full());
    const u64 lines = describe_lines(Places<N>::tokens(tokens.place));
    Slab<F> slabs[2];
    u32 a[2][LINE_STEPS][4];
#pragma unroll
    for (int turn = 0; turn < 4; turn++) {
      const int i = turn % 2, line = turn / 2;
      const u8* span = Places<N>::span(depths, weights.place, 2 * wave_index() + i, F::SPAN_BYTES);
      const auto load = [&] { slabs[i].load(span + F::codes_in_span(half), span + F::own_in_span(half), span + F::SHARED_IN_SPAN, invert_powers(factors[i])); };
      if (EARLY && line == 0) load();
      if (line > 0) await_wgmmas<1>();
      if (!EARLY) load();
#pragma unroll
      for (int step = 0; step < LINE_STEPS; step++) slabs[i].unpack(a[i][step], line * LINE_STEPS + step);
      pin(a[i]);
      begin_wgmmas();
#pragma unroll
      for (int step = 0; step < LINE_STEPS; step++) wgmma(sums[i], a[i][step], lines + (line * N * LINE_BYTES + step * 32) / 16);
      commit_wgmmas();
    }
    sync_wave();
    arrive_if(leader && half == F::SPAN_SLABS - 1, weights.empty());
    if (half == F::SPAN_SLABS - 1) weights.advance();
    await_wgmmas<0>();
    arrive_if(leader, tokens.empty());
    tokens.advance();
  }
  pin(sums);
}

template <int N>
DEVICE void multiply_patches(const GemmParams& p, const Schedule& schedule, int count) {
  Ring tokens(Ring::TOKENS, false), weights(Ring::WEIGHTS, false);
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch<N> patch(p, segment.patch, count, wave_index());
    const float2 factors[2] = {patch.factors(p, 0), patch.factors(p, 1)};
    const Depths depths = p.depths[patch.product];
    tokens.start(depths.tokens), weights.start(depths.weights);
    if (number > 0) order_for_copy_engine(), end_segment();
    float sums[2][N / 8][4] = {};
    with_format(patch.side(p, 0).weight.type, [&]<class F>(F) { multiply<N, F>(depths, segment, tokens, weights, factors, sums); });
    await_inputs();
    meet_waves<2, MULTIPLIERS>();
    Sums<N>(Places<N>::tokens(0)).finish(p, schedule, segment, patch, sums, factors);
  }
}

template <int N>
DEVICE void gemm(const GemmParams& p) {
  release_next();
  const int tokens = p.tokens.get();
  if (threadIdx.x < 4 * MAX_PLACES) {
    init_barrier(shared_address(dynamic_shared<u64>() + threadIdx.x), threadIdx.x % 2 ? MULTIPLIERS : 1);
    order_for_copy_engine();
  }
  __syncthreads();

  if (wave_index() < MULTIPLIERS) {
    if constexpr (LENDS_REGISTERS<N>) take_registers<MULTIPLIER_REGISTERS>();
    multiply_patches<N>(p, p.schedule<N>(tokens), tokens);
  } else {
    if constexpr (LENDS_REGISTERS<N>) yield_registers<COPIER_REGISTERS>();
    if (wave_index() == WEIGHT_COPIER) copy_weights<N>(p, p.schedule<N>(tokens), tokens);
    if (wave_index() == TOKEN_COPIER) copy_tokens<N>(p, p.schedule<N>(tokens), tokens);
  }
}
