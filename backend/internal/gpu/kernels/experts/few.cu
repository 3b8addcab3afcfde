// The experts of a few tokens, which seldom share one, so that the time goes to reading
// each assignment's weights. A launch does a projection. Each block makes its token's choices for
// itself, which is quicker than waiting for another to.
//
// A tile of results has several sources: an assignment's gate and up weights, or the down weights
// of a token's k experts. A wave takes a run of one source's spans, through a ring of its
// own. A tile's waves add up in a fixed order.
//
// A projection lets the next launch start only after its own await_inputs(). The second may
// therefore read the logits or the choices, and fill its rings, before it waits.
#include "experts/choice.cuh"
#include "experts/few.cuh"
#include "experts/projection.cuh"

constexpr int MAX_WAVES = 32;

struct FewParams {
  Projection projection;  // in the second, out is [tokens][rows]
  Choices choices;
  const float* logits;    // [tokens][experts], or null if the choices are given; for a shared expert, of any share
  const float* in;        // a row for each token, or in the second projection for each assignment
  const float* residual;  // or null
  Count tokens;
  i32 block_tiles, tile_waves, sources;
  i32 summed_waves;  // for a tile: its own, and then any of a shared expert
  i32 tile_spans, wave_spans;
  i32 round_k_tiles;  // of the input, that a wave rounds

  // Shared memory has the rings, tile by tile and source by source, and then the rest.
  i32 rings_at, depth, source_bytes;
  i32 input_at;  // Rounded [rows of in][K tiles]
  i32 sums_at;   // float [tiles][sources][waves][16]
};

// Has one wave give the block its token's choices.
template <bool Scored>
DEVICE void route(const FewParams& p, int token, Choice (&choices)[WAVE]) {
  const int lane = lane_index(), k = p.choices.k;
  const auto logit = [&](int expert) { return load_fresh(p.logits + token * p.choices.experts + expert); };
  const Choice choice = p.logits ? p.choices.make<Scored>(logit) : p.choices.read(token * k + min(lane, k - 1));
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
  DEVICE Part(const FewParams& p, int block, int wave) : source(wave % p.sources), way(wave % p.tile_waves / p.sources), block_source(wave / p.tile_waves * p.sources + source) {
    const int expert_tiles = p.projection.rows / TILE_ROWS, wanted = block * p.block_tiles + wave / p.tile_waves;
    const int index = min(wanted, (p.projection.both() ? p.choices.k : 1) * expert_tiles - 1);
    rank = p.projection.both() ? index / expert_tiles : source, tile = index % expert_tiles;
    finishes = wave % p.tile_waves == 0 && index == wanted;
  }
};

// block and wave count within p. A shared expert is the only one of its p, and is not routed.
template <bool Scored>
DEVICE void project(const FewParams& p, int block, int wave, bool routed) {
  __shared__ Choice choices[WAVE];
  u8* const shared = dynamic_shared<u8>();
  const Projection& projection = p.projection;
  const bool gated = projection.both(), idle = blockIdx.y >= p.tokens.get();
  const int lane = lane_index();
  const Part part(p, block, wave);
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
  if (wave == 0 && routed) route<Scored>(p, token, choices);
  else if (wave > 0 && gated) round((wave - 1) * p.round_k_tiles);
  __syncthreads();
  const int expert = routed ? choices[part.rank].expert : 0, tile = expert * (projection.rows / TILE_ROWS) + part.tile;
  const float2 factors = reinterpret_cast<const float2*>(weight.factors)[tile * (TILE_ROWS / 2) + lane / 4];

  // In the end each half of a tile's first wave adds up half of its waves, which in the first projection is a side.
  const int half = lane / TILE_ROWS, row = part.tile * TILE_ROWS + lane % TILE_ROWS;
  const i64 at = i64(gated ? assignment : token) * projection.rows + row;
  float total = part.finishes ? projection.bias(half, expert, row) : 0;

  Run run = {min(p.wave_spans, p.tile_spans - first_span), p.depth, shared + p.rings_at + part.block_source * p.source_bytes + part.way * p.depth * weight.span_bytes,
             weight.spans + (u64(tile) * p.tile_spans + first_span) * weight.span_bytes + 16 * lane};
#pragma unroll 1
  for (int i = 0; i < p.depth; i++) run.fetch(run.ring + i * weight.span_bytes, i, weight.span_bytes);
  const float shared_share = !routed && !gated && p.logits ? sigmoid(load_fresh(p.logits + token)) : 1;
  if (!gated) {
    await_inputs(), release_next();
    if (p.residual && part.finishes && half == 0) total = p.residual[at];
    round(first_span * weight.span_k_tiles);
  }

  float2 sums;
  with_likely_format(projection.weights[0].type, [&]<class F>(F) { sums = run.multiply<F>(input + first_span * F::SPAN_K_TILES, invert_powers(factors)); });
  const float share = gated || !routed ? shared_share : choices[part.rank].share;
  u8* posted = shared + p.sums_at + (part.block_source * (p.tile_waves / p.sources) + part.way) * sizeof(float[TILE_ROWS]);
  if (lane % 4 == 0) store_as(posted, lane / 4, make_float2(sums.x * factors.x * share, sums.y * factors.y * share));
  __syncthreads();
  if (!part.finishes || !(gated || routed)) return;

  const int middle = p.summed_waves / 2, end = half ? p.summed_waves : middle;
#pragma unroll 4
  for (int i = half * middle; i < end; i++) total += load_as<float>(posted, i * TILE_ROWS + lane % TILE_ROWS);
  const float second = shuffle_down(total, TILE_ROWS);
  if (half == 0) projection.out[at] = gated ? projection.gating.join(total, second) : total + second;
}

// The shuffle tells the compiler that no branch on it diverges.
DEVICE int uniform_wave() { return shuffle(wave_index(), 0); }

// For choices that are given, or made by a softmax of the greatest logits.
KERNEL(few, FewParams, MAX_WAVES * WAVE, 1) { project<false>(p, blockIdx.x, uniform_wave(), true); }

struct FewAndSharedParams {
  FewParams each[2];  // the routed experts and the shared one
  i32 first_shared;   // block of the first projection, or wave of the second; past them all if there is none
};

// For any choices. A shared expert's results are added to those of the others.
KERNEL(few_and_shared, FewAndSharedParams, MAX_WAVES * WAVE, 1) {
  const bool gated = p.each[0].projection.both();
  const int wave = uniform_wave(), shared = (gated ? int(blockIdx.x) : wave) >= p.first_shared, before = shared ? p.first_shared : 0;
  project<true>(p.each[shared], blockIdx.x - (gated ? before : 0), wave - (gated ? 0 : before), !shared);
}
