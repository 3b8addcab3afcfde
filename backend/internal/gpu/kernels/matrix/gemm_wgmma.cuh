// gemm.cu on Hopper. A block has sixteen waves, a tile each, in four warpgroups: while one warpgroup has
// the tensor cores, the others unpack. That takes every register, so the waves issue the TMA
// copies themselves. Each brings its own weights, a span at a time, and the last also brings the
// tokens, a K tile at a time. The weights do not wait for the kernel ahead.
//
// Shared memory has the barriers, the block's Work, the ring of tokens, each wave's ring of weights and,
// for a gated product, the buffers through which the two waves of a pair trade sums.
#pragma once
#include "matrix/hopper.cuh"
#include "matrix/epilogue.cuh"
#include "matrix/unpack.cuh"

constexpr int WARPGROUPS = 4, WARPGROUP_WAVES = 4, WAVES = WARPGROUPS * WARPGROUP_WAVES, GEMM_THREADS = WAVES * WAVE;

// The assembler keeps a wgmma's operands out of a lane's first 24 registers and its last
// two. Of 128, that leaves 32 for the weights and 68 for the sums.
constexpr int WIDE_GROUPS = 17;

// These bounds leave registers for the small kernels on either side, which then start early.
constexpr int NARROW_BOUND = 768, MEDIUM_BOUND = 640;

// Each stage of a ring has a barrier that a copy fills. Those of the tokens have another, that the waves empty.
constexpr int TOKEN_STAGES = 8, WEIGHT_STAGES = 6, BARRIER_BYTES = 8;
constexpr int FIRST_EMPTY = TOKEN_STAGES, FIRST_OF_WEIGHTS = 2 * TOKEN_STAGES, BARRIERS = FIRST_OF_WEIGHTS + WAVES * WEIGHT_STAGES;
constexpr int WORK_AT = BARRIERS * BARRIER_BYTES, RINGS_AT = 1024;
static_assert(WORK_AT + sizeof(Work) <= RINGS_AT);

// The named barriers: each warpgroup has one for its TURN at the tensor cores, and each pair one to TRADE sums.
enum NamedBarrier { TURN = 1, TRADE = TURN + WARPGROUPS };

// Choosing the format and the width at each K tile takes up to a fifth of the time. Four common
// formats get a loop for each width instead, except in the module for all types.
constexpr bool OWN_LOOPS = !BUILT<Type::Q1_0>;

template <int N> struct Width { static constexpr int GROUPS = N; };

// Calls work with a Width of Least to Most groups.
template <int Least, int Most, class Call>
DEVICE void with_width(u32 groups, Call work) {
  constexpr int MIDDLE = (Least + Most) / 2;
  if constexpr (Least == Most) work(Width<Most>());
  else if (groups > MIDDLE) with_width<MIDDLE + 1, Most>(groups, work);
  else with_width<Least, MIDDLE>(groups, work);
}

// Tells the compiler that all lanes agree on a value, and keeps it from computing that again.
DEVICE u32 uniform(u32 x) { return shuffle(x, 0); }

template <class T = u8> DEVICE T* at_shared(u32 address) { return static_cast<T*>(__cvta_shared_to_generic(address)); }

// A position in a ring. Addresses are those of shared memory.
struct Ring {
  u32 barriers, start, stage_bytes, stages;
  u32 stage = 0, phase = 0;

  DEVICE u8* bytes() const { return at_shared(start + stage * stage_bytes); }
  DEVICE u32 end() const { return start + stages * stage_bytes; }
  DEVICE u32 full() const { return barriers + stage * BARRIER_BYTES; }
  DEVICE u32 empty() const { return full() + FIRST_EMPTY * BARRIER_BYTES; }

  DEVICE void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }
};

// What a ring has yet to receive of a segment.
template <Use U>
struct Feed {
  const u8* next;
  u32 bytes;  // for each stage
  int left;

