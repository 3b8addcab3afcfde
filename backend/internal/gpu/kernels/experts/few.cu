// The experts of a few tokens, which seldom share one, so that the time goes to reading
// each assignment's weights. A launch does a projection. Each block makes its token's choices for
// itself, which is quicker than waiting for another to.
//
// A tile of results has several sources: an assignment's gate and up weights, or the down weights
// of a token's k experts. A wave takes a run of one source's spans, through a ring of its
// own, and every column of B is the input. A tile's waves add up in a fixed order.
//
// A projection lets the next launch start only after its own await_inputs(). The second may
// therefore read the logits or the choices, and fill its rings, before it waits.
#include "experts/choice.cuh"
#include "experts/projection.cuh"
#include "matrix/unpack.cuh"

constexpr int MAX_WAVES = 32, MAX_SPAN_BYTES = 4096;

struct FewParams {
  Projection projection;  // in the second, out is [tokens][rows]
  Choices choices;
  const float* logits;    // [tokens][experts], or null if the choices are given
  const float* in;        // a row for each token, or in the second projection for each assignment
  const float* residual;  // or null
  Count tokens;
  i32 block_tiles, tile_waves, sources;
  i32 tile_spans, wave_spans;
  i32 round_k_tiles;  // of the input, that a wave rounds

  // Shared memory has the rings, tile by tile and source by source, and then the rest.
  i32 depth, source_bytes;
  i32 input_at;  // Rounded [rows of in][K tiles]
  i32 sums_at;   // float [tiles][sources][waves][16]
};

// A K tile's columns of the input. The 16 bytes for steps 2j and 2j+1 of lane t are at 4j+t.
struct Rounded {
  uint4 halves[K_TILE_COLUMNS / 8];
  float power;
};

// Rounds some K tiles of a row, Batch at a time so that their loads overlap.
template <int Batch>
DEVICE void round_k_tiles(Rounded* k_tiles, const float* row, int columns, int first, int end) {
  const int lane = lane_index();
#pragma unroll 1
  for (; first < end; first += Batch) {
    float4 values[Batch];
#pragma unroll
    for (int i = 0; i < Batch; i++) values[i] = load_four(row, (first + i) * K_TILE_COLUMNS + 4 * lane, min(columns, end * K_TILE_COLUMNS) & ~3);
#pragma unroll
    for (int i = 0; i < Batch; i++) {
      const float power = power_for(wave_max_magnitude(magnitude(values[i])));
      const float4 v = values[i] * invert_power(power);
      Rounded& k_tile = k_tiles[first + i];
      if (first + i < end) reinterpret_cast<uint2*>(k_tile.halves)[lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2] = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
      if (first + i < end && lane == 0) k_tile.power = power;
    }
  }
}

// A wave's run of spans.
struct Run {
  const int spans, depth;
  u8* const ring;
  const u8* next;  // the lane's first bytes of the next span to fetch

  DEVICE void fetch(u8* stage, int span, int span_bytes) {
    if (span < spans)
#pragma unroll
      for (int at = 0; at < MAX_SPAN_BYTES; at += 16 * WAVE)
        if (at + 16 * lane_index() < span_bytes) copy_async<Use::ONCE>(stage + 16 * lane_index() + at, next + at);
    commit_copies();
    next += span_bytes;
  }

  // Gives the lanes with t = 0 the sums of their two rows, each divided by its factor.
  template <class F>
  DEVICE float2 multiply(const Rounded* input, float2 gain) {
    static_assert(F::SPAN_BYTES <= MAX_SPAN_BYTES);
    float2 sums = {};
    u8* stage = ring;
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
      await_copies_but(depth - 1);
      sync_wave();
#pragma unroll
      for (int i = 0; i < F::SPAN_K_TILES; i++, input++) {
        KTile<F> k_tile;
        k_tile.load(stage + F::codes_in_span(i), stage + F::own_in_span(i), stage + F::SHARED_IN_SPAN, gain);
        float c[4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step += 2) {
          const uint4 x = input->halves[2 * step + lane_index() % 4];
          add_step(c, k_tile, step, x.x, x.y), add_step(c, k_tile, step + 1, x.z, x.w);
        }
        sums.x += c[0] * input->power, sums.y += c[2] * input->power;
      }
      sync_wave();
      fetch(stage, span + depth, F::SPAN_BYTES);
      stage = stage + F::SPAN_BYTES == ring + depth * F::SPAN_BYTES ? ring : stage + F::SPAN_BYTES;
    }
#ifdef AMD_WAVE
    sums = make_float2(wave_sum<4>(sums.x), wave_sum<4>(sums.y));
#endif
    return sums;
  }

  template <class F>
  static DEVICE void add_step(float (&c)[4], const KTile<F>& k_tile, int step, u32 first, u32 second) {
    u32 a[4];
    k_tile.unpack(a, step);
#ifdef AMD_WAVE
    c[0] = dot_f16(a[2], second, dot_f16(a[0], first, c[0])), c[2] = dot_f16(a[3], second, dot_f16(a[1], first, c[2]));
#else
    mma_f16(c, a, {first, second});
#endif
  }
};

