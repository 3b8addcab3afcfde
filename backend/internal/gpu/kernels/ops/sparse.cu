// Sparse attention, and the index that chooses its groups. An index is stored as its shape says.
//
// Tokens see different keys, so a key serves only the heads of one token, and the time goes to reading it.
#include "ops/indexing.cuh"
#include "ops/order.cuh"
#include "ops/paging.cuh"
#include "ops/squad.cuh"

constexpr int WAVES = 4, MAX_PARTS = 48;

// The positions that a token could see. A token that is not in the table has none.
struct Reach {
  i32 sequence, end;

  DEVICE int whole() const { return end / GROUP; }
};

struct ReachParams {
  Paging paging;
  Reach* reaches;
};

KERNEL(find_reaches, ReachParams, BLOCK_THREADS) {
  await_inputs();
  for (u32 token : grid_range(p.paging.tokens.get())) {
    const i32 sequence = p.paging.sequences[token], position = p.paging.positions[token];
    const bool valid = p.paging.in_table(sequence, position);
    if (!valid) p.paging.fault.raise();
    p.reaches[token] = valid ? Reach{sequence, position + 1} : Reach{0, 0};
  }
}

struct IndexParams {
  const float* index;
  const float* queries;
  uint4* halves;  // the queries as F16, each head divided by its power
  float* powers;
  const Reach* reaches;
  u32* scores;  // [tokens from first_token on][the table's groups], as order_key gives them
  i32* lists;
  Paging paging;
  i32 heads, size, k;
  i32 first_token, end_token, tile_tokens;

  DEVICE const float* key(i32 sequence, int group) const { return index + i64(paging.slot(paging.entry(sequence, group * GROUP), group * GROUP) / GROUP) * size; }
  DEVICE u32& score(int token, int group) const { return scores[(token - first_token) * paging.table_width * PAGE_GROUPS + group]; }
};

// The tokens of a block that scores. Each lane knows one of them.
struct ScoredTile {
  int first, tokens;
  int sequence, groups;  // none, if it has too few to choose among
  int most_groups;

  DEVICE explicit ScoredTile(const IndexParams& p) : first(p.first_token + blockIdx.y * p.tile_tokens) {
    tokens = min(min(int(p.paging.tokens.get()), p.end_token) - first, p.tile_tokens);
    const Reach own = lane_index() < tokens ? p.reaches[first + lane_index()] : Reach{0, 0};
    sequence = own.sequence, groups = own.whole() > p.k ? own.whole() : 0, most_groups = wave_max(float(groups));
  }
};

// A wave takes a page for a tile of tokens. Four lanes keep a key in registers, for as long as
// the tokens are of one sequence, and the queries come through the first-level cache.
KERNEL(score_groups, IndexParams, WAVES * WAVE, 4) {
  constexpr int STRIDE = 16, QUADS = MAX_GROUPED_SIZE / STRIDE;
  release_next();
  const int lane = lane_index();
  const ScoredTile tile(p);
  await_inputs();
  for (int page = blockIdx.x * WAVES + wave_index(); page * PAGE_GROUPS < tile.most_groups; page += gridDim.x * WAVES) {
    const int group = page * PAGE_GROUPS + lane / 4;
    float4 key[QUADS];
    for (int i = 0, held = -1; i < tile.tokens; i++) {
      const int sequence = shuffle(tile.sequence, i), groups = shuffle(tile.groups, i);
      if (page * PAGE_GROUPS >= groups) continue;
      if (sequence != held) {
        const float* from = p.key(sequence, group) + lane % 4 * 4;
#pragma unroll
        for (int c = 0; c < QUADS; c++) key[c] = c * STRIDE < p.size ? *reinterpret_cast<const float4*>(from + c * STRIDE) : float4{};
        held = sequence;
      }
      float score = 0;
      for (int h = 0; h < p.heads; h++) {
        const float* query = p.queries + ((tile.first + i) * p.heads + h) * p.size + lane % 4 * 4;
        float4 sums = {};
#pragma unroll
        for (int c = 0; c < QUADS; c++)
          if (c * STRIDE < p.size) sums = sums + key[c] * *reinterpret_cast<const float4*>(query + c * STRIDE);
        score += strict_max(wave_sum<4>(sums.x + sums.y + (sums.z + sums.w)), 0);
      }
      if (lane % 4 == 0 && group < groups) p.score(tile.first + i, group) = order_key(score);
    }
  }
}

#ifndef AMD_WAVE

// Four lanes take a head.
KERNEL(round_queries, IndexParams, BLOCK_THREADS) {
  release_next();
  await_inputs();
  const int rows = p.paging.tokens.get() * p.heads;
  for (u32 eight : wave_range(ceil_div(rows, 8))) {
    const int row = 8 * eight + lane_index() / 4;
    const Halves head(p.queries + row * p.size, row < rows ? p.size : 0);
    if (row >= rows) continue;
    p.powers[row] = head.power;
#pragma unroll
    for (int i = 0; i < Halves::LOADS; i++) p.halves[(row * Halves::LOADS + i) * 4 + lane_index() % 4] = head.eights[i];
  }
}

