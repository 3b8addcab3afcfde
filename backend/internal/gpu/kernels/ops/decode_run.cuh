// Paged attention for a few tokens of one sequence, such as a token and its drafts, in one
// pass over their keys. It uses the block, the Steps and the operands of decode.cuh.
//
// A wave's registers cannot hold all the rows, so the block works together on a round of
// keys, which is a Step from each wave:
//
//   scores   a wave takes half of the rows, and the keys of two steps
//   sums     a wave takes some columns of the values, for all the keys
//
// The weights pass from one to the other through shared memory, after the Steps. Keys
// are refilled while values are in use, and the reverse, from the second-level cache.
#pragma once
#include "ops/merge.cuh"

constexpr int RUN_ROWS = 32;

// Wider heads would not fit the registers, so their tokens go one by one.
constexpr int MAX_RUN_SIZE = 256;

template <class Step>
struct RunDecoder {
  static constexpr int SIZE = Step::SIZE, KEYS = Step::KEYS, WAVES = Step::WAVES, TILES = KEYS / 8, ROUND = WAVES * KEYS;
  static_assert(SIZE <= MAX_RUN_SIZE);

  // The sums are in chunks of 16 columns and groups of 8 rows. Waves divide
  // the groups too only if there are not enough chunks.
  static constexpr int CHUNKS = SIZE / 16, GROUPS = RUN_ROWS / 8, CHUNK_WAVES = WAVES > CHUNKS ? WAVES / CHUNKS : 1;
  static constexpr int OWN_CHUNKS = ceil_div(CHUNKS, WAVES), OWN_GROUPS = GROUPS / CHUNK_WAVES;

  // What follows from a step's keys.
  struct Post {
    struct __align__(4 * TILES) Weights { u32 pairs[TILES]; };

    Weights weights[GROUPS][WAVE];
    float greatest[RUN_ROWS / 2];  // of the scores of the step's own wave
    float fades[RUN_ROWS / 2];     // only in the first two steps
  };
  static_assert(sizeof(Post) == RUN_ROWS * (KEYS * sizeof(f16) + sizeof(float)));

  // What takes the place of all that, at the end.
  struct Summary { float totals[WAVES / 2][RUN_ROWS], greatest[RUN_ROWS], units[RUN_ROWS]; };

  const FlashParams& p;
  const Rows& rows;
  const Piece& piece = rows.piece;
  const Span span = {piece.sequence, piece.begin, piece.end, rows.squad.kv_head};
  const int g = lane_index() / 4, t = lane_index() % 4;
  const int half = wave_index() % 2, first_step = wave_index() - half;
  const int first_chunk = wave_index() / CHUNK_WAVES * OWN_CHUNKS, first_group = wave_index() % CHUNK_WAVES * OWN_GROUPS;

