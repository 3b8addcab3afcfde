// The way of heads into the cache: their norms, their rotation and the write.
#include "ops/fours.cuh"
#include "ops/groups.cuh"
#include "ops/indexing.cuh"
#include "ops/paging.cuh"

struct SlotParams {
  Paging paging;
  i32* slots;
};

KERNEL(find_slots, SlotParams, BLOCK_THREADS) {
  await_inputs();
  for (u32 token : grid_range(p.paging.tokens.get())) {
    const i32 sequence = p.paging.sequences[token], position = p.paging.positions[token];
    const i32 page = p.paging.in_table(sequence, position) ? p.paging.entry(sequence, position) : -1;
    const bool valid = u32(page) < u32(p.paging.page_count);
    if (!valid) p.paging.fault.raise();
    p.slots[token] = valid ? page * PAGE_TOKENS + position % PAGE_TOKENS : Cache::NO_SLOT;
  }
}

struct TurnParams {
  const i32* positions;
  const float* frequencies;
  float2* turns;  // [tokens][pairs]
  Count tokens;
  Divisor pairs;
  float scale;
};

// Whole revolutions are removed in double precision: an F32 angle at position
// 100,000 would be off by a hundredth of a radian.
KERNEL(find_turns, TurnParams, BLOCK_THREADS) {
  await_inputs();
  constexpr double REVOLUTION = 6.283185307179586;
  for (u32 i : grid_range(p.tokens.get() * p.pairs.value)) {
    u32 token = i;
    const double frequency = p.frequencies[p.pairs.peel(token)], angle = p.positions[token] * frequency;
    float sine, cosine;
    sincosf(float(angle - rint(angle * (1 / REVOLUTION)) * REVOLUTION), &sine, &cosine);
    p.turns[i] = make_float2(cosine * p.scale, sine * p.scale);
  }
}

// Heads [tokens][count][size], with the scale of an optional RMSNorm.
struct Heads {
  const float* x;
  const float* norm;
  u32 count;
  float epsilon;
};

struct PlaceParams {
  Heads queries, keys, values;
  float* out;           // for the queries, which may be in it already
  const float2* turns;  // for queries and keys
  const i32* slots;     // for keys and values
  Cache cache;
  float* index;             // or null; it takes the keys in place of the cache,
  const float2* key_turns;  // and these turn them
  Count tokens;
  Divisor all_heads;
  u32 size, pairs;
  i32 halves;
};

// One head of a token, which some lanes of a wave take.
struct Head {
  const PlaceParams& p;
  u32 token, index;  // among the token's queries, keys or values
  bool cached, indexed;
  Cache::Side side;
  const float *x, *norm;
  float epsilon;
  u32 pairs;  // that are rotated
  i32 slot;

  DEVICE Head(const PlaceParams& p, u32 task) : p(p), token(task), index(p.all_heads.peel(token)), cached(index >= p.queries.count) {
    if (cached) index -= p.queries.count;
    const bool value = cached && index >= p.keys.count;
    if (value) index -= p.keys.count;
    const Heads& heads = value ? p.values : cached ? p.keys : p.queries;
    side = value ? Cache::VALUES : Cache::KEYS;
    x = heads.x + (token * heads.count + index) * p.size, norm = heads.norm, epsilon = heads.epsilon;
    pairs = value ? 0 : p.pairs;
    slot = cached ? p.slots[token] : Cache::NO_SLOT;
    indexed = cached && p.index, cached = cached && !indexed;
  }

  // An index keeps only the key of the token that ends a group.
  DEVICE bool wanted() const { return !indexed || (slot != Cache::NO_SLOT && slot % GROUP == GROUP - 1); }

  DEVICE float* out() const { return indexed ? p.index + i64(slot / GROUP) * p.size : p.out + (token * p.queries.count + index) * p.size; }
  DEVICE const float2* turns() const { return (indexed ? p.key_turns : p.turns) + token * pairs; }

  // What the norm multiplies by, given the lane's sum of squares.
  template <int Lanes = WAVE>
  DEVICE float norm_factor(float squares) const { return rsqrtf(wave_sum<Lanes>(squares) / p.size + epsilon); }

  // A lane has four neighbours, which are zeros past the head's end.
  DEVICE void quantize(u32 column, float4 y) const {
    p.cache.quantize<4>(side, column < p.cache.strips * Strip::COLUMNS ? slot : Cache::NO_SLOT, index, column, {y.x, y.y, y.z, y.w});
  }
};

// Heads that share a wave must take the same branches, so their counts are multiples of WAVE / Lanes.
template <int Lanes = WAVE, class Place>
DEVICE void each_head(const PlaceParams& p, Place place) {
  release_next();
  const u32 heads = blockDim.x / Lanes, count = p.tokens.get() * p.all_heads.value;
  for (u32 i = blockIdx.x * heads + threadIdx.x / Lanes; i < count; i += gridDim.x * heads)
    if (const Head head(p, i); head.wanted()) place(head);
  await_inputs();
}

// The columns that a wave takes at a time, four to a lane.
constexpr int WAVE_COLUMNS = 128;

// What the norm's weights and the rotation make of four neighbours: each becomes a sum
// of itself and of its pair's other element.
struct Mix {
  float4 own = {1, 1, 1, 1}, other = {};
  u32 column, other_column;

  DEVICE Mix() {}

