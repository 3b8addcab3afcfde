// Latent attention on NVIDIA's tensor cores, for latents of 512 and keys of 64.
//
// A block's eight waves take a page at a time from a ring in shared memory, in three phases:
//
//   score    a wave has 16 rows and a part of each strip of 64 columns, with those queries in registers
//   soften   a few threads add up a row's parts, and turn them into weights
//   mix      a wave has all the rows and 64 columns of the sums
//
// With 32 rows a lane has 36 registers of queries and 64 of sums, and with 64 twice that.
#include "ops/latent.cuh"

constexpr int LATENT = 512, KEY = 64, SIZE = LATENT + KEY, THREADS = 256, WAVES = THREADS / WAVE;
constexpr int MOST_STAGES = 4;

// Rows in shared memory are this long, which spreads them over the banks.
constexpr int PITCH = 40;

using Page = Panel<PAGE_TOKENS, SIZE>;

template <int Rows, Use U>
struct Attender {
  static constexpr int TILES = Rows / 16, PARTS = WAVES / TILES, STRIP_STEPS = PANEL_STRIP / 16 / PARTS, STEPS = SIZE / 16 / PARTS;
  static constexpr int TEAM = THREADS / Rows, OWN = PAGE_TOKENS / TEAM;  // threads of a row, and keys of each

  // It follows the ring.
  struct Shared {
    float scores[PARTS][Rows][PITCH];
    f16 weights[Rows][PITCH];
    float factors[Rows];  // of the sums
  };

  const LatentParams& p;
  const Piece& piece;
  const int first_row = blockIdx.x * Rows, rows = min(piece.count * p.heads - first_row, Rows);
  const int g = lane_index() / 4, t = lane_index() % 4, tile = wave_index() / PARTS, part = wave_index() % PARTS;
  const int soft_row = threadIdx.x / TEAM, soft_key = threadIdx.x % TEAM * OWN;
  Page* const ring = dynamic_shared<Page>();
  Shared& shared = *reinterpret_cast<Shared*>(ring + p.stages);

  u32 queries[STEPS][4] = {};
  float units[2] = {};  // of the scores of rows g and g + 8
  float sums[TILES][8][4] = {};
  float greatest = NO_SCORE, total = 0;

  DEVICE i32 entry(int first) const { return p.paging.entry(piece.sequence, min(first, piece.end - 1)); }
  DEVICE const f16* page(i32 entry) const { return p.cache + u64(p.paging.slot(entry, 0)) * SIZE; }

  // Slots that the piece does not see may hold anything, so they become zeros.
  DEVICE void fetch(int stage, int first, i32 entry) const {
    const int key = threadIdx.x / PANEL_CHUNKS, column = threadIdx.x % PANEL_CHUNKS * 8;
    if (first < piece.end) {
      const f16* from = page(entry) + key * SIZE + column;
#pragma unroll
      for (int c = 0; c < SIZE; c += PANEL_STRIP) copy_async<U>(ring[stage].at(key, column) + c / PANEL_STRIP * Page::STRIP_CHUNKS, from + c, first + key < piece.end);
    }
    commit_copies();
  }

  DEVICE void await_page() const {
    if (p.stages == 4) await_copies<2>();
    else if (p.stages == 3) await_copies<1>();
    else await_copies<0>();
    __syncthreads();
  }

  using Pairs = float2[2][2 * STEPS];  // the lane's, of rows g and g + 8

  DEVICE void load_queries(Pairs& pairs) const {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const int row = piece.token * p.heads + first_row + min(16 * tile + 8 * h + g, rows - 1), own = 16 * STRIP_STEPS * part + 2 * t;
      const float *of_latents = p.queries + (row * LATENT + own), *of_keys = p.key_queries + (row * KEY + own);
#pragma unroll
      for (int i = 0; i < 2 * STEPS; i++) {
        const int column = i / (2 * STRIP_STEPS) * PANEL_STRIP + i % (2 * STRIP_STEPS) * 8;
        pairs[h][i] = *reinterpret_cast<const float2*>(column < LATENT ? of_latents + column : of_keys + (column - LATENT));
      }
    }
  }

  DEVICE void round_queries(const Pairs& pairs) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float largest = 0;
#pragma unroll
      for (const float2 pair : pairs[h]) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
      units[h] = query_unit(wave_max<4>(largest), p.scale);
      const float factor = __fdividef(p.scale, units[h]);