  // For the scores a lane has a share in two rows, which the index h picks.
  u32 queries[CHUNKS][4];
  float unit[2], greatest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};
  float sums[OWN_CHUNKS][OWN_GROUPS][4] = {};
  const Span seen[2] = {rows.seen(p, row(0)), rows.seen(p, row(1))};

  DEVICE int row(int h) const { return 16 * half + 8 * h + g; }
  static DEVICE Step& step(int i) { return dynamic_shared<Step>()[i]; }
  static DEVICE Post& post(int i) { return reinterpret_cast<Post*>(&step(WAVES))[i]; }

  DEVICE void prefetch(int own, i32 entry) const {
    if (lane_index() < 2 && own < span.end) Step::prefetch(p, span, Cache::Side(lane_index()), own, entry);
  }

  DEVICE void refill(Cache::Side side, int own, i32 entry) const {
    if (own < span.end) step(wave_index()).copy(p, span, side, own, entry);
    commit_copies();
  }

  // Posts the weights of the round that starts at a position, and how the earlier ones fade.
  template <class Then>
  DEVICE void weigh(int first, Then after_keys) {
    const int first_key = first + first_step * KEYS;
    float scores[2][TILES][4] = {};
#pragma unroll
    for (int s = 0; s < 2; s++)
      if (16 * half < rows.count && first_key + s * KEYS < span.end) step(first_step + s).score(scores[s], queries);
    const auto score = [&](int h, int i) -> float& { return scores[i / 2 / TILES][i / 2 % TILES][2 * h + i % 2]; };
    if (p.softcap != 0)
#pragma unroll
      for (int i = 0; i < 8 * TILES; i++) score(i % 2, i / 2) = p.capped(score(i % 2, i / 2), unit[i % 2]);

    float raised[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
      raised[h] = greatest[h];
#pragma unroll
      for (int i = 0; i < 4 * TILES; i++) {
        if (!seen[h].sees(first_key + i / 2 * 8 + 2 * t + i % 2)) score(h, i) = -INF;
        raised[h] = fmaxf(raised[h], score(h, i));
      }
      raised[h] = wave_max<4>(raised[h]);
    }
    if (t < 2) post(wave_index()).greatest[8 * t + g] = t ? raised[1] : raised[0];
    __syncthreads();
    after_keys();

#pragma unroll
    for (int h = 0; h < 2; h++) {
#pragma unroll
      for (int wave = 0; wave < WAVES; wave += 2) raised[h] = fmaxf(raised[h], post(wave + half).greatest[8 * h + g]);
      const float fade = fast_exp2((greatest[h] - raised[h]) * unit[h]);
      if (first_step == 0 && t == 0) post(half).fades[8 * h + g] = fade;
      greatest[h] = raised[h];
      total[h] *= fade;
#pragma unroll
      for (int i = 0; i < 4 * TILES; i++) total[h] += score(h, i) = fast_exp2((score(h, i) - raised[h]) * unit[h]);
#pragma unroll
      for (int s = 0; s < 2; s++) {
        typename Post::Weights weights;
#pragma unroll
        for (int i = 0; i < TILES; i++) weights.pairs[i] = pack_f16(scores[s][i][2 * h], scores[s][i][2 * h + 1]);
        post(first_step + s).weights[2 * half + h][lane_index()] = weights;
      }
    }
  }

  DEVICE void mix(int first) {
    if (first_chunk >= CHUNKS) return;
#pragma unroll
    for (int j = 0; j < OWN_GROUPS; j++) {
      const float* fades = &post((first_group + j) / 2).fades[(first_group + j) % 2 * 8 + 2 * t];
#pragma unroll
      for (int i = 0; i < 4 * OWN_CHUNKS; i++) sums[i / 4][j][i % 4] *= fades[i % 2];
    }
#pragma unroll 2
    for (int s = 0; s < min(ceil_div(span.end - first, KEYS), WAVES); s++) {
      typename Post::Weights weights[OWN_GROUPS];
#pragma unroll
      for (int j = 0; j < OWN_GROUPS; j++) weights[j] = post(s).weights[first_group + j][lane_index()];
#pragma unroll
      for (int c = 0; c < OWN_CHUNKS; c++) {
        u32 values[KEYS / 16][4];
        step(s).load_values(values, first_chunk + c);
#pragma unroll
        for (int k = 0; k < KEYS / 16; k++)
#pragma unroll
          for (int j = 0; j < OWN_GROUPS; j++) mma_f16(sums[c][j], values[k], {weights[j].pairs[2 * k], weights[j].pairs[2 * k + 1]});
      }
    }
  }

  // Writes the rows' results, or for one of several pieces their records, which merge.cu takes.
  DEVICE void finish() {
    Summary& summary = *dynamic_shared<Summary>();
    Record<SIZE>* own = reinterpret_cast<Record<SIZE>*>(&summary + 1);
    static_assert(sizeof(Summary) % 16 == 0 && sizeof(Summary) + RUN_ROWS * sizeof(*own) <= WAVES * (sizeof(Step) + sizeof(Post)));
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const float sum = wave_sum<4>(total[h]);
      if (t == 0) summary.totals[first_step / 2][row(h)] = sum;
      if (t == 0 && first_step == 0) summary.greatest[row(h)] = greatest[h], summary.units[row(h)] = unit[h];
    }
    if (first_chunk < CHUNKS)
#pragma unroll
      for (int c = 0; c < OWN_CHUNKS; c++)
#pragma unroll
        for (int i = 0; i < 4 * OWN_GROUPS; i++)
          reinterpret_cast<float*>(own[8 * (first_group + i / 4) + 2 * t + i % 2].sums)[Step::column(first_chunk + c, i % 4 / 2)] = sums[c][i / 4][i % 4];
    __syncthreads();

#pragma unroll 1
    for (int row = wave_index(); row < rows.count; row += WAVES) {
      Mixture<SIZE> m = {own[row].sums[lane_index()], {summary.greatest[row], 0}};
#pragma unroll
      for (auto& totals : summary.totals) m.weights.total += totals[row];
      if (piece.parts == 1) {
        write_head(p, rows.token(row), rows.head(row), summary.units[row], m);
      } else {
        Record<SIZE>& record = reinterpret_cast<Record<SIZE>*>(p.partials)[first_partial(p, piece, row) + piece.part];
        record.sums[lane_index()] = m.sums;
        if (lane_index() == 0) record.weights = m.weights, record.unit = summary.units[row];
      }
    }
  }

  DEVICE void run() {
    int first = u32(span.begin) / KEYS * KEYS, own = first + wave_index() * KEYS;
    i32 entry = span.entry(p, own), next_entry = span.entry(p, own + ROUND);
    prefetch(own, entry);
    await_inputs();
    {
      typename Step::Query shares[2];
#pragma unroll
      for (int h = 0; h < 2; h++) shares[h].load(p, rows.token(row(h)), rows.head(row(h)), row(h) < rows.count);
      refill(Cache::KEYS, own, entry);
      refill(Cache::VALUES, own, entry);
      prefetch(own + ROUND, next_entry);
#pragma unroll
      for (int h = 0; h < 2; h++) shares[h].round(queries, h, p.scale, unit[h] = shares[h].unit(p.scale));
    }
    await_copies<1>();
    __syncthreads();
#pragma unroll 1
    for (; first < span.end; first += ROUND, own += ROUND) {
      entry = next_entry, next_entry = span.entry(p, own + 2 * ROUND);
      weigh(first, [&] { refill(Cache::KEYS, own + ROUND, entry); });
      prefetch(own + 2 * ROUND, next_entry);
      await_copies<1>();
      sync_wave();
      step(wave_index()).clear_unseen(span, own);
      __syncthreads();
      mix(first);
      await_copies<0>();
      __syncthreads();
      refill(Cache::VALUES, own + ROUND, entry);
    }
    finish();
  }
};
