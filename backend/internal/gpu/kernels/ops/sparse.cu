// Sparse attention, and the index that chooses its groups. An index is stored as its shape says.
//
// Tokens see different keys, so a key serves only the heads of one token. Reading it then takes
// about as long as its arithmetic does in F32, and these kernels keep off the tensor cores.
#include "ops/fours.cuh"
#include "ops/groups.cuh"
#include "ops/indexing.cuh"
#include "ops/order.cuh"
#include "ops/paging.cuh"

constexpr int MAX_SIZE = 256, WAVES = 4, SQUAD = 8, MAX_PARTS = 80;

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
  const Reach* reaches;
  u32* scores;  // [tokens from first_token on][the table's groups], as order_key gives them
  i32* lists;
  Paging paging;
  i32 heads, size, k;
  i32 first_token, end_token, tile_tokens;
};

// A wave takes a page for a tile of tokens. Four lanes keep a key in registers, for as long as
// the tokens are of one sequence, and the queries come through the first-level cache.
KERNEL(score_groups, IndexParams, WAVES * WAVE, 4) {
  constexpr int STRIDE = 16, QUADS = MAX_SIZE / STRIDE;
  release_next();
  const int lane = lane_index(), first = p.first_token + blockIdx.y * p.tile_tokens;
  const int tokens = min(min(int(p.paging.tokens.get()), p.end_token) - first, p.tile_tokens);
  const Reach own = lane < tokens ? p.reaches[first + lane] : Reach{0, 0};
  const int own_groups = own.whole() > p.k ? own.whole() : 0, most = wave_max(float(own_groups));
  await_inputs();
  for (int page = blockIdx.x * WAVES + wave_index(); page * PAGE_GROUPS < most; page += gridDim.x * WAVES) {
    const int group = page * PAGE_GROUPS + lane / 4;
    float4 key[QUADS];
    for (int i = 0, held = -1; i < tokens; i++) {
      const int sequence = shuffle(own.sequence, i), groups = shuffle(own_groups, i);
      if (page * PAGE_GROUPS >= groups) continue;
      if (sequence != held) {
        const float* from = p.index + i64(p.paging.slot(p.paging.entry(sequence, group * GROUP), group * GROUP) / GROUP) * p.size + lane % 4 * 4;
#pragma unroll
        for (int c = 0; c < QUADS; c++) key[c] = c * STRIDE < p.size ? *reinterpret_cast<const float4*>(from + c * STRIDE) : float4{};
        held = sequence;
      }
      float score = 0;
      for (int h = 0; h < p.heads; h++) {
        const float* query = p.queries + ((first + i) * p.heads + h) * p.size + lane % 4 * 4;
        float4 sums = {};
#pragma unroll
        for (int c = 0; c < QUADS; c++)
          if (c * STRIDE < p.size) sums = sums + key[c] * *reinterpret_cast<const float4*>(query + c * STRIDE);
        score += strict_max(wave_sum<4>(sums.x + sums.y + (sums.z + sums.w)), 0);
      }
      if (lane % 4 == 0 && group < groups) p.scores[(first + i - p.first_token) * p.paging.table_width * PAGE_GROUPS + group] = order_key(score);
    }
  }
}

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
  const u32* scores = p.scores + blockIdx.x * p.paging.table_width * PAGE_GROUPS;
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

  // The groups that a token sees, of which the last may be unfinished.
  DEVICE int entries(Reach reach) const { return min(reach.whole(), k) + (reach.end % GROUP > 0); }
  DEVICE float* partial(int row, int part) const { return partials + (row * parts + part) * (cache.size + 4); }

  // What four results are multiplied by.
  DEVICE float4 gate_at(int row, int column) const {
    if (!gate) return {1, 1, 1, 1};
    const float4 x = *reinterpret_cast<const float4*>(gate + row * cache.size + column);
    return {sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w)};
  }
};

// It is finite, so that hidden keys at -Inf weigh zero rather than NaN.
constexpr float NO_SCORE = -3e38f;

DEVICE void widen(float (&x)[8], uint4 halves) {
  const float4 low = unpack_four(halves.x, halves.y), high = unpack_four(halves.z, halves.w);
  x[0] = low.x, x[1] = low.y, x[2] = low.z, x[3] = low.w, x[4] = high.x, x[5] = high.y, x[6] = high.z, x[7] = high.w;
}

// Gives lane i the wave's sum of x[i], in as many shuffles as one lane has terms.
template <int Half = WAVE / 2>
DEVICE float sum_across(float (&x)[WAVE]) {
  const bool upper = lane_index() & Half;
#pragma unroll
  for (int i = 0; i < Half; i++) x[i] = (upper ? x[i + Half] : x[i]) + shuffle_xor(upper ? x[i] : x[i + Half], Half);
  if constexpr (Half > 1) return sum_across<Half / 2>(x);
  else return x[0];
}

// A wave's softmax for a squad of heads. A lane has eight columns of each head's query and sums,
// and the weights of key lane % 4 for head lane / 4.
struct Squad {
  float queries[SQUAD][8] = {}, sums[SQUAD][8] = {};
  float greatest = NO_SCORE, total = 0;