#pragma unroll
      for (int i = 0; i < 2 * STEPS; i++) queries[i / 2][i % 2 * 2 + h] = pack_f16(pairs[h][i].x * factor, pairs[h][i].y * factor);
    }
  }

  DEVICE void score(Page& page) {
    float scores[PAGE_TOKENS / 8][4] = {};
#pragma unroll
    for (int k = 0; k < STEPS; k++)
#pragma unroll
      for (int n = 0; n < PAGE_TOKENS / 8; n += 2) {
        u32 b[4];
        const uint4* in_first_strip = page.at(lane_index() / 16 * 8 + lane_index() % 8, 16 * (STRIP_STEPS * part + k % STRIP_STEPS) + lane_index() / 8 % 2 * 8);
        load_tiles(b, in_first_strip + (k / STRIP_STEPS * Page::STRIP_CHUNKS + 8 * n * PANEL_CHUNKS));
        mma_f16(scores[n], queries[k], {b[0], b[1]});
        mma_f16(scores[n + 1], queries[k], {b[2], b[3]});
      }
#pragma unroll
    for (int i = 0; i < PAGE_TOKENS / 4; i++) {
      const int n = i / 2, h = i % 2;
      *reinterpret_cast<float2*>(&shared.scores[part][16 * tile + 8 * h + g][8 * n + 2 * t]) = make_float2(scores[n][2 * h] * units[h], scores[n][2 * h + 1] * units[h]);
    }
  }

  // The row sees so many of the page's keys.
  DEVICE void soften(int seen) {
    float x[OWN] = {};
#pragma unroll
    for (int i = 0; i < PARTS * OWN; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(&shared.scores[i / OWN][soft_row][soft_key + i % OWN]);
      x[i % OWN] += four.x, x[i % OWN + 1] += four.y, x[i % OWN + 2] += four.z, x[i % OWN + 3] += four.w;
    }
    const float earlier = greatest;
#pragma unroll
    for (int i = 0; i < OWN; i++) greatest = fmaxf(greatest, x[i] = soft_key + i < seen ? x[i] : -INF);
    greatest = wave_max<TEAM>(greatest);
    const float fade = fast_exp2(earlier - greatest);
    total *= fade;
#pragma unroll
    for (float& weight : x) total += weight = fast_exp2(weight - greatest);
#pragma unroll
    for (int i = 0; i < OWN; i += 4) *reinterpret_cast<uint2*>(&shared.weights[soft_row][soft_key + i]) = make_uint2(pack_f16(x[i], x[i + 1]), pack_f16(x[i + 2], x[i + 3]));
    if (soft_key == 0) shared.factors[soft_row] = fade;
  }

  DEVICE void scale_sums(int m) {
    const float factors[2] = {shared.factors[16 * m + g], shared.factors[16 * m + 8 + g]};
#pragma unroll
    for (int i = 0; i < 32; i++) sums[m][i / 4][i % 4] *= factors[i % 4 / 2];
  }

  DEVICE void mix(Page& page) {
#pragma unroll
    for (int m = 0; m < TILES; m++)
      if (16 * m < rows) scale_sums(m);
#pragma unroll
    for (int k = 0; k < PAGE_TOKENS; k += 16) {
      u32 values[4][4];
#pragma unroll
      for (int n = 0; n < 4; n++)
        load_tiles_transposed(values[n], page.at(lane_index() % 16, 16 * n + lane_index() / 16 * 8) + (wave_index() * Page::STRIP_CHUNKS + k * PANEL_CHUNKS));
#pragma unroll
      for (int m = 0; m < TILES; m++)
        if (16 * m < rows) {
          u32 weights[4];
          load_tiles(weights, &shared.weights[16 * m + lane_index() % 16][k + lane_index() / 16 * 8]);
#pragma unroll
          for (int n = 0; n < 8; n++) mma_f16(sums[m][n], weights, {values[n / 2][n % 2 * 2], values[n / 2][n % 2 * 2 + 1]});
        }
    }
  }

  DEVICE void finish() {
    total = wave_sum<TEAM>(total);
    __syncthreads();
    if (soft_key == 0 && soft_row < rows) shared.factors[soft_row] = share_of(total), p.store_weight(piece, first_row + soft_row, greatest, total);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * TILES; i++)
      if (const int row = 8 * i + g; row < rows)
        p.template store<8>(piece, first_row + row, PANEL_STRIP * wave_index() + 2 * t, shared.factors[row],
                   [&](int n) { return make_float2(sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]); });
  }

  DEVICE void run() {
    // The first pages come into the second-level cache while the kernels ahead run.
    // They cannot be read yet, since one of those may be writing to them.
    const int ahead = max(p.stages - 1, 1) * PAGE_TOKENS, end = p.end_seen(piece, first_row + soft_row);
    const i32 entries = entry(piece.begin + lane_index() * PAGE_TOKENS);
    if (const int first = piece.begin + threadIdx.x * PAGE_TOKENS; U == Use::ONCE && threadIdx.x < MOST_STAGES && first < piece.end)
      prefetch_l2(page(entries), min(piece.end - first, PAGE_TOKENS) * SIZE * sizeof(f16));
    Pairs pairs = {};
    await_inputs();
    if (16 * tile < rows) load_queries(pairs);  // first, or they would queue behind the pages
    for (int i = 0; i * PAGE_TOKENS < ahead; i++) fetch(i, piece.begin + i * PAGE_TOKENS, shuffle(entries, i));
    if (16 * tile < rows) round_queries(pairs);
    i32 next = shuffle(entries, ahead / PAGE_TOKENS);

#pragma unroll 1
    for (int first = piece.begin, stage = 0; first < piece.end; first += PAGE_TOKENS, stage = stage + 1 == p.stages ? 0 : stage + 1) {
      const i32 later = entry(first + ahead + PAGE_TOKENS);
      await_page();
      if (p.stages > 1) fetch(stage == 0 ? p.stages - 1 : stage - 1, first + ahead, next);
      if (16 * tile < rows) score(ring[stage]);
      __syncthreads();
      if (16 * (soft_row / 16) < rows) soften(end - first);
      __syncthreads();
      mix(ring[stage]);
      if (p.stages == 1) __syncthreads(), fetch(0, first + ahead, next);
      next = later;
    }
    finish();
  }
};

template <int Rows, Use U>
DEVICE void attend(const LatentParams& p) {
  release_next();
  for (const Piece* next = p.pieces + blockIdx.y; next->parts > 0; next += gridDim.y) {
    const Piece piece = *next;
    if (int(blockIdx.x) * Rows < piece.count * p.heads) Attender<Rows, U>{p, piece}.run();
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(attend_latents_32, LatentParams, THREADS, 1) { attend<32, Use::ONCE>(p); }
KERNEL(attend_latents_64, LatentParams, THREADS, 1) { attend<64, Use::AGAIN>(p); }
