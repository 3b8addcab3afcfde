// The way of heads into the cache: their norms, their rotation and the write.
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
  Count tokens;
  Divisor all_heads;
  u32 size, pairs;
  i32 halves;
};

// One head on one wave, after its norm.
struct Head {
  const float *x, *norm;
  float factor = 1;

  DEVICE Head(const Heads& heads, u32 token, u32 head, u32 size) : x(heads.x + (token * heads.count + head) * size), norm(heads.norm) {
    if (!norm) return;
    float squares = 0;
    for (u32 i = lane_index(); i < size; i += WAVE) squares += x[i] * x[i];
    factor = rsqrtf(wave_sum(squares) / size + heads.epsilon);
  }

  DEVICE float operator[](u32 i) const { return norm ? x[i] * factor * norm[i] : x[i]; }
};

// Rotates a head, and hands each element to store(column, x).
template <class Store>
DEVICE void transform(const PlaceParams& p, const Head& x, u32 token, u32 pairs, Store store) {
  for (u32 pair = lane_index(); pair < pairs; pair += WAVE) {
    const u32 first = p.halves ? pair : 2 * pair, second = first + (p.halves ? pairs : 1);
    const float2 turned = rotate(make_float2(x[first], x[second]), p.turns[token * pairs + pair]);
    store(first, turned.x);
    store(second, turned.y);
  }
  for (u32 i = 2 * pairs + lane_index(); i < p.size; i += WAVE) store(i, x[i]);
}

// One element of a rotated head, or zero past its end.
DEVICE float rotated(const PlaceParams& p, const Head& x, u32 token, u32 pairs, u32 column) {
  if (column >= 2 * pairs) return column < p.size ? x[column] : 0;
  const bool second = p.halves ? column >= pairs : column % 2;
  const u32 apart = p.halves ? pairs : 1, first = column - second * apart;
  const float2 turned = rotate(make_float2(x[first], x[first + apart]), p.turns[token * pairs + (p.halves ? first : first / 2)]);
  return second ? turned.y : turned.x;
}

// Rotates a head into a Q8_0 cache, where a block's elements must be on neighbouring lanes.
DEVICE void quantize(const PlaceParams& p, const Head& x, u32 token, u32 pairs, Cache::Side side, i32 slot, u32 head) {
  constexpr int OWN = 4;
  const u32 columns = p.cache.strips * Strip::COLUMNS;
  for (u32 first = 0; first < columns; first += OWN * WAVE) {
    const u32 column = first + OWN * lane_index();
    float own[OWN];
#pragma unroll
    for (int i = 0; i < OWN; i++) own[i] = rotated(p, x, token, pairs, column + i);
    p.cache.quantize(side, column < columns ? slot : Cache::NO_SLOT, head, column, own);
  }
}

KERNEL(place_heads, PlaceParams, BLOCK_THREADS) {
  begin_kernel();
  constexpr int WAVES = BLOCK_THREADS / WAVE;
  const u32 count = p.tokens.get() * p.all_heads.value;
  for (u32 i = blockIdx.x * WAVES + wave_index(); i < count; i += gridDim.x * WAVES) {
    u32 token = i, head = p.all_heads.peel(token);
    if (head < p.queries.count) {
      float* out = p.out + (token * p.queries.count + head) * p.size;
      transform(p, Head(p.queries, token, head, p.size), token, p.pairs, [&](u32 column, float x) { out[column] = x; });
      continue;
    }
    head -= p.queries.count;
    const bool key = head < p.keys.count;
    if (!key) head -= p.keys.count;
    const i32 slot = p.slots[token];
    const Cache::Side side = key ? Cache::KEYS : Cache::VALUES;
    const Head x(key ? p.keys : p.values, token, head, p.size);
    const u32 pairs = key ? p.pairs : 0;
    if (p.cache.strips) quantize(p, x, token, pairs, side, slot, head);
    else transform(p, x, token, pairs, [&](u32 column, float y) { p.cache.store(side, slot, head, column, y); });
  }
}