// Has one wave give the block its token's choices.
DEVICE void route(const FewParams& p, int token, Choice (&choices)[WAVE]) {
  const int lane = lane_index(), k = p.choices.k;
  const auto logit = [&](int expert) { return load_fresh(p.logits + token * p.choices.experts + expert); };
  const Choice choice = p.logits ? p.choices.make(logit) : p.choices.read(token * k + min(lane, k - 1));
  choices[lane] = choice;
  if (p.logits && p.projection.both() && blockIdx.x == 0 && lane < k) p.choices.write(token * k + lane, choice);
}

// A wave's part in its block. blockIdx.y is the token, and the first projection's tiles are those
// of one assignment after another. Waves past the last tile do it again, and store nothing.
struct Part {
  int source, way;   // the wave is that source's way-th
  int block_source;  // counted over the block's tiles
  int rank, tile;    // of the assignment within its token, and within its expert
  bool finishes;

  // A source's last wave may have less to do. Neighbours are alike, since they go to different schedulers.
  DEVICE Part(const FewParams& p, int wave) : source(wave % p.sources), way(wave % p.tile_waves / p.sources), block_source(wave / p.tile_waves * p.sources + source) {
    const int expert_tiles = p.projection.rows / TILE_ROWS, wanted = blockIdx.x * p.block_tiles + wave / p.tile_waves;
    const int index = min(wanted, (p.projection.both() ? p.choices.k : 1) * expert_tiles - 1);
    rank = p.projection.both() ? index / expert_tiles : source, tile = index % expert_tiles;
    finishes = wave % p.tile_waves == 0 && index == wanted;
  }
};

KERNEL(few, FewParams, MAX_WAVES * WAVE, 1) {
  __shared__ Choice choices[WAVE];
  u8* const shared = dynamic_shared<u8>();
  const Projection& projection = p.projection;
  const bool gated = projection.both(), idle = blockIdx.y >= p.tokens.get();

  // The shuffle tells the compiler that no branch on it diverges.
  const int wave = shuffle(wave_index(), 0), lane = lane_index();
  const Part part(p, wave);
  const Weight& weight = projection.weights[gated ? part.source : 0];
  const int token = blockIdx.y, assignment = token * p.choices.k + part.rank, first_span = part.way * p.wave_spans;
  Rounded* input = reinterpret_cast<Rounded*>(shared + p.input_at) + (gated ? 0 : part.source * projection.k_tiles);
  const auto round = [&](int first) {
    const float* row = p.in + i64(gated ? token : assignment) * projection.columns;
    const int end = min(first + p.round_k_tiles, projection.k_tiles);
    if (p.round_k_tiles <= 2) round_k_tiles<2>(input, row, projection.columns, first, end);
    else round_k_tiles<6>(input, row, projection.columns, first, end);
  };
  if (gated || idle) await_inputs(), release_next();
  if (idle) return;

  // The input would queue behind the weights, so it is read ahead of them, or after they have come.
  if (wave == 0) route(p, token, choices);
  else if (gated) round((wave - 1) * p.round_k_tiles);
  __syncthreads();
  const int expert = choices[part.rank].expert, tile = expert * (projection.rows / TILE_ROWS) + part.tile;
  const float2 factors = reinterpret_cast<const float2*>(weight.factors)[tile * (TILE_ROWS / 2) + lane / 4];

  // In the end each half of a tile's first wave adds up half of its waves, which in the first projection is a side.
  const int half = lane / TILE_ROWS, row = part.tile * TILE_ROWS + lane % TILE_ROWS;
  const i64 at = i64(gated ? assignment : token) * projection.rows + row;
  float total = part.finishes ? projection.bias(half, expert, row) : 0;

  Run run = {min(p.wave_spans, p.tile_spans - first_span), p.depth, shared + part.block_source * p.source_bytes + part.way * p.depth * weight.span_bytes,
             weight.spans + (u64(tile) * p.tile_spans + first_span) * weight.span_bytes + 16 * lane};
#pragma unroll 1
  for (int i = 0; i < p.depth; i++) run.fetch(run.ring + i * weight.span_bytes, i, weight.span_bytes);
  if (!gated) {
    await_inputs(), release_next();
    if (p.residual && part.finishes && half == 0) total = p.residual[at];
    round(first_span * weight.span_k_tiles);
  }

  float2 sums;
  with_likely_format(projection.weights[0].type, [&]<class F>(F) { sums = run.multiply<F>(input + first_span * F::SPAN_K_TILES, invert_powers(factors)); });
  const float share = gated ? 1 : choices[part.rank].share;
  u8* posted = shared + p.sums_at + (part.block_source * (p.tile_waves / p.sources) + part.way) * sizeof(float[TILE_ROWS]);
  if (lane % 4 == 0) store_as(posted, lane / 4, make_float2(sums.x * factors.x * share, sums.y * factors.y * share));
  __syncthreads();
  if (!part.finishes) return;

  const int middle = p.tile_waves / 2, end = half ? p.tile_waves : middle;
#pragma unroll 4
  for (int i = half * middle; i < end; i++) total += load_as<float>(posted, i * TILE_ROWS + lane % TILE_ROWS);
  const float second = shuffle_down(total, TILE_ROWS);
  if (half == 0) projection.out[at] = gated ? projection.gating.join(total, second) : total + second;
}
