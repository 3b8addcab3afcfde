// Attention in full F32 for heads of any size: without a KV cache, and over one
// whose heads the tensor-core kernels do not take.
#include "ops/block.cuh"
#include "ops/paging.cuh"
#include "ops/visibility.cuh"

constexpr int SIDE = 64;          // the queries of a block, and the keys and the columns in shared memory at a time
constexpr int OWN = 4;            // a thread has OWN queries, and for each OWN keys or OWN columns of a strip
constexpr int TEAM = SIDE / OWN;  // neighbouring threads that have the same queries
constexpr int STRIPS = 2;         // of SIDE columns of the output, for one blockIdx.y

struct KeyRange {
  i32 begin, end;

  DEVICE bool has(i32 key) const { return begin <= key && key < end; }
};

// A row is padded so that lanes which read 16 bytes from successive rows meet in no bank.
using Square = float4[SIDE][TEAM + 1];

DEVICE float dot(float4 a, float4 b, float sum) { return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum)))); }

// Four elements of a row, with zeros past its end.
template <class Row>
DEVICE float4 load_each(Row row, int column, int size) {
  const auto at = [&](int c) { return c < size ? row[c] : 0; };
  return make_float4(at(column), at(column + 1), at(column + 2), at(column + 3));
}

DEVICE float4 load_four(const float* row, int column, int size) {
  if (size % 4 != 0) return load_each(row, column, size);
  return column < size ? *reinterpret_cast<const float4*>(row + column) : float4{};
}

struct CacheRow {
  const Cache& cache;
  Cache::Side side;
  u32 slot;
  i32 head;

  DEVICE float operator[](int column) const { return cache.load(side, slot, head, column); }
};

DEVICE float4 load_four(CacheRow row, int column, int size) { return load_each(row, column, size); }

// A sum whose error does not grow with the number of keys. Terms go into low, and carry() moves what it can into high.
struct LongSum {
  float high, low;

  DEVICE void scale(float factor) { high *= factor, low *= factor; }

  DEVICE void carry() {
    const float sum = high + low;
    low = fabsf(sum) < INF ? low - (sum - high) : 0;
    high = sum;
  }
};

