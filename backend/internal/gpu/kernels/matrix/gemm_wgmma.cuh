// gemm.cu on Hopper. Eight waves multiply, in two teams of four. One more wave has the
// copy engine bring the weights, a span of all 16 tiles at a time, and another the
// tokens, a slab at a time. The weights do not wait for the kernel ahead.
//
// Shared memory has the rings' barriers, the ring of tokens and the ring of weights.
#pragma once
#include "matrix/hopper.cuh"
#include "matrix/patch.cuh"
#include "matrix/slab.cuh"

constexpr int MULTIPLIERS = 8, WEIGHT_COPIER = MULTIPLIERS, TOKEN_COPIER = MULTIPLIERS + 1;

// Wide patches need more than an equal share of the registers. The copiers give theirs
// up, which only a whole team can do, so two waves are there for nothing else.
constexpr int GEMM_THREADS = (MULTIPLIERS + 4) * WAVE, COPIER_REGISTERS = 40, MULTIPLIER_REGISTERS = 232;

// This bound leaves registers for the small kernels on either side of a narrow one.
constexpr int NARROW_BOUND = 512;

constexpr int MAX_PLACES = 16, BARRIER_BYTES = 1024;

// Where waves meet. The sums go over the rings, so they wait for both teams to leave
// those, and the copiers wait for them in turn. Each team has a TURN.
enum Meeting { RINGS_FREE = 1, SUMS_WRITTEN, TURN };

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

  DEVICE void release() {
    sync_wave();
    arrive_if(lane_index() == 0, empty());
    advance();
  }
};

DEVICE u8* token_place(Widths widths, int place) { return dynamic_shared<u8>() + BARRIER_BYTES + place * widths.slab_bytes(); }

DEVICE u8* weight_place(Widths widths, Depths depths, int place, int tile, int span_bytes) {
  return token_place(widths, depths.tokens) + (place * 2 * MULTIPLIERS + tile) * span_bytes;
}

DEVICE u64 step_of(u64 lines, u32 width, int step) { return lines + (step / LINE_STEPS * width * LINE_BYTES + step % LINE_STEPS * 32) / 16; }

// A lane copies for one tile.
DEVICE void copy_weights(const GemmParams& p, Widths widths) {
  const Schedule schedule = p.schedule(widths);
  const int tile = lane_index() % (2 * MULTIPLIERS);
  Ring ring(Ring::WEIGHTS, true);
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch patch(p, widths, segment.patch, tile / 2);
    const Weight& weight = patch.side(p, tile % 2).weight;
    const u8* span;
    int bytes, slabs;
    with_format(weight.type, [&]<class F>(F) {
      span = weight.spans + F::span_at(patch.read_tile(p, tile % 2) * p.products.slabs + segment.first);
      bytes = F::SPAN_BYTES, slabs = F::SPAN_SLABS;
    });
    ring.start(p.depths[patch.product].weights);
    if (number > 0) {
      if (lane_index() == tile) prefetch_l2(span, min(ring.depth, (segment.end - segment.first) / slabs) * bytes);
      meet_waves(SUMS_WRITTEN, MULTIPLIERS + 2);
    }
    for (int slab = segment.first; slab < segment.end; slab += slabs, span += bytes, ring.advance()) {
      ring.await(ring.empty());
      if (lane_index() == 0) expect_bytes(ring.full(), 2 * MULTIPLIERS * bytes);
      sync_wave();
      if (lane_index() == tile) copy_bulk(weight_place(widths, p.depths[patch.product], ring.place, tile, bytes), span, bytes, ring.full());
    }
  }
}

DEVICE void copy_tokens(const GemmParams& p, Widths widths) {
  const Schedule schedule = p.schedule(widths);
  Ring ring(Ring::TOKENS, true);
  Segment segment;
  for (int number = 0; schedule.segment(number, segment); number++) {
    const Patch patch(p, widths, segment.patch, 0);
    ring.start(p.depths[patch.product].tokens);
    if (number > 0) meet_waves(SUMS_WRITTEN, MULTIPLIERS + 2);
    await_inputs();
    for (int slab = segment.first; slab < segment.end; slab++, ring.advance()) {
      ring.await(ring.empty());
      if (lane_index() == 0) {
        expect_bytes(ring.full(), widths.slab_bytes());
        copy_bulk(token_place(widths, ring.place), p.lines + widths.lines_at(p.products.slabs, patch.band, slab), widths.slab_bytes(), ring.full());
      }
      sync_wave();
    }
  }
  await_inputs();
}

// Finds the instruction for the band's width, between Least and Most groups.
template <int Least, int Most, int Groups>
DEVICE void multiply_at_width(float (&sums)[2][Groups][4], const u32 (&a)[2][STEPS][4], u64 lines, u32 width, int team) {
  constexpr int MIDDLE = (Least + Most) / 2;
  if constexpr (Least < Most) {
    if (width > 8 * MIDDLE) multiply_at_width<MIDDLE + 1, Most>(sums, a, lines, width, team);
    else multiply_at_width<Least, MIDDLE>(sums, a, lines, width, team);
  } else {
    meet_waves(TURN + team, MULTIPLIERS);
    begin_wgmmas();
#pragma unroll
    for (int n = 0; n < 2 * STEPS; n++) wgmma<Most>(sums[n % 2], a[n % 2][n / 2], step_of(lines, 8 * Most, n / 2));
    commit_wgmmas();
    pass_waves(TURN + 1 - team, MULTIPLIERS);
    await_wgmmas<0>();
  }
}

