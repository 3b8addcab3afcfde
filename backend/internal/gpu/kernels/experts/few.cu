// The experts of a few tokens, which seldom share one, so that the time goes to reading
// each visit's weights. A launch does a stage. Each block of the first makes its token's
// choices for itself, which is quicker than waiting for another to.
//
// A block computes one tile of results from several sources: a visit's gate and up
// weights, or the down weights of a token's k experts. A wave takes a run of one source's
// spans, through a ring of its own, and rounds the columns of the input that they need.
// Every column of B is that input. Waves meet at the end, to add in a fixed order.
//
// The first stage lets the second start only once the choices are in memory. The second
// may therefore read them, and fill its rings, before await_inputs().
#include "experts/choice.cuh"
#include "experts/stage.cuh"
#include "matrix/slab.cuh"

constexpr int MAX_WAVES = 32, MAX_SPAN_BYTES = 4096;

struct FewParams {
  Stage stage;  // in the second, out is [tokens][rows]
  Choices choices;
  const float* logits;    // [tokens][experts], or null if the choices are made
  const float* in;        // a row for each token, or in the second stage for each visit
  const float* residual;  // or null
  Count tokens;
  i32 ways;  // waves for each source
  i32 tile_spans, wave_spans;
  i32 depth;       // of a ring
  i32 wave_bytes;  // of shared memory: a ring, which in the end has the sums, and then Rounded [slabs]
};

// A slab's columns of the input. The 16 bytes for steps 2j and 2j+1 of lane t are at 4j+t.
struct Rounded {
  uint4 halves[SLAB_COLUMNS / 8];
  float power;
};

// A wave's run of spans.
struct Run {
  const FewParams& p;
  const int spans;
  u8* const ring;
  const u8* next;  // the lane's first bytes of the next span to fetch

  DEVICE Rounded* rounded() const { return reinterpret_cast<Rounded*>(ring + p.depth * p.stage.weights[0].span_bytes); }

  DEVICE void fetch(u8* place, int span, int span_bytes) {
    if (span < spans)
#pragma unroll
      for (int at = 0; at < MAX_SPAN_BYTES; at += 16 * WAVE)
        if (at + 16 * lane_index() < span_bytes) copy_async(place + 16 * lane_index() + at, next + at);
    commit_copies();
    next += span_bytes;
  }

  // x is the lane's four columns of the first slab, of which there are so many fours to the row's end.
  template <int Batch>
  DEVICE void round(const float4* x, int fours) const {
    const int lane = lane_index(), slabs = spans * p.stage.weights[0].span_slabs;
#pragma unroll 1
    for (int first = 0; first < slabs; first += Batch) {
      float4 values[Batch];
#pragma unroll
      for (int i = 0; i < Batch; i++) values[i] = (first + i) * WAVE < fours ? x[(first + i) * WAVE] : float4{};
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        const float power = power_for(wave_max_magnitude(magnitude(values[i])));
        const float4 v = values[i] * invert_power(power);
        Rounded& slab = rounded()[first + i];
        if (first + i < slabs) reinterpret_cast<uint2*>(slab.halves)[lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2] = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
        if (first + i < slabs && lane == 0) slab.power = power;
      }
    }
  }

  // Gives the lanes with t = 0 the sums of their two rows, each divided by its factor.
  template <class F>
  DEVICE float2 multiply(float2 gain) {
    static_assert(F::SPAN_BYTES <= MAX_SPAN_BYTES);
    float2 sums = {};
    const Rounded* input = rounded();
    u8* place = ring;
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
      await_copies_but(p.depth - 1);
      sync_wave();
#pragma unroll
      for (int i = 0; i < F::SPAN_SLABS; i++, input++) {
        Slab<F> slab;
        slab.load(place + F::codes_in_span(i), place + F::own_in_span(i), place + F::SHARED_IN_SPAN, gain);
        float c[4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step += 2) {
          const uint4 x = input->halves[2 * step + lane_index() % 4];
          add_step(c, slab, step, x.x, x.y), add_step(c, slab, step + 1, x.z, x.w);
        }
        sums.x += c[0] * input->power, sums.y += c[2] * input->power;
      }
      sync_wave();
      fetch(place, span + p.depth, F::SPAN_BYTES);
      place = place + F::SPAN_BYTES == ring + p.depth * F::SPAN_BYTES ? ring : place + F::SPAN_BYTES;
    }