  DEVICE void copy_to(const Ring& ring) {
    if (is_elected()) expect_bytes(ring.full(), bytes), copy_bulk<U>(ring.bytes(), next, bytes, ring.full());
    next += bytes, left--;
  }
};

// One wave.
template <int Groups>
struct Multiplier {
  using Sums = float[Groups][4];
  using Operands = u32[STEPS][4];

  static constexpr int LEAST_GROUPS = Groups > NARROW_GROUPS ? NARROW_GROUPS : 1;

  const u32 wave, warpgroup = wave / WARPGROUP_WAVES;
  Ring tokens, vacancy, weights;  // vacancy is where the next tokens go
  Feed<Use::AGAIN> lines;
  Feed<Use::ONCE> spans;  // any other M tiles read them at about the same time

  // What the loops need to know of a segment.
  struct Task {
    int k_tiles;  // or 0 if there is no such segment
    Type type;
    const float2* factors;  // read only when needed, since a spill would wait for them
  };

  DEVICE Multiplier(const GemmParams& p, u32 wave, u32 shared) : wave(wave) {
    const Work& work = *at_shared<Work>(shared + WORK_AT);
    tokens = vacancy = {shared, shared + RINGS_AT, uniform(work.m_tiles.k_tile_bytes()), uniform(work.tiling.token_stages)};
    const u32 stages = uniform(work.tiling.weight_stages), barriers = shared + (FIRST_OF_WEIGHTS + wave * WEIGHT_STAGES) * BARRIER_BYTES;
    weights = {barriers, tokens.end() + wave * stages * p.span_bytes, u32(p.span_bytes), stages};
  }

  // It stays in shared memory, since the loops have no registers to spare.
  DEVICE const Work& work() const { return *at_shared<Work>(tokens.barriers + WORK_AT); }

  // Left to themselves, the warpgroups would multiply together and then all unpack together.
  DEVICE void await_turn() const { meet_waves(TURN + warpgroup, 2 * WARPGROUP_WAVES); }
  DEVICE void pass_turn() const { pass_waves(TURN + (warpgroup + 1) % WARPGROUPS, 2 * WARPGROUP_WAVES); }

  DEVICE void fetch_tokens() {
    await_barrier(vacancy.empty(), vacancy.phase ^ 1);  // which all stages are at first
    lines.copy_to(vacancy);
    vacancy.advance();
  }

  // Fills the rings for a segment, but for the stage of tokens that may still be in use.
  DEVICE Task begin(const GemmParams& p, int number) {
    Segment segment;
    if (!uniform(work().schedule.segment(number, segment))) return {};
    const OutTile out_tile(p, work().m_tiles, uniform(segment.out_tile), wave / 2);
    const Weight& weight = out_tile.side(p, wave % 2).weight;
    const u32 shift = uniform(weight.span_k_tiles - 1), k_tiles = uniform(segment.end - segment.first);
    const u64 span = uniform((out_tile.read_tile(p, wave % 2) * p.products.k_tiles + segment.first) >> shift);
    spans = {weight.spans + span * weight.span_bytes, u32(weight.span_bytes), int(k_tiles >> shift)};
    const Task task = {int(k_tiles), Type(uniform(u32(weight.type))), &out_tile.factors(p, wave % 2)};
    prefetch_l2(task.factors);
    Ring ring = weights;
#pragma unroll 1
    for (u32 i = 0; i < ring.stages && spans.left > 0; i++, ring.advance()) spans.copy_to(ring);

    lines = {p.lines + work().m_tiles.lines_at(p.products.k_tiles, out_tile.m_tile, segment.first), tokens.stage_bytes, wave == WAVES - 1 ? int(k_tiles) : 0};
    if (lines.left > 0) await_inputs();
#pragma unroll 1
    for (u32 i = 1; i < tokens.stages && lines.left > 0; i++) fetch_tokens();
    return task;
  }