// Like score_groups on the tensor cores, for a prompt. A wave keeps 16 keys of one sequence as A, and B is a head of eight tokens.
KERNEL(score_tiles, IndexParams, WAVES * WAVE, 3) {
  release_next();
  const int lane = lane_index(), g = lane / 4, t = lane % 4;
  const ScoredTile tile(p);
  await_inputs();
  for (int first = 16 * (blockIdx.x * WAVES + wave_index()); first < tile.most_groups; first += 16 * gridDim.x * WAVES)
    for (u32 left = wave_ballot(tile.groups > first); left;) {
      const int sequence = shuffle(tile.sequence, __ffsll(left) - 1);
      const u32 own = left & wave_ballot(tile.sequence == sequence);
      const int groups = own >> lane & 1 ? tile.groups : 0, last = wave_max(float(groups)) - 1;
      const Halves upper(p.key(sequence, min(first + g, last)), p.size), lower(p.key(sequence, min(first + g + 8, last)), p.size);
      left &= ~own;
#pragma unroll 1
      for (int eight = 0; eight < WAVE; eight += 8) {
        if ((own >> eight & 0xff) == 0) continue;
        float scores[4] = {};
        for (int h = 0; h < p.heads; h++) {
          const auto row = [&](int i) { return (tile.first + min(eight + i, tile.tokens - 1)) * p.heads + h; };
          const float powers[2] = {p.powers[row(2 * t)], p.powers[row(2 * t + 1)]};
          float c[2][4] = {};
#pragma unroll
          for (int i = 0; i < Halves::LOADS; i++)
            if (32 * i < p.size) multiply_eights(c, upper.eights[i], lower.eights[i], p.halves[(row(g) * Halves::LOADS + i) * 4 + t]);
#pragma unroll
          for (int i = 0; i < 4; i++) scores[i] += strict_max((c[0][i] + c[1][i]) * powers[i % 2] * (i < 2 ? upper.power : lower.power), 0);
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
          if (const int token = eight + 2 * t + i % 2, group = first + g + i / 2 * 8; group < shuffle(groups, token)) p.score(tile.first + token, group) = order_key(scores[i]);
      }
    }
}

#endif

// A block takes a token. Once the k'th best score is known, a thread lists a run of the groups.
KERNEL(choose_groups, IndexParams, MAX_THREADS) {
  __shared__ u32 bins[2 * MAX_THREADS];
  release_next();
  const int token = p.first_token + blockIdx.x;
  if (token >= p.paging.tokens.get()) return await_inputs();
  const int whole = p.reaches[token].whole();
  i32* list = p.lists + token * p.k;
  await_inputs();
  if (whole <= p.k) {
    for (int i = threadIdx.x; i < p.k; i += MAX_THREADS) list[i] = i < whole ? i : -1;
    return;
  }
  const u32* scores = &p.score(token, 0);
  const u32 least = find_threshold(order_key(0), ~0u, p.k, bins, [&](u32, auto add) {
#pragma unroll 4
    for (int i = threadIdx.x; i < whole; i += MAX_THREADS) add(scores[i], 1);
  });
  const int run = ceil_div(whole, MAX_THREADS), first = min(int(threadIdx.x) * run, whole), end = min(first + run, whole);
  int above = 0, equal = 0;
  for (int i = first; i < end; i++) above += scores[i] > least, equal += scores[i] == least;
  const Scan<int> better = block_scan(above);
  const int ties = p.k - better.total;
  above = better.before, equal = block_scan(equal).before;
  for (int i = first; i < end; i++) {
    if (scores[i] > least || (scores[i] == least && equal < ties)) list[above + min(equal, ties)] = i;
    above += scores[i] > least, equal += scores[i] == least;
  }
}

struct SparseParams {
  const float* queries;
  const i32* lists;
  const float* gate;  // or null
  const Reach* reaches;
  float* out;
  float* partials;  // [tokens][heads][parts][size + 4]: sums, the greatest score and the total weight
  Cache cache;
  Paging paging;
  i32 heads, group, squad_size, squads;  // group and squads are for one KV head
  i32 k, parts;
  float scale;  // includes log₂ e, so that weights are powers of two

  // Those that a token sees. Only its last group may be unfinished.
  DEVICE int keys(Reach reach) const { return min(reach.whole(), k) * GROUP + reach.end % GROUP; }
  DEVICE float* partial(int row, int part) const { return partials + (row * parts + part) * (cache.size + 4); }

  // What four results are multiplied by.
  DEVICE float4 gate_at(int row, int column) const {
    if (!gate) return {1, 1, 1, 1};
    const float4 x = *reinterpret_cast<const float4*>(gate + row * cache.size + column);
    return {sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)};
  }
};