// A multiplying wave. The assembler lets instructions overlap only if none is under way
// at a branch, so each slab ends with all of them done.
template <int Groups>
struct Multiplier {
  static constexpr bool WIDE = Groups > NARROW_GROUPS;

  const Widths widths;
  const int wave;
  Ring tokens{Ring::TOKENS, false}, weights{Ring::WEIGHTS, false};

  // The teams take turns at the tensor cores: one unpacks while the other multiplies.
  template <class F, class Load>
  DEVICE void multiply_wide(float (&sums)[2][Groups][4], Load load) {
    u32 a[2][STEPS][4];
#pragma unroll
    for (int i = 0; i < 2; i++) load(i).unpack(a[i]);
    pin(a);
    tokens.await(tokens.full());
    multiply_at_width<1, Groups>(sums, a, describe_lines(token_place(widths, tokens.place)), widths.width, wave / 4);
  }

  // Here the tensor cores have time to spare and registers are scarce, so the two tiles
  // take turns of a line. Groups past the band read whatever follows it, and are never stored.
  template <class F, class Load>
  DEVICE void multiply_narrow(float (&sums)[2][Groups][4], Load load) {
    tokens.await(tokens.full());
    const u64 lines = describe_lines(token_place(widths, tokens.place));
#pragma unroll
    for (int turn = 0; turn < 4; turn++) {
      const int i = turn / 2, first = turn % 2 * LINE_STEPS;
      if (turn > 1) await_wgmmas<1>();
      const Slab<F> slab = load(i);
      u32 a[LINE_STEPS][4];
#pragma unroll
      for (int step = 0; step < LINE_STEPS; step++) slab.unpack(a[step], first + step);
      pin(a);
      begin_wgmmas();
#pragma unroll
      for (int step = 0; step < LINE_STEPS; step++) wgmma<Groups>(sums[i], a[step], step_of(lines, widths.width, first + step));
      commit_wgmmas();
    }
    await_wgmmas<0>();
  }

  template <class F>
  DEVICE void multiply(Segment segment, Depths depths, const float2 (&factors)[2], float (&sums)[2][Groups][4]) {
#pragma unroll 1
    for (int slab = segment.first; slab < segment.end; slab++) {
      const u32 half = u32(slab) % F::SPAN_SLABS;
      if (half == 0) weights.await(weights.full());
      const auto load = [&](int i) {
        const u8* span = weight_place(widths, depths, weights.place, 2 * wave + i, F::SPAN_BYTES);
        Slab<F> mine;
        mine.load(span + F::codes_in_span(half), span + F::own_in_span(half), span + F::SHARED_IN_SPAN, invert_powers(factors[i]));
        return mine;
      };
      pin(sums);
      if constexpr (WIDE) multiply_wide<F>(sums, load);
      else multiply_narrow<F>(sums, load);
      pin(sums);
      tokens.release();
      if (half == F::SPAN_SLABS - 1) weights.release();
    }
  }

  DEVICE void run(const GemmParams& p) {
    const Schedule schedule = p.schedule(widths);
    if (WIDE && wave >= 4) pass_waves(TURN, MULTIPLIERS);
    Segment segment;
    for (int number = 0; schedule.segment(number, segment); number++) {
      const Patch patch(p, widths, segment.patch, wave);
      const float2 factors[2] = {patch.factors(p, 0), patch.factors(p, 1)};
      const Depths depths = p.depths[patch.product];
      tokens.start(depths.tokens), weights.start(depths.weights);
      if (number > 0) order_for_copy_engine(), meet_waves(SUMS_WRITTEN, MULTIPLIERS + 2);
      float sums[2][Groups][4] = {};
      with_format(patch.side(p, 0).weight.type, [&]<class F>(F) { multiply<F>(segment, depths, factors, sums); });
      await_inputs();
      meet_waves(RINGS_FREE, MULTIPLIERS);
      finish_patch(p, patch, segment, token_place(widths, 0), sums, factors);
    }
    if (WIDE && wave < 4) meet_waves(TURN, MULTIPLIERS);
  }
};

template <int Groups>
DEVICE void multiply_patches(const GemmParams& p) {
  constexpr bool LENDS_REGISTERS = Multiplier<Groups>::WIDE;
  release_next();
  const u32 tokens = p.tokens.get();
  if (threadIdx.x < 4 * MAX_PLACES) {
    init_barrier(shared_address(dynamic_shared<u64>() + threadIdx.x), threadIdx.x % 2 ? MULTIPLIERS : 1);
    order_for_copy_engine();
  }
  __syncthreads();

  // The shuffle tells the compiler that no branch on it diverges.
  const int wave = shuffle(wave_index(), 0);
  if (wave < MULTIPLIERS) {
    if constexpr (LENDS_REGISTERS) take_registers<MULTIPLIER_REGISTERS>();
    Multiplier<Groups>{Widths(tokens, p.widest), wave}.run(p);
  } else {
    if constexpr (LENDS_REGISTERS) yield_registers<COPIER_REGISTERS>();
    if (wave == WEIGHT_COPIER) copy_weights(p, Widths(tokens, p.widest));
    if (wave == TOKEN_COPIER) copy_tokens(p, Widths(tokens, p.widest));
  }
}
