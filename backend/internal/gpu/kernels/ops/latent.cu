// The way of latents into their cache, attention over it in F32 for any card and size, and
// the merging of partial results.
#include "ops/latent.cuh"
#include "ops/latent_placement.cuh"

constexpr int THREADS = 128;

// blockIdx.x is the token.
KERNEL(place_latents, LatentPlacement, THREADS) {
  release_next();
  await_inputs();
  if (blockIdx.x < p.tokens.get()) p.place<THREADS>(blockIdx.x, blockIdx.y, gridDim.y);
}

constexpr int PLAIN_ROWS = 16;

// A wave has four rows, whose scaled queries are in shared memory. For the scores a lane
// has one key of a page, and for the sums every 32nd pair of columns.
struct PlainAttender {
  static constexpr int OWN = PLAIN_ROWS / (THREADS / WAVE), PAIRS = MAX_LATENT / 2 / WAVE;

  const LatentParams& p;
  const Piece& piece;
  const int size = p.latent + p.key, first_row = blockIdx.x * PLAIN_ROWS + wave_index() * OWN, rows = piece.count * p.heads;
  float* const queries = dynamic_shared<float>() + wave_index() * OWN * size;

  float2 sums[OWN][PAIRS] = {};
  float greatest[OWN], totals[OWN] = {};  // each total is the lane's share

  DEVICE void score(float (&scores)[OWN], const f16* key) const {
    for (int c = 0; c < size; c += 8) {
      const uint4 eight = *reinterpret_cast<const uint4*>(key + c);
      const float2 k[4] = {unpack_f16(eight.x), unpack_f16(eight.y), unpack_f16(eight.z), unpack_f16(eight.w)};
#pragma unroll
      for (int i = 0; i < 2 * OWN; i++) {
        const float4 q = *reinterpret_cast<const float4*>(queries + i / 2 * size + c + i % 2 * 4);
        scores[i / 2] += q.x * k[i % 2 * 2].x + q.y * k[i % 2 * 2].y + q.z * k[i % 2 * 2 + 1].x + q.w * k[i % 2 * 2 + 1].y;
      }
    }
  }

  DEVICE void attend(int first) {
    const f16* page = p.cache + u64(p.paging.slot(p.paging.entry(piece.sequence, first), 0)) * size;
    float weights[OWN] = {};
    if (first + lane_index() < piece.end) score(weights, page + lane_index() * size);
#pragma unroll
    for (int r = 0; r < OWN; r++) {
      const float score = first + lane_index() < p.end_seen(piece, first_row + r) ? weights[r] : -INF;
      const float raised = fmaxf(greatest[r], wave_max(score)), fade = fast_exp2(greatest[r] - raised);
      greatest[r] = raised, weights[r] = fast_exp2(score - raised), totals[r] = totals[r] * fade + weights[r];
#pragma unroll
      for (float2& sum : sums[r]) sum.x *= fade, sum.y *= fade;
    }
    for (int key = 0; key < min(piece.end - first, PAGE_TOKENS); key++) {
      float own[OWN];
#pragma unroll
      for (int r = 0; r < OWN; r++) own[r] = shuffle(weights[r], key);
#pragma unroll
      for (int i = 0; i < PAIRS; i++)
        if (const int c = 2 * (i * WAVE + lane_index()); c < p.latent) {
          const float2 value = unpack_f16(*reinterpret_cast<const u32*>(page + key * size + c));
#pragma unroll
          for (int r = 0; r < OWN; r++) sums[r][i].x += own[r] * value.x, sums[r][i].y += own[r] * value.y;
        }
    }
  }

  DEVICE void run() {
    sync_wave();
#pragma unroll
    for (int r = 0; r < OWN; r++) {
      const int row = piece.token * p.heads + min(first_row + r, rows - 1);
      for (int c = lane_index(); c < size; c += WAVE)
        queries[r * size + c] = p.scale * (c < p.latent ? p.queries[row * p.latent + c] : p.key_queries[row * p.key + c - p.latent]);
      greatest[r] = NO_SCORE;
    }
    sync_wave();
    for (int first = piece.begin; first < piece.end; first += PAGE_TOKENS) attend(first);
#pragma unroll
    for (int r = 0; r < OWN; r++) {
      const float total = wave_sum(totals[r]), share = share_of(total);
      if (first_row + r >= rows) continue;
      if (lane_index() == 0) p.store_weight(piece, first_row + r, greatest[r], total);
#pragma unroll
      for (int i = 0; i < PAIRS; i++)
        if (const int c = 2 * (i * WAVE + lane_index()); c < p.latent) p.store<1>(piece, first_row + r, c, share, [&](int) { return sums[r][i]; });
    }
  }
};