// A block has one squad of a token, and one part of its groups. The waves of all parts take turns at steps of those.
DEVICE void attend(const SparseParams& p, const Cache& cache, Post (&posts)[WAVES]) {
  constexpr int STEP_KEYS = STEP_GROUPS * GROUP, LISTED_STEPS = WAVE / STEP_GROUPS;
  release_next();
  const int token = blockIdx.x, kv_head = blockIdx.y / p.squads, part = blockIdx.z, lane = lane_index(), wave = wave_index();
  const Reach reach = token < p.paging.tokens.get() ? p.reaches[token] : Reach{0, 0};
  const int keys = p.keys(reach), listed = min(reach.whole(), p.k), stride = p.parts * WAVES, size = cache.size;
  await_inputs();
  if (part * WAVES * STEP_KEYS >= keys) return;
  const int skipped = blockIdx.y % p.squads * p.squad_size, heads = min(p.squad_size, p.group - skipped);
  const int first_row = token * p.heads + kv_head * p.group + skipped;

  // Gives the lanes the slots of the wave's next few steps.
  const auto find_slots = [&](int first) -> u32 {
    const int own = (first + lane / STEP_GROUPS * stride) * STEP_GROUPS + lane % STEP_GROUPS;
    if (own * GROUP >= keys) return 0;
    const u32 position = GROUP * (own < listed ? checked_index(p.lists[token * p.k + own], reach.whole(), p.paging.fault) : reach.whole());
    return p.paging.slot(p.paging.entry(reach.sequence, position), position);
  };
  u32 slots = find_slots(part * WAVES + wave);
  Squad squad(p.queries + first_row * size, heads, size, p.scale);
#pragma unroll 1
  for (int step = part * WAVES + wave, i = 0; step * STEP_KEYS < keys; step += stride, i++) {
    if (i == LISTED_STEPS) slots = find_slots(step), i = 0;
    squad.add(cache, {slots, i * STEP_GROUPS, keys - step * STEP_KEYS}, kv_head);
  }
  squad.post(posts[wave]);
  __syncthreads();
  for (int h = wave; h < heads; h += WAVES) {
    float greatest = NO_SCORE, total = 0, shares[WAVES];
#pragma unroll
    for (int w = 0; w < WAVES; w++) greatest = fmaxf(greatest, posts[w].weights[h].x);
#pragma unroll
    for (int w = 0; w < WAVES; w++) total += posts[w].weights[h].y * (shares[w] = fast_exp2(posts[w].weights[h].x - greatest));
    float4* to = reinterpret_cast<float4*>(p.parts > 1 ? p.partial(first_row + h, part) : p.out + (first_row + h) * size);
    for (int c = lane; c < size / 4; c += WAVE) {
      float4 sum = {};
#pragma unroll
      for (int w = 0; w < WAVES; w++) sum = sum + posts[w].sums[h][c] * shares[w];
      to[c] = p.parts > 1 ? sum : sum * (1 / total) * p.gate_at(first_row + h, 4 * c);
    }
    if (p.parts > 1 && lane == 0) to[size / 4] = make_float4(greatest, total, 0, 0);
  }
}

KERNEL(attend_sparsely, SparseParams, WAVES * WAVE, 2) {
  __shared__ Post posts[WAVES];
  Cache halves = p.cache;  // whose type the compiler knows, so that no branch lies between its loads
  halves.strips = 0;
  if (p.cache.strips) attend(p, p.cache, posts);
  else attend(p, halves, posts);
}

// A wave has eight columns of a head, four in each half, and a half's lanes take turns at the parts.
KERNEL(merge_sparse, SparseParams, BLOCK_THREADS) {
  constexpr int HALF = WAVE / 2, EACH = MAX_PARTS / HALF;
  release_next();
  const int size = p.cache.size, eights = size / 8;
  for (u32 task : wave_range(p.paging.tokens.get() * p.heads * eights)) {
    const int row = task / eights, column = task % eights * 8 + lane_index() / HALF * 4;
    const int parts = min(ceil_div(p.keys(p.reaches[row / p.heads]), WAVES * STEP_GROUPS * GROUP), p.parts);
    await_inputs();
    float4 sums[EACH], sum = {};
    float2 weights[EACH];
    float greatest = NO_SCORE, total = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const int part = i * HALF + lane_index() % HALF;
      sums[i] = part < parts ? *reinterpret_cast<const float4*>(p.partial(row, part) + column) : float4{};
      weights[i] = part < parts ? *reinterpret_cast<const float2*>(p.partial(row, part) + size) : make_float2(NO_SCORE, 0);
    }
    const float4 gate = p.gate_at(row, column);
#pragma unroll
    for (float2 weight : weights) greatest = fmaxf(greatest, weight.x);
    greatest = wave_max<HALF>(greatest);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const float share = fast_exp2(weights[i].x - greatest);
      sum = sum + sums[i] * share, total += weights[i].y * share;
    }
    sum = make_float4(wave_sum<HALF>(sum.x), wave_sum<HALF>(sum.y), wave_sum<HALF>(sum.z), wave_sum<HALF>(sum.w)) * (1 / wave_sum<HALF>(total));
    if (lane_index() % HALF == 0) *reinterpret_cast<float4*>(p.out + row * size + column) = sum * gate;
  }
  await_inputs();
}