// Attends with `count` queries, at most SIDE, that share their keys. A Source has
//   range(i)                 the keys that query i sees; neither end falls as i rises
//   query(i), out(i)         its rows
//   adjust(score, i, key)    what becomes of a scaled score
//   sink(i)                  the score of a key whose value is zeros, or -INF
//   row(side, key)
template <int Strips, class Source>
DEVICE void attend(const Source& source, int count, int size, float scale) {
  Square &queries = dynamic_shared<Square>()[0], &rows = dynamic_shared<Square>()[1], &weights = dynamic_shared<Square>()[2];
  const int member = threadIdx.x % TEAM, first = threadIdx.x / TEAM * OWN, slice = blockIdx.y * Strips * SIDE;
  const bool busy = wave_index() * (WAVE / TEAM) * OWN < count;
  const KeyRange earliest = source.range(0), latest = source.range(count - 1);

  const auto stage = [&](Square& square, int filled, int column, auto row) {
    float4 loaded[OWN];
#pragma unroll
    for (int i = 0; i < OWN; i++) loaded[i] = first + i < filled ? load_four(row(first + i), column + OWN * member, size) : float4{};
    __syncthreads();
#pragma unroll
    for (int i = 0; i < OWN; i++) square[first + i][member] = loaded[i];
  };
  const auto stage_rows = [&](Cache::Side side, int base, int column) {
    stage(rows, latest.end - base, column, [&](int key) { return source.row(side, base + key); });
    __syncthreads();
  };

  KeyRange ranges[OWN];
  float greatest[OWN];
  LongSum total[OWN] = {}, sums[OWN][Strips][OWN] = {};
#pragma unroll
  for (int q = 0; q < OWN; q++) {
    ranges[q] = first + q < count ? source.range(first + q) : KeyRange{};
    greatest[q] = -INF;
  }

  for (int base = earliest.begin; base < latest.end; base += SIDE) {
    float scores[OWN][OWN] = {};
    for (int column = 0; column < size; column += SIDE) {
      if (base == earliest.begin || size > SIDE) stage(queries, count, column, [&](int i) { return source.query(i); });
      stage_rows(Cache::KEYS, base, column);
#pragma unroll 2
      for (int c = 0; c < (busy ? min(ceil_div(size - column, OWN), TEAM) : 0); c++)
#pragma unroll
        for (int i = 0; i < OWN * OWN; i++) scores[i / OWN][i % OWN] = dot(queries[first + i / OWN][c], rows[i % OWN * TEAM + member][c], scores[i / OWN][i % OWN]);
    }

#pragma unroll
    for (int q = 0; q < OWN; q++) {
      float raised = greatest[q];
#pragma unroll
      for (int k = 0; k < OWN; k++) {
        const int key = base + k * TEAM + member;
        scores[q][k] = ranges[q].has(key) ? source.adjust(scores[q][k] * scale, first + q, key) : -INF;
        raised = fmaxf(raised, scores[q][k]);
      }
      raised = wave_max<TEAM>(raised);
      const float origin = raised == -INF ? 0 : raised, decay = expf(greatest[q] - origin);
      greatest[q] = raised;
      total[q].scale(decay);
#pragma unroll
      for (int k = 0; k < OWN; k++) total[q].low += (&weights[k * TEAM + member][first / OWN].x)[q] = expf(scores[q][k] - origin);
      total[q].carry();
#pragma unroll
      for (int i = 0; i < Strips * OWN; i++) sums[q][i / OWN][i % OWN].scale(decay);
    }

#pragma unroll
    for (int strip = 0; strip < Strips; strip++) {
      stage_rows(Cache::VALUES, base, slice + strip * SIDE);
      const auto mix = [&](auto sees) {
#pragma unroll 4
        for (int key = 0; key < (busy ? min(latest.end - base, SIDE) : 0); key++) {
          const float4 w = weights[key][first / OWN], v = rows[key][member];
          const float weight[OWN] = {w.x, w.y, w.z, w.w}, value[OWN] = {v.x, v.y, v.z, v.w};
#pragma unroll
          for (int i = 0; i < OWN * OWN; i++)
            if (sees(i / OWN, base + key)) sums[i / OWN][strip][i % OWN].low += weight[i / OWN] * value[i % OWN];
        }
      };
      // A hidden value has no effect, even if it is not finite.
      if (latest.begin <= base && min(base + SIDE, latest.end) <= earliest.end) mix([](int, int) { return true; });
      else mix([&](int q, int key) { return ranges[q].has(key); });
#pragma unroll
      for (int i = 0; i < OWN * OWN; i++) sums[i / OWN][strip][i % OWN].carry();
    }
  }

#pragma unroll
  for (int q = 0; q < OWN; q++) {
    const float sink = source.sink(min(first + q, count - 1));
    const float whole = wave_sum<TEAM>(total[q].high) + (sink == -INF ? 0 : expf(sink - greatest[q]));
#pragma unroll
    for (int i = 0; i < Strips * OWN; i++)
      if (const int column = slice + i / OWN * SIDE + OWN * member + i % OWN; first + q < count && column < size)
        source.out(first + q)[column] = whole == 0 ? 0 : sums[q][i / OWN][i % OWN].high / whole;
  }
}

struct PlainParams {
  const float* queries;
  const float* keys;
  const float* values;
  float* out;
  Visibility visibility;
  i32 heads, kv_heads, size;
  float scale;
};

// Consecutive tokens of one head.
struct PlainSource {
  const PlainParams& p;
  i32 tokens, keys, batch, head, first;
  const Visibility& v = p.visibility;
  const i32 kv_head = head / (p.heads / p.kv_heads);

