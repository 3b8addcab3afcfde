// Attention in full F32 for heads of any size: without a cache, and over a cache
// whose heads the tensor-core kernels do not take.
#include "ops/block.cuh"
#include "ops/indexing.cuh"
#include "ops/paging.cuh"

constexpr int WAVES = BLOCK_THREADS / WAVE;
constexpr int OWN = 4;                 // queries of a wave
constexpr int QUERIES = WAVES * OWN;   // of a block
constexpr int COLUMNS = 64;            // of a head, in shared memory at a time
constexpr int SLICE = 2 * COLUMNS;     // of the output, for one blockIdx.y

struct KeyRange {
  i32 begin, end;

  DEVICE bool has(i32 key) const { return begin <= key && key < end; }
};

// Attends with `count` queries, at most QUERIES, that share their keys. A Source has
//   range(i)                 the keys that query i sees; neither end falls as i rises
//   query(i), out(i)         its rows
//   adjust(score, i, key)    what becomes of a scaled score
//   sink(i)                  the score of a key whose value is zeros, or -INF
//   element(side, key, column)
//
// Keys pass through shared memory WAVE at a time. For the scores a lane has one key,
// and for the output it has every WAVE-th column.
template <class Source>
DEVICE void attend(const Source& source, int count, int size, float scale) {
  constexpr int PITCH = COLUMNS + 4;  // lanes that read 16 bytes from successive rows meet in no bank
  __shared__ __align__(16) float queries[QUERIES][PITCH], rows[WAVE][PITCH], weights[QUERIES][WAVE];
  const int lane = lane_index(), first = wave_index() * OWN, slice = blockIdx.y * SLICE;
  const KeyRange all = {source.range(0).begin, source.range(count - 1).end};

  const auto stage = [&](auto& tile, int height, int filled, int column, auto element) {
    for (int e = threadIdx.x; e < height * COLUMNS; e += BLOCK_THREADS) {
      const int y = e / COLUMNS, x = e % COLUMNS;
      tile[y][x] = y < filled && column + x < size ? element(y, column + x) : 0;
    }
  };
  const auto stage_rows = [&](Cache::Side side, int base, int column) {
    stage(rows, WAVE, all.end - base, column, [&](int key, int c) { return source.element(side, base + key, c); });
  };

  KeyRange ranges[OWN];
  float greatest[OWN], total[OWN] = {}, sums[OWN][SLICE / WAVE] = {};
#pragma unroll
  for (int q = 0; q < OWN; q++) {
    ranges[q] = first + q < count ? source.range(first + q) : KeyRange{};
    greatest[q] = -INF;
  }

  for (int base = all.begin; base < all.end; base += WAVE) {
    float scores[OWN] = {};
    for (int column = 0; column < size; column += COLUMNS) {
      __syncthreads();
      if (base == all.begin || size > COLUMNS) stage(queries, QUERIES, count, column, [&](int i, int c) { return source.query(i)[c]; });
      stage_rows(Cache::KEYS, base, column);
      __syncthreads();
      for (int c = 0; c < min(size - column, COLUMNS); c += 4)
#pragma unroll
        for (int q = 0; q < OWN; q++) {
          const float4 a = *reinterpret_cast<const float4*>(&queries[first + q][c]), b = *reinterpret_cast<const float4*>(&rows[lane][c]);
          scores[q] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
        }
    }

#pragma unroll
    for (int q = 0; q < OWN; q++) {
      const float score = ranges[q].has(base + lane) ? source.adjust(scores[q] * scale, first + q, base + lane) : -INF;
      const float raised = fmaxf(greatest[q], wave_max(score)), origin = raised == -INF ? 0 : raised;
      const float fade = expf(greatest[q] - origin), weight = expf(score - origin);
      greatest[q] = raised;
      total[q] = total[q] * fade + weight;
      weights[first + q][lane] = weight;
#pragma unroll
      for (float& sum : sums[q]) sum *= fade;
    }

#pragma unroll
    for (int column = 0; column < SLICE; column += COLUMNS) {
      if (slice + column >= size) break;
      __syncthreads();
      stage_rows(Cache::VALUES, base, slice + column);
      __syncthreads();
#pragma unroll 4
      for (int key = 0; key < WAVE; key++)
#pragma unroll
        for (int q = 0; q < OWN; q++)
#pragma unroll
          for (int c = 0; c < COLUMNS; c += WAVE)
            if (ranges[q].has(base + key)) sums[q][(column + c) / WAVE] += weights[first + q][key] * rows[key][c + lane];
    }
  }

#pragma unroll
  for (int q = 0; q < OWN; q++) {
    const float sink = source.sink(min(first + q, count - 1));
    const float whole = wave_sum(total[q]) + (sink == -INF ? 0 : expf(sink - greatest[q]));
#pragma unroll
    for (int c = 0; c < SLICE; c += WAVE)
      if (first + q < count && slice + c + lane < size) source.out(first + q)[slice + c + lane] = whole == 0 ? 0 : sums[q][c / WAVE] / whole;
  }
}