  DEVICE void add(const Cache& cache, u32 slot, int count, int kv_head) {
    const int column = 8 * lane_index();
    uint4 keys[GROUP], values[GROUP];
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      const bool present = i < count && column < cache.size;
      keys[i] = present ? cache.load_eight(Cache::KEYS, slot + i, kv_head, column) : uint4{};
      values[i] = present ? cache.load_eight(Cache::VALUES, slot + i, kv_head, column) : uint4{};
    }
    float products[WAVE] = {}, x[8];
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      widen(x, keys[i]);
#pragma unroll
      for (int j = 0; j < SQUAD * 8; j++) products[j / 8 * GROUP + i] += queries[j / 8][j % 8] * x[j % 8];
    }
    const float product = sum_across(products), score = lane_index() % GROUP < count ? product : -INF, earlier = greatest;
    greatest = fmaxf(greatest, wave_max<GROUP>(score));
    const float fade = fast_exp2(earlier - greatest), weight = fast_exp2(score - greatest);
    total = total * fade + weight;
    if (wave_ballot(greatest != earlier))
#pragma unroll
      for (int h = 0; h < SQUAD; h++) {
        const float own = shuffle(fade, h * GROUP);
#pragma unroll
        for (float& sum : sums[h]) sum *= own;
      }
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      widen(x, values[i]);
#pragma unroll
      for (int h = 0; h < SQUAD; h++) {
        const float own = shuffle(weight, h * GROUP + i);
#pragma unroll
        for (int c = 0; c < 8; c++) sums[h][c] += own * x[c];
      }
    }
  }
};

// A block has one squad of a token, and one part of its groups. The waves of all parts take turns at those.
KERNEL(attend_sparsely, SparseParams, WAVES * WAVE, 2) {
  __shared__ float4 sums[WAVES][SQUAD][MAX_SIZE / 4];
  __shared__ float2 weights[WAVES][SQUAD];
  release_next();
  const int token = blockIdx.x, kv_head = blockIdx.y / p.squads, part = blockIdx.z, lane = lane_index(), wave = wave_index();
  const Reach reach = token < p.paging.tokens.get() ? p.reaches[token] : Reach{0, 0};
  const int entries = p.entries(reach), listed = min(reach.whole(), p.k), stride = p.parts * WAVES, size = p.cache.size;
  await_inputs();
  if (part * WAVES >= entries) return;
  const int skipped = blockIdx.y % p.squads * p.squad_size, heads = min(p.squad_size, p.group - skipped);
  const int first_row = token * p.heads + kv_head * p.group + skipped;

  Squad squad;
#pragma unroll
  for (int i = 0; i < 2 * SQUAD; i++) {
    const float4 q = (i / 2 < heads ? load_four(p.queries + (first_row + i / 2) * size, 8 * lane + i % 2 * 4, size & ~3) : float4{}) * p.scale;
    float* to = squad.queries[i / 2] + i % 2 * 4;
    to[0] = q.x, to[1] = q.y, to[2] = q.z, to[3] = q.w;
  }
  for (int first = part * WAVES + wave; first < entries; first += WAVE * stride) {
    u32 slot = 0;
    if (const int own = first + lane * stride; own < entries) {
      const u32 position = GROUP * (own < listed ? checked_index(p.lists[token * p.k + own], reach.whole(), p.paging.fault) : reach.whole());
      slot = p.paging.slot(p.paging.entry(reach.sequence, position), position);
    }
#pragma unroll 1
    for (int i = 0, entry = first; i < WAVE && entry < entries; i++, entry += stride)
      squad.add(p.cache, shuffle(slot, i), entry < listed ? GROUP : reach.end % GROUP, kv_head);
  }

  const float total = wave_sum<GROUP>(squad.total);
  if (lane % GROUP == 0) weights[wave][lane / GROUP] = make_float2(squad.greatest, total);
#pragma unroll
  for (int i = 0; i < 2 * SQUAD; i++) {
    const float* from = squad.sums[i / 2] + i % 2 * 4;
    sums[wave][i / 2][2 * lane + i % 2] = make_float4(from[0], from[1], from[2], from[3]);
  }
  __syncthreads();
  for (int h = wave; h < heads; h += WAVES) {
    float greatest = NO_SCORE, total = 0, shares[WAVES];
#pragma unroll
    for (int w = 0; w < WAVES; w++) greatest = fmaxf(greatest, weights[w][h].x);
#pragma unroll
    for (int w = 0; w < WAVES; w++) total += weights[w][h].y * (shares[w] = fast_exp2(weights[w][h].x - greatest));
    float4* to = reinterpret_cast<float4*>(p.parts > 1 ? p.partial(first_row + h, part) : p.out + (first_row + h) * size);
    for (int c = lane; c < size / 4; c += WAVE) {
      float4 sum = {};
#pragma unroll
      for (int w = 0; w < WAVES; w++) sum = sum + sums[w][h][c] * shares[w];
      to[c] = p.parts > 1 ? sum : sum * (1 / total) * p.gate_at(first_row + h, 4 * c);
    }
    if (p.parts > 1 && lane == 0) to[size / 4] = make_float4(greatest, total, 0, 0);
  }
}

// A wave has eight columns of a head, four in each half, and a half's lanes take turns at the parts.
KERNEL(merge_sparse, SparseParams, BLOCK_THREADS) {
  constexpr int HALF = WAVE / 2, EACH = MAX_PARTS / HALF;
  release_next();
  const int size = p.cache.size, eights = size / 8;
  for (u32 task : wave_range(p.paging.tokens.get() * p.heads * eights)) {
    const int row = task / eights, column = task % eights * 8 + lane_index() / HALF * 4;
    const int parts = min(ceil_div(p.entries(p.reaches[row / p.heads]), WAVES), p.parts);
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
