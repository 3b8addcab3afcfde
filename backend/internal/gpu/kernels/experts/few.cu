// The experts of a few tokens, which seldom share one, so that the time goes to reading
// each visit's weights. A launch does a stage, and makes the choices again for itself,
// which is quicker than waiting for them.
//
// A block computes one tile of results from several sources: a visit's gate and up
// weights, or the down weights of a token's k experts. A wave takes a run of one source's
// spans, through a ring of its own, and rounds the columns of the input that they need.
// Every column of B is that input. Waves meet only at the end, to add in a fixed order.
//
// The first stage lets the second start only once the choices are known. The second may
// therefore read them, and fill its rings, before await_inputs().
#include "experts/choice.cuh"
#include "experts/stage.cuh"
#include "matrix/slab.cuh"

constexpr int MAX_WAVES = 16;

struct FewParams {
  Stage stage;  // in the second, out is [tokens][rows]
  Choices choices;
  const float* logits;    // [tokens][experts], or null if the choices are given
  const float* in;        // a row for each token, or in the second stage for each visit
  const float* residual;  // or null
  Count tokens;
  i32 ways;                    // waves for each source
  i32 tile_spans, wave_spans;
  i32 depth;                   // of a ring
  i32 wave_bytes;              // of shared memory: a ring, and then Rounded [slabs]
};

// A slab's columns of the input. The 16 bytes for steps 2j and 2j+1 of lane t are at 4j+t.
struct Rounded {
  uint4 halves[SLAB_COLUMNS / 8];
  float power;
};

// A wave's run of spans.
struct Run {
  const FewParams& p;
  const int spans, span_bytes;
  u8* const ring;
  const u8* next;  // the lane's first bytes of the next span to fetch

  DEVICE Rounded* rounded() const { return reinterpret_cast<Rounded*>(ring + p.depth * span_bytes); }

  DEVICE void fetch(u8* place, int span) {
    if (span < spans)
#pragma unroll 1
      for (int at = 0; at < span_bytes - 16 * lane_index(); at += 16 * WAVE) copy_async(place + 16 * lane_index() + at, next + at);
    commit_copies();
    next += span_bytes;
  }

  DEVICE void round(const float* x, int first_slab, int slabs) const {
    constexpr int BATCH = 8;  // slabs whose loads overlap
    const int lane = lane_index();
#pragma unroll 1
    for (int first = 0; first < slabs; first += BATCH) {
      float4 values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const int at = (first_slab + first + i) * WAVE + lane;
        values[i] = first + i < slabs && at < p.stage.columns / 4 ? reinterpret_cast<const float4*>(x)[at] : float4{};
      }
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        if (i % 2 == 0 && first + i >= slabs) break;
        const float power = power_for(wave_max_magnitude(magnitude(values[i])));
        const float4 v = values[i] * invert_power(power);
        if (first + i >= slabs) continue;
        Rounded& slab = rounded()[first + i];
        reinterpret_cast<uint2*>(slab.halves)[lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2] = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
        if (lane == 0) slab.power = power;
      }
    }
  }

  // Gives the lanes with t = 0 the sums of their two rows, each divided by its factor.
  DEVICE float2 multiply(const Weight& weight, float2 gain) {
    float2 sums = {};
    const Rounded* input = rounded();
#pragma unroll 1
    for (int span = 0, turn = 0; span < spans; span++, turn = turn + 1 == p.depth ? 0 : turn + 1) {
      u8* place = ring + turn * span_bytes;
      await_copies_but(p.depth - 1);
      sync_wave();
      with_format(weight.type, [&]<class F>(F) {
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
      });
      sync_wave();
      fetch(place, span + p.depth);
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

// blockIdx.x is the tile. blockIdx.y is the token, and in the first stage blockIdx.z says which of its visits.
KERNEL(few, FewParams, MAX_WAVES * WAVE, 2) {
  __shared__ __align__(8) float posted[MAX_WAVES][TILE_ROWS];
  const Stage& stage = p.stage;
  const bool gated = stage.both();
  const int token = blockIdx.y, lane = lane_index(), source = wave_index() / p.ways, first_span = wave_index() % p.ways * p.wave_spans;
  const int rank = gated ? blockIdx.z : source, first_visit = token * p.choices.k;
  const bool idle = token >= p.tokens.get();
  if (gated || idle) await_inputs();
  release_next();
  if (idle) return;

  Choice choice;
  if (p.logits) {
    choice = p.choices.make([&](int expert) { return load_fresh(p.logits + token * p.choices.experts + expert); });
    if (gated && blockIdx.x == 0 && wave_index() == 0 && lane == rank) p.choices.write(first_visit + rank, choice);
    choice = {shuffle(choice.expert, rank), shuffle(choice.share, rank)};
  } else choice = p.choices.read(first_visit + rank);

  const Weight& weight = stage.weights[gated ? source : 0];
  const int tile = choice.expert * (stage.rows / TILE_ROWS) + blockIdx.x;
  Run run = {p, min(p.wave_spans, p.tile_spans - first_span), weight.span_bytes, dynamic_shared<u8>() + wave_index() * p.wave_bytes,
             weight.spans + (u64(tile) * p.tile_spans + first_span) * weight.span_bytes + 16 * lane};
  const float2 factors = reinterpret_cast<const float2*>(weight.factors)[tile * (TILE_ROWS / 2) + lane / 4];
#pragma unroll 1
  for (int i = 0; i < p.depth; i++) run.fetch(run.ring + i * run.span_bytes, i);

  if (!gated) await_inputs();
  const int row = blockIdx.x * TILE_ROWS + threadIdx.x;
  const i64 at = i64(gated ? first_visit + rank : token) * stage.rows + row;
  float totals[2] = {};
  if (threadIdx.x < TILE_ROWS) {
    totals[0] = p.residual ? p.residual[at] : stage.bias(0, choice.expert, row);
    totals[1] = stage.bias(1, choice.expert, row);
  }
  run.round(p.in + i64(gated ? token : first_visit + rank) * stage.columns, first_span * weight.span_slabs, run.spans * weight.span_slabs);
  const float2 sums = run.multiply(weight, invert_powers(factors));
  const float share = gated ? 1 : choice.share;
  if (lane % 4 == 0) reinterpret_cast<float2*>(posted[wave_index()])[lane / 4] = make_float2(sums.x * factors.x * share, sums.y * factors.y * share);
  __syncthreads();
  if (threadIdx.x >= TILE_ROWS) return;

#pragma unroll
  for (int wave = 0; wave < MAX_WAVES; wave++) {
    const float part = wave * WAVE < int(blockDim.x) ? posted[wave][threadIdx.x] : 0;
    if (gated && wave >= p.ways) totals[1] += part;
    else totals[0] += part;
  }
  stage.out[at] = gated ? stage.gating.join(totals[0], totals[1]) : totals[0];
}