struct PlainParams {
  const float* queries;
  const float* keys;
  const float* values;
  const i32* ends;    // of ragged sequences, or null
  const float* mask;  // or null
  float* out;
  Count batches, tokens, key_count, sequences;
  Fault fault;
  u32 mask_strides[4];  // along batch, head, token and key
  i32 heads, kv_heads, size, causal;
  float scale;
};

// Consecutive tokens of one head.
struct PlainSource {
  const PlainParams& p;
  i32 tokens, keys, batch, head, first;

  DEVICE KeyRange range(int i) const {
    const i32 token = first + i;
    KeyRange range = {0, keys};
    // Bisects for the ends around the token. Ends that are out of order cannot widen the range.
    for (i32 low = 0, high = p.ends ? p.sequences.get() : 0; low < high;) {
      const i32 middle = low + (high - low) / 2, end = p.ends[middle];
      if (end <= token) range.begin = max(range.begin, end), low = middle + 1;
      else range.end = min(range.end, end), high = middle;
    }
    if (p.causal) range.end = token + 1;
    return range;
  }

  DEVICE u32 row(int i) const { return ((batch * tokens + first + i) * p.heads + head) * p.size; }
  DEVICE const float* query(int i) const { return p.queries + row(i); }
  DEVICE float* out(int i) const { return p.out + row(i); }
  DEVICE float sink(int) const { return -INF; }

  DEVICE float adjust(float score, int i, int key) const {
    const u32* strides = p.mask_strides;
    return p.mask ? score + p.mask[batch * strides[0] + head * strides[1] + (first + i) * strides[2] + key * strides[3]] : score;
  }

  DEVICE float element(Cache::Side side, int key, int column) const {
    return (side == Cache::KEYS ? p.keys : p.values)[((batch * keys + key) * p.kv_heads + head / (p.heads / p.kv_heads)) * p.size + column];
  }
};

KERNEL(attend_plain, PlainParams, BLOCK_THREADS) {
  begin_kernel();
  const i32 tokens = p.tokens.get(), keys = p.key_count.get(), tiles = ceil_div(tokens, QUERIES);
  if (p.ends) {
    const u32 sequences = p.sequences.get();
    for (u32 s : grid_range(sequences + 1)) {
      const i32 begin = s > 0 ? p.ends[s - 1] : 0;
      if (s < sequences ? begin > p.ends[s] : begin != tokens) p.fault.raise();
    }
  }
  for (u32 t = blockIdx.x; t < p.batches.get() * p.heads * tiles; t += gridDim.x) {
    const PlainSource source = {p, tokens, keys, i32(t / tiles / p.heads), i32(t / tiles % p.heads), i32(t % tiles * QUERIES)};
    attend(source, min(tokens - source.first, QUERIES), p.size, p.scale);
  }
}

struct PagedParams {
  const float* queries;
  const float* sinks;  // or null
  float* out;
  Cache cache;
  Paging paging;
  i32 heads, window;
  float scale, softcap;
};

// Query heads of one token that share a KV head.
struct PagedSource {
  const PagedParams& p;
  i32 sequence, position, kv_head;
  u32 first_row;

  DEVICE KeyRange range(int) const { return {max(position + 1 - p.window, 0), position + 1}; }
  DEVICE const float* query(int i) const { return p.queries + (first_row + i) * p.cache.size; }
  DEVICE float* out(int i) const { return p.out + (first_row + i) * p.cache.size; }
  DEVICE float sink(int i) const { return p.sinks ? p.sinks[(first_row + i) % p.heads] : -INF; }
  DEVICE float adjust(float score, int, int) const { return p.softcap != 0 ? p.softcap * tanhf(score / p.softcap) : score; }

  DEVICE float element(Cache::Side side, int key, int column) const {
    return to_float(p.cache.row(side, p.paging.slot(p.paging.entry(sequence, key), key), kv_head)[column]);
  }
};

KERNEL(attend_paged, PagedParams, BLOCK_THREADS) {
  begin_kernel();
  const i32 group = p.heads / p.cache.heads, tiles = ceil_div(group, QUERIES);
  for (u32 t = blockIdx.x; t < p.paging.tokens.get() * p.cache.heads * tiles; t += gridDim.x) {
    const i32 token = t / tiles / p.cache.heads, kv_head = t / tiles % p.cache.heads, first = t % tiles * QUERIES;
    const PagedSource source = {p, p.paging.sequences[token], p.paging.positions[token], kv_head, u32(token * p.heads + kv_head * group + first)};
    if (p.paging.in_table(source.sequence, source.position)) attend(source, min(group - first, QUERIES), p.cache.size, p.scale);
    else p.paging.fault.raise();
  }
}