#ifdef AMD_WAVE
    sums = make_float2(wave_sum<4>(sums.x), wave_sum<4>(sums.y));
#endif
    return sums;
  }

  template <class F>
  static DEVICE void add_step(float (&c)[4], const Slab<F>& slab, int step, u32 first, u32 second) {
    u32 a[4];
    slab.unpack(a, step);
#ifdef AMD_WAVE
    c[0] = dot_f16(a[2], second, dot_f16(a[0], first, c[0])), c[2] = dot_f16(a[3], second, dot_f16(a[1], first, c[2]));
#else
    mma_f16(c, a, {first, second});
#endif
  }
};

// Gives the block its visit's expert, and lets the second stage start.
DEVICE int route(const FewParams& p, int wave, int visit) {
  __shared__ int expert;
  Choice choice;
  if (wave == 0) {
    choice = p.choices.make([&](int e) { return p.logits[blockIdx.y * p.choices.experts + e]; });
    if (threadIdx.x == blockIdx.z) expert = choice.expert;
  }
  __syncthreads();
  if (wave == 0) {
    if (blockIdx.x == 0 && threadIdx.x == blockIdx.z) p.choices.write(visit, choice), __threadfence();
    sync_wave();
    release_next();
  }
  return expert;
}

// blockIdx.x is the tile. blockIdx.y is the token, and in the first stage blockIdx.z says which of its visits.
KERNEL(few, FewParams, MAX_WAVES * WAVE, 1) {
  const Stage& stage = p.stage;

  // The shuffle tells the compiler that no branch on it diverges.
  const int wave = shuffle(wave_index(), 0), lane = lane_index(), source = wave / p.ways, first_span = wave % p.ways * p.wave_spans;
  const bool gated = stage.both(), idle = blockIdx.y >= p.tokens.get();
  const int token = blockIdx.y, visit = token * p.choices.k + (gated ? blockIdx.z : source);
  const Weight& weight = stage.weights[gated ? source : 0];
  if (gated || idle) await_inputs();
  if (idle) return;

  Choice choice = {};
  if (p.logits) choice.expert = route(p, wave, visit);
  else release_next(), choice = p.choices.read(visit);
  const int tile = choice.expert * (stage.rows / TILE_ROWS) + blockIdx.x;
  Run run = {p, min(p.wave_spans, p.tile_spans - first_span), dynamic_shared<u8>() + wave * p.wave_bytes,
             weight.spans + (u64(tile) * p.tile_spans + first_span) * weight.span_bytes + 16 * lane};
  const float2 factors = reinterpret_cast<const float2*>(weight.factors)[tile * (TILE_ROWS / 2) + lane / 4];
#pragma unroll 1
  for (int i = 0; i < p.depth; i++) run.fetch(run.ring + i * weight.span_bytes, i, weight.span_bytes);

  // In the end each half of the first wave adds up half of the waves, which in the first stage is a side.
  const int half = lane / TILE_ROWS, row = blockIdx.x * TILE_ROWS + lane % TILE_ROWS, first_four = first_span * weight.span_slabs * WAVE + lane;
  const i64 at = i64(gated ? visit : token) * stage.rows + row;
  const float4* x = reinterpret_cast<const float4*>(p.in + i64(gated ? token : visit) * stage.columns) + first_four;
  float total = wave == 0 ? stage.bias(half, choice.expert, row) : 0;
  if (!gated) await_inputs();
  if (p.residual && threadIdx.x < TILE_ROWS) total = p.residual[at];
  if (p.wave_spans * weight.span_slabs <= 2) run.round<2>(x, stage.columns / 4 - first_four);
  else run.round<6>(x, stage.columns / 4 - first_four);

  float2 sums;
  with_format(stage.weights[0].type, [&]<class F>(F) { sums = run.multiply<F>(invert_powers(factors)); });
  const float share = gated ? 1 : choice.share;
  if (lane % 4 == 0) store_as(run.ring, lane / 4, make_float2(sums.x * factors.x * share, sums.y * factors.y * share));
  __syncthreads();
  if (wave > 0) return;

  const int waves = blockDim.x / WAVE, first = half * (waves / 2), end = half ? waves : waves / 2;
#pragma unroll 4
  for (int i = first; i < end; i++) total += load_as<float>(dynamic_shared<u8>() + i * p.wave_bytes, lane % TILE_ROWS);
  const float second = shuffle_down(total, TILE_ROWS);
  if (half == 0) stage.out[at] = gated ? stage.gating.join(total, second) : total + second;
}