KERNEL(attend_latents, LatentParams, THREADS) {
  await_inputs();
  for (const Piece* piece = p.pieces + blockIdx.y; piece->parts > 0; piece += gridDim.y)
    if (PlainAttender wave{p, *piece}; wave.first_row < wave.rows) wave.run();
}

// Some tokens whose keys are in several pieces.
struct __align__(16) Split { i32 token, count, first_partial, parts; };

struct SplitParams {
  const Piece* pieces;
  Split* splits;  // and then one of no parts for each block that merges
  i32 blocks;
};

// On one wave. The list of pieces ends in at least a wave of those without parts.
KERNEL(list_splits, SplitParams, WAVE) {
  await_inputs();
  int count = 0;
  for (const Piece* piece = p.pieces + lane_index();; piece += WAVE) {
    const bool leads = piece->parts > 1 && piece->part == 0;
    const Scan<int> place = wave_scan<int>(leads);
    if (leads) p.splits[count + place.before] = {piece->token, piece->count, piece->first_partial, piece->parts};
    count += place.total;
    if (wave_ballot(piece->parts == 0)) break;
  }
  for (int i = lane_index(); i < p.blocks; i += WAVE) p.splits[count + i].parts = 0;
}

struct MergeParams {
  LatentPartials partials;
  const Split* splits;
  float* out;
  i32 heads, latent;
};

constexpr int MERGED_COLUMNS = 64;

// A block takes some columns (blockIdx.y) of a row (blockIdx.x). A thread has eight of them
// in every 16th part, and loads a batch of those at once.
KERNEL(merge_latents, MergeParams, THREADS) {
  constexpr int ACROSS = MERGED_COLUMNS / 8, TEAMS = THREADS / ACROSS, BATCH = 9;
  __shared__ float posted[TEAMS][MERGED_COLUMNS + 1];
  __shared__ float2 posted_weights[TEAMS];
  release_next();
  const int row = blockIdx.x, team = threadIdx.x / ACROSS, own = threadIdx.x % ACROSS * 8, column = blockIdx.y * MERGED_COLUMNS;
  Split split = p.splits[blockIdx.z];
  await_inputs();
  for (int next = blockIdx.z; split.parts > 0; split = p.splits[next += gridDim.z]) {
    if (row >= split.count * p.heads) continue;
    float sums[8] = {}, greatest = NO_SCORE, total = 0;
    for (int first = team; first < split.parts; first += BATCH * TEAMS) {
      float weights[BATCH];
      uint4 means[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const u32 at = p.partials.index(row, split.first_partial + first + i * TEAMS);
        const bool present = first + i * TEAMS < split.parts;
        weights[i] = present ? p.partials.weights[at] : -INF;
        means[i] = present && column + own < p.latent ? *reinterpret_cast<const uint4*>(p.partials.means + at * p.latent + column + own) : uint4{};
      }
      const float earlier = greatest;
#pragma unroll
      for (const float weight : weights) greatest = fmaxf(greatest, weight);
      const float fade = fast_exp2(earlier - greatest);
      total *= fade;
#pragma unroll
      for (float& sum : sums) sum *= fade;
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const float weight = fast_exp2(weights[i] - greatest);
        const float2 x[4] = {unpack_f16(means[i].x), unpack_f16(means[i].y), unpack_f16(means[i].z), unpack_f16(means[i].w)};
        total += weight;
#pragma unroll
        for (int c = 0; c < 4; c++) sums[2 * c] += weight * x[c].x, sums[2 * c + 1] += weight * x[c].y;
      }
    }
#pragma unroll
    for (int c = 0; c < 8; c++) posted[team][own + c] = sums[c];
    if (own == 0) posted_weights[team] = make_float2(greatest, total);
    __syncthreads();
    if (threadIdx.x < MERGED_COLUMNS && column + int(threadIdx.x) < p.latent) {
      float sum = 0;
      total = 0;
#pragma unroll
      for (const float2 weights : posted_weights) greatest = fmaxf(greatest, weights.x);
#pragma unroll
      for (int i = 0; i < TEAMS; i++) {
        const float fade = fast_exp2(posted_weights[i].x - greatest);
        sum += fade * posted[i][threadIdx.x], total += fade * posted_weights[i].y;
      }
      p.out[(split.token * p.heads + row) * p.latent + column + threadIdx.x] = sum * share_of(total);
    }
    __syncthreads();
  }
}