  DEVICE Mix(const Head& h, u32 column) : column(column), other_column(column) {
    const auto two_turns = [&](u32 pair) { return *reinterpret_cast<const float4*>(h.turns() + pair); };
    if (column < 2 * h.pairs && h.p.halves) {
      const bool second = column >= h.pairs;
      other_column = second ? column - h.pairs : column + h.pairs;
      const float4 a = two_turns(min(column, other_column)), b = two_turns(min(column, other_column) + 2);
      own = make_float4(a.x, a.z, b.x, b.z), other = make_float4(a.y, a.w, b.y, b.w) * (second ? 1.0f : -1.0f);
    } else if (column < 2 * h.pairs) {
      const float4 a = two_turns(column / 2);
      own = make_float4(a.x, a.x, a.z, a.z), other = make_float4(-a.y, a.y, -a.w, a.w);
    }
    if (h.norm) {
      const float4 weights = load_own(h, h.norm);
      own = own * weights, other = other * load_others(h, h.norm, weights);
    }
  }

  DEVICE float4 load_own(const Head& h, const float* row) const { return column < h.p.size ? *reinterpret_cast<const float4*>(row + column) : float4{}; }

  DEVICE float4 load_others(const Head& h, const float* row, float4 own) const {
    if (column >= 2 * h.pairs) return {};
    return h.p.halves ? *reinterpret_cast<const float4*>(row + other_column) : make_float4(own.y, own.x, own.w, own.z);
  }
};

// For the heads of real models, whose size and pairs are multiples of 4 and whose norms have
// weights. A few tokens take as long as their trips to memory, so after await_inputs there is one.
template <int Parts, int Lanes = WAVE>
DEVICE void place_in_registers(const Head& h) {
  Mix mixes[Parts];
  float4 own[Parts], others[Parts];
#pragma unroll
  for (int i = 0; i < Parts; i++) mixes[i] = Mix(h, i * WAVE_COLUMNS + 4 * (lane_index() % Lanes));
  await_inputs();
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Parts; i++) own[i] = mixes[i].load_own(h, h.x), others[i] = mixes[i].load_others(h, h.x, own[i]);
#pragma unroll
  for (float4 four : own) squares += sum_of_squares(four);
  const float factor = h.norm ? h.norm_factor<Lanes>(squares) : 1;
  sync_wave();  // queries may be overwritten
#pragma unroll
  for (int i = 0; i < Parts; i++) {
    const u32 column = mixes[i].column;
    const float4 y = own[i] * factor * mixes[i].own + others[i] * factor * mixes[i].other;
    if (h.cached && h.p.cache.strips) h.quantize(column, y);
    else if (column >= h.p.size) continue;
    else if (h.cached) h.p.cache.store(h.side, h.slot, h.index, column, y);
    else *reinterpret_cast<float4*>(h.out() + column) = y;
  }
}

KERNEL(place_heads_64, PlaceParams, BLOCK_THREADS) { each_head<WAVE / 2>(p, [](const Head& h) { place_in_registers<1, WAVE / 2>(h); }); }
KERNEL(place_heads_128, PlaceParams, BLOCK_THREADS) { each_head(p, [](const Head& h) { place_in_registers<1>(h); }); }
KERNEL(place_heads_256, PlaceParams, BLOCK_THREADS) { each_head(p, [](const Head& h) { place_in_registers<2>(h); }); }
KERNEL(place_heads_512, PlaceParams, BLOCK_THREADS) { each_head(p, [](const Head& h) { place_in_registers<4>(h); }); }

// For any head.
DEVICE void place_by_element(const Head& h) {
  const PlaceParams& p = h.p;
  await_inputs();
  float squares = 0;
  for (u32 i = lane_index(); h.norm && i < p.size; i += WAVE) squares += h.x[i] * h.x[i];
  const float factor = h.norm_factor(squares);
  const auto normalized = [&](u32 i) { return h.norm ? h.x[i] * factor * h.norm[i] : h.x[i]; };
  const u32 apart = p.halves ? h.pairs : 1;
  const auto first_of = [&](u32 pair) { return p.halves ? pair : 2 * pair; };
  const auto turned = [&](u32 pair) { return rotate(make_float2(normalized(first_of(pair)), normalized(first_of(pair) + apart)), h.turns()[pair]); };

  if (h.cached && p.cache.strips) {
    const auto element = [&](u32 i) {
      if (i >= 2 * h.pairs) return i < p.size ? normalized(i) : 0;
      const u32 pair = p.halves ? i % h.pairs : i / 2;
      return i == first_of(pair) ? turned(pair).x : turned(pair).y;
    };
    for (u32 first = 0, i = 4 * lane_index(); first < p.size; first += WAVE_COLUMNS, i += WAVE_COLUMNS)
      h.quantize(i, make_float4(element(i), element(i + 1), element(i + 2), element(i + 3)));
    return;
  }

  // A lane reads both elements of a pair before it writes either, since queries may be overwritten.
  const auto store = [&](u32 column, float y) {
    if (h.cached) p.cache.store(h.side, h.slot, h.index, column, y);
    else h.out()[column] = y;
  };
  for (u32 pair = lane_index(); pair < h.pairs; pair += WAVE) {
    const float2 y = turned(pair);
    store(first_of(pair), y.x);
    store(first_of(pair) + apart, y.y);
  }
  for (u32 i = 2 * h.pairs + lane_index(); i < p.size; i += WAVE) store(i, normalized(i));
}

KERNEL(place_heads, PlaceParams, BLOCK_THREADS) { each_head(p, [](const Head& h) { place_by_element(h); }); }