  DEVICE KeyRange range(int i) const {
    const i32 token = first + i;
    KeyRange range = {0, keys};
    // Bisects for the ends around the token. Ends that are out of order cannot widen the range.
    for (i32 low = 0, high = v.ends ? v.sequences.get() : 0; low < high;) {
      const i32 middle = low + (high - low) / 2, end = v.ends[middle];
      if (end <= token) range.begin = max(range.begin, end), low = middle + 1;
      else range.end = min(range.end, end), high = middle;
    }
    if (v.causal) range.end = token + 1;
    if (v.radius) range = {max(range.begin, token - v.radius), min(range.end, token + v.radius + 1)};
    return range;
  }

  DEVICE u32 offset(int i) const { return ((batch * tokens + first + i) * p.heads + head) * p.size; }
  DEVICE const float* query(int i) const { return p.queries + offset(i); }
  DEVICE float* out(int i) const { return p.out + offset(i); }
  DEVICE float sink(int) const { return -INF; }

  DEVICE float adjust(float score, int i, int key) const {
    return v.mask ? score + v.mask_row(batch, head, first + i)[key * v.mask_strides[3]] : score;
  }

  DEVICE const float* row(Cache::Side side, int key) const {
    return (side == Cache::KEYS ? p.keys : p.values) + ((batch * keys + key) * p.kv_heads + kv_head) * p.size;
  }
};

template <int Strips>
DEVICE void attend_tiles(const PlainParams& p) {
  begin_kernel();
  p.visibility.check_ends();
  const i32 tokens = p.visibility.tokens.get(), keys = p.visibility.keys.get(), tiles = ceil_div(tokens, SIDE);
  for (u32 t = blockIdx.x; t < p.visibility.batches.get() * p.heads * tiles; t += gridDim.x) {
    const PlainSource source = {p, tokens, keys, i32(t / tiles / p.heads), i32(t / tiles % p.heads), i32(tiles - 1 - t % tiles) * SIDE};
    attend<Strips>(source, min(tokens - source.first, SIDE), p.size, p.scale);
  }
}

KERNEL(attend_f32_64, PlainParams, BLOCK_THREADS, 2) { attend_tiles<1>(p); }
KERNEL(attend_f32, PlainParams, BLOCK_THREADS) { attend_tiles<STRIPS>(p); }

struct PagedParams {
  const float* queries;
  const float* sinks;  // or null
  float* out;
  Cache cache;
  Paging paging;
  i32 heads, window;
  float scale, softcap;
  const i32* ahead;  // or null
};

// Query heads of one token that share a KV head.
struct PagedSource {
  const PagedParams& p;
  i32 sequence, position, ahead, kv_head;
  u32 first_row;

  DEVICE KeyRange range(int) const { return {max(position + 1 - p.window, 0), position + ahead + 1}; }
  DEVICE const float* query(int i) const { return p.queries + (first_row + i) * p.cache.size; }
  DEVICE float* out(int i) const { return p.out + (first_row + i) * p.cache.size; }
  DEVICE float sink(int i) const { return p.sinks ? p.sinks[(first_row + i) % p.heads] : -INF; }
  DEVICE float adjust(float score, int, int) const { return p.softcap != 0 ? p.softcap * tanhf(score / p.softcap) : score; }

  DEVICE CacheRow row(Cache::Side side, int key) const { return {p.cache, side, p.paging.slot(p.paging.entry(sequence, key), key), kv_head}; }
};

KERNEL(attend_paged, PagedParams, BLOCK_THREADS) {
  begin_kernel();
  const i32 group = p.heads / p.cache.heads, tiles = ceil_div(group, SIDE);
  for (u32 t = blockIdx.x; t < p.paging.tokens.get() * p.cache.heads * tiles; t += gridDim.x) {
    const i32 token = t / tiles / p.cache.heads, kv_head = t / tiles % p.cache.heads, first = t % tiles * SIDE;
    const PagedSource source = {p, p.paging.sequences[token], p.paging.positions[token], seen_ahead(p.ahead, token),
                                kv_head, u32(token * p.heads + kv_head * group + first)};
    if (p.paging.in_table(source.sequence, source.position, source.ahead)) attend<STRIPS>(source, min(group - first, SIDE), p.cache.size, p.scale);
    else p.paging.fault.raise();
  }
}