  // Gives up the stage of the span that was just unpacked to a later one. Its loads may still
  // be queued behind other warpgroups' wgmmas, where only the fence keeps the copy from passing them.
  DEVICE void replace_span() {
    order_for_copy_engine(), sync_wave();
    if (spans.left > 0) spans.copy_to(weights);
    weights.advance();
  }

  // Waits for the next K tile of tokens, and describes it.
  DEVICE u64 await_tokens() {
    if (lines.left > 0) fetch_tokens();
    await_barrier(tokens.full(), tokens.phase);
    return describe_lines(tokens.bytes());
  }

  DEVICE void release_tokens() {
    arrive_if(lane_index() == 0, tokens.empty());
    tokens.advance();
  }

  template <class F>
  DEVICE void unpack(Operands& a, u32 half, float2 gains) const {
    const u8* span = weights.bytes();
    KTile<F> k_tile;
    k_tile.load(span + F::codes_in_span(half), span + F::own_in_span(half), span + F::SHARED_IN_SPAN, gains);
    k_tile.unpack(a);
    pin(a);
  }

  // The assembler lets instructions overlap only if none is under way at a branch, so
  // each K tile ends with all of them done.
  template <class W>
  DEVICE void multiply_k_tile(Sums& sums, const Operands& a, u64 b) const {
    pin(sums);
    await_turn();
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < STEPS; step++)
      wgmma<W::GROUPS>(sums, a[step], move_lines(b, step / LINE_STEPS * W::GROUPS * GROUP_TOKENS * LINE_BYTES + step % LINE_STEPS * 32));
    commit_wgmmas();
    pass_turn();
    await_wgmmas<0>();
    pin(sums);
  }

  template <class F, class W>
  DEVICE void multiply_spans(Sums& sums, int k_tiles, float2 gains) {
#pragma unroll 1
    for (; k_tiles > 0; k_tiles -= F::SPAN_K_TILES) {
      await_barrier(weights.full(), weights.phase);
#pragma unroll
      for (int half = 0; half < F::SPAN_K_TILES; half++) {
        Operands a;
        unpack<F>(a, half, gains);
        if (half == F::SPAN_K_TILES - 1) replace_span();
        multiply_k_tile<W>(sums, a, await_tokens());
        release_tokens();
      }
    }
  }

  DEVICE void multiply_any(Sums& sums, int k_tiles, float2 gains, Type type, u32 groups) {
    u32 last_half;
    with_format(type, [&]<class F>(F) { last_half = F::SPAN_K_TILES - 1; });
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; k_tile++) {
      const u32 half = k_tile & last_half;
      if (half == 0) await_barrier(weights.full(), weights.phase);
      Operands a;
      with_format(type, [&]<class F>(F) { unpack<F>(a, half, gains); });
      if (half == last_half) replace_span();
      const u64 b = await_tokens();
      with_width<LEAST_GROUPS, Groups>(groups, [&]<class W>(W) { multiply_k_tile<W>(sums, a, b); });
      release_tokens();
    }
  }

  DEVICE void multiply(Sums& sums, Task task, float2 gains) {
    const u32 groups = tokens.stage_bytes / (2 * GROUP_TOKENS * LINE_BYTES);
    const auto own_loops = [&]<class F>(F) { with_width<LEAST_GROUPS, Groups>(groups, [&]<class W>(W) { multiply_spans<F, W>(sums, task.k_tiles, gains); }); };
    if (OWN_LOOPS && BUILT<Type::Q4_K> && task.type == Type::Q4_K) own_loops(FormatOf<Type::Q4_K>());
    else if (OWN_LOOPS && BUILT<Type::Q6_K> && task.type == Type::Q6_K) own_loops(FormatOf<Type::Q6_K>());
    else if (OWN_LOOPS && BUILT<Type::Q8_0> && task.type == Type::Q8_0) own_loops(FormatOf<Type::Q8_0>());
    else if (OWN_LOOPS && BUILT<Type::F16> && task.type == Type::F16) own_loops(FormatOf<Type::F16>());
    else multiply_any(sums, task.k_tiles, gains, task.type, groups);
  }

  // The two waves of a pair trade halves of each batch, and each finishes one.
  DEVICE void write_gated(const Epilogue& epilogue, int groups, Sums& sums, float2 factors) const {
    constexpr int HALF = BATCH_GROUPS / 2;
    const bool up = wave % 2;
    float4* exchanges = at_shared<float4>(tokens.end() + WAVES * weights.stages * weights.stage_bytes) + lane_index();
    auto scales = epilogue.scales<BATCH_GROUPS>(0);
#pragma unroll 1
    for (int first = 0; first < Groups && first < groups; first += BATCH_GROUPS) {
      float4 batch[BATCH_GROUPS], gates[HALF], ups[HALF];
      take_batch(batch, sums, factors);
      epilogue.complete(batch, scales);
      scales = epilogue.scales<BATCH_GROUPS>(first + BATCH_GROUPS);
      meet_waves(TRADE + wave / 2, 2);
#pragma unroll
      for (int j = 0; j < HALF; j++) exchanges[(wave * HALF + j) * WAVE] = up ? batch[j] : batch[HALF + j];
      meet_waves(TRADE + wave / 2, 2);
#pragma unroll
      for (int j = 0; j < HALF; j++) {
        const float4 theirs = exchanges[((wave ^ 1) * HALF + j) * WAVE];
        gates[j] = up ? theirs : batch[j], ups[j] = up ? batch[HALF + j] : theirs;
      }
      epilogue.write_gated(first + up * HALF, gates, ups);
    }
  }

  DEVICE void finish(const GemmParams& p, int number, Sums& sums, float2 factors) const {
    Segment segment;
    work().schedule.segment(number, segment);
    const OutTile out_tile(p, work().m_tiles, segment.out_tile, wave / 2);
    if (segment.is_part(p.products.k_tiles)) return store_part(p.part(blockIdx.x, segment.second, wave), out_tile, sums, factors);
    const Epilogue epilogue(p, out_tile, wave % 2);
    if (p.products.gated) return write_gated(epilogue, out_tile.groups(), sums, factors);
#pragma unroll 1
    for (int first = 0; first < Groups && first < out_tile.groups(); first += BATCH_GROUPS) {
      const auto scales = epilogue.scales<BATCH_GROUPS>(first);
      const auto residuals = epilogue.residuals<BATCH_GROUPS>(first);
      float4 batch[BATCH_GROUPS];
      take_batch(batch, sums, factors);
      epilogue.complete(batch, scales);
      epilogue.write(first, batch, residuals);
    }
  }

  DEVICE void run(const GemmParams& p) {
    if (warpgroup == WARPGROUPS - 1) pass_turn();
    Task task = begin(p, 0);
    for (int number = 0; task.k_tiles > 0; number++) {
      Sums sums = {};
      const float2 factors = *task.factors;
      multiply(sums, task, invert_powers(factors));
      task = begin(p, number + 1);
      await_inputs();
      finish(p, number, sums, factors);
    }
    await_inputs();
    if (warpgroup == 0) await_turn();
  }
};

template <int Groups>
DEVICE void multiply_out_tiles(const GemmParams& p) {
  release_next();
  const u32 shared = shared_address(dynamic_shared<u8>());
  if (threadIdx.x == GEMM_THREADS - 1) *at_shared<Work>(shared + WORK_AT) = Work(p);
  if (threadIdx.x < BARRIERS) {
    init_barrier(shared + threadIdx.x * BARRIER_BYTES, threadIdx.x >= FIRST_EMPTY && threadIdx.x < FIRST_OF_WEIGHTS ? WAVES : 1);
    order_for_copy_engine();
  }
  __syncthreads();
  Multiplier<Groups>(p, uniform(wave_index()), uniform(shared)).run(p);
}
