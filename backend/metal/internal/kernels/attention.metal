// Flash attention, with or without a cache.
//
// A threadgroup takes one token, up to four query heads of one KV head (the lanes
// of a float4, so that a key is read once for all four), and up to SLICE elements
// of their results. Its SIMD-groups take turns at runs of 32 keys: first a lane
// scores one key, and then it sums some elements of all 32 values.
constant constexpr int ATTENTION_THREADS = 128;
constant constexpr int TEAM = ATTENTION_THREADS / LANES;
constant constexpr int SLICE = 256;

struct Heads { int heads, kv_heads, size; float scale; };

struct Queries {
  int kv_head;
  int first, last;  // query heads
};

inline Queries queries_of(constant Heads& h, uint3 group) {
  int sharing = h.heads / h.kv_heads, quads = (sharing + 3) / 4, kv_head = int(group.y) / quads;
  int first = kv_head * sharing + int(group.y) % quads * 4;
  return Queries{kv_head, first, min(first + 3, (kv_head + 1) * sharing - 1)};
}

// The softmax so far. Each lane has its own part of total.
struct Softmax {
  float4 greatest, total;
  float4 sums[SLICE / LANES];
};

inline void softmax_clear(thread Softmax& m) {
  m.greatest = float4(-INFINITY);
  m.total = float4(0.0f);
  for (int i = 0; i < SLICE / LANES; i++) m.sums[i] = float4(0.0f);
}

// Moves the softmax to a new greatest score, and returns what to subtract from scores.
inline float4 softmax_rescale(thread Softmax& m, float4 greatest) {
  float4 base;
  for (int h = 0; h < 4; h++) base[h] = greatest[h] == -INFINITY ? 0.0f : greatest[h];
  float4 shrink = exp(m.greatest - base);
  m.greatest = greatest;
  m.total *= shrink;
  for (int i = 0; i < SLICE / LANES; i++) m.sums[i] *= shrink;
  return base;
}

// The keys or the values of a run, with the distances between slots and between elements.
template <typename T>
struct Run { device const T* data; int slot_stride, stride; };

template <typename T>
inline float element(Run<T> run, int slot, int d) { return float(run.data[slot * run.slot_stride + d * run.stride]); }

// The same as Q8_0, with scales [blocks][32 slots].
constant constexpr int CACHE_BLOCK = 32;
struct QuantizedRun { Run<char> codes; device const half* scales; };

inline float element(QuantizedRun run, int slot, int d) { return element(run.codes, slot, d) * float(run.scales[d / CACHE_BLOCK * LANES + slot]); }

// The lane's scores for one key.
template <typename Keys>
inline float4 score_key(constant Heads& h, Queries own, device const float* token, Keys keys, int slot) {
  float4 scores = float4(0.0f);
  for (int d = 0; d < h.size; d++) {
    float key = element(keys, slot, d);
    for (int i = 0; i < 4; i++) scores[i] += token[min(own.first + i, own.last) * h.size + d] * key;
  }
  return scores * h.scale;
}

// Adds the values from `first` up to `end` of a run. Other lanes score -Inf.
template <typename Values>
inline void softmax_add(thread Softmax& m, float4 scores, Values values, int first, int end, int size,
                        threadgroup float4* shared, uint3 group, uint member) {
  int lane = int(member) % LANES;
  float4 weights = exp(scores - softmax_rescale(m, fmax(m.greatest, simd_max(scores))));
  m.total += weights;
  shared[member] = weights;
  simdgroup_barrier(mem_flags::mem_threadgroup);
  for (int i = 0; i < SLICE / LANES; i++) {
    int d = int(group.z) * SLICE + i * LANES + lane;
    float4 run = float4(0.0f);  // summed apart, so that a long context rounds less often
    for (int j = first; j < end && d < size; j++) run += shared[int(member) - lane + j] * element(values, j, d);
    m.sums[i] += run;
  }
  simdgroup_barrier(mem_flags::mem_threadgroup);
}

// Gives each lane its own x from every SIMD-group, in shared[lane + LANES * i].
inline void pool_across(float4 x, threadgroup float4* shared, uint member) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  shared[member] = x;
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

inline float4 sum_across(float4 x, threadgroup float4* shared, uint member) {
  pool_across(x, shared, member);
  float4 sum = float4(0.0f);
  for (int i = 0; i < TEAM; i++) sum += shared[member % LANES + LANES * i];
  return sum;
}

// Each of the sinks is the score of one more key, whose value is zeros.
inline void softmax_store(thread Softmax& m, float4 sinks, int size, Queries own, device float* token, threadgroup float4* shared,
                          uint3 group, uint member) {
  float4 greatest = fmax(m.greatest, sinks);
  pool_across(greatest, shared, member);
  for (int i = 0; i < TEAM; i++) greatest = fmax(greatest, shared[LANES * i]);
  float4 total = exp(sinks - softmax_rescale(m, greatest));
  total += sum_across(simd_sum(m.total), shared, member);
  for (int i = 0; i < SLICE / LANES && int(group.z) * SLICE + i * LANES < size; i++) {
    float4 sums = sum_across(m.sums[i], shared, member);
    int d = int(group.z) * SLICE + i * LANES + int(member) % LANES, h = int(member) / LANES;
    if (d < size && own.first + h <= own.last) token[(own.first + h) * size + d] = total[h] == 0.0f ? 0.0f : sums[h] / total[h];
  }
}

struct Attention {
  Heads heads;
  int tokens, keys, causal;
  int radius;                   // or 0; with one, the mask is the bias, and its stride along tokens is -1
  int sequences;                // -1 unless ragged
  int masked, mask_strides[4];  // along the batch, heads, tokens and keys
};

kernel void attend(constant Attention& p [[buffer(0)]], device const float* queries [[buffer(1)]], device const float* keys [[buffer(2)]],
                   device const float* values [[buffer(3)]], device const int* ends [[buffer(4)]], device const float* mask [[buffer(5)]],
                   device float* out [[buffer(6)]], device int* fault [[buffer(7)]], POSITION) {
  threadgroup float4 shared[ATTENTION_THREADS];
  constant Heads& h = p.heads;
  Queries own = queries_of(h, group);
  int batch = int(group.x) / p.tokens, token = int(group.x) % p.tokens, row = int(group.x) * h.heads * h.size, lane = int(member) % LANES;
  int first = 0, end = p.keys, apart = h.kv_heads * h.size;
  if (p.sequences >= 0) {
    int previous = 0;
    for (int s = 0; s < p.sequences; s++) {
      if (ends[s] < previous) *fault = 1;
      previous = ends[s];
      if (previous <= token) first = max(first, previous);
      else end = min(end, previous);
    }
    if (previous != p.tokens) *fault = 1;
  }
  if (p.causal != 0) end = token + 1;
  if (p.radius != 0) first = max(first, token - p.radius), end = min(end, token + p.radius + 1);

  Softmax m;
  softmax_clear(m);
  for (int run = first + int(member) - lane; run < end; run += ATTENTION_THREADS) {
    int start = (batch * p.keys + run) * apart + own.kv_head * h.size;
    float4 scores = float4(-INFINITY);
    if (run + lane < end) {
      scores = score_key(h, own, queries + row, Run<float>{keys + start, apart, 1}, lane);
      int at = batch * p.mask_strides[0] + token * p.mask_strides[2] + (run + lane) * p.mask_strides[3] + p.radius;
      for (int i = 0; i < 4 && p.masked != 0; i++) scores[i] += mask[at + min(own.first + i, own.last) * p.mask_strides[1]];
    }
    softmax_add(m, scores, Run<float>{values + start, apart, 1}, 0, min(end - run, int(LANES)), h.size, shared, group, member);
  }
  softmax_store(m, float4(-INFINITY), h.size, own, out + row, shared, group, member);
}

// A page of a cache holds, for each KV head, the keys [size][32] and then the
// values [32][size], so that neighbouring lanes read neighbouring elements of both.
// With Q8_0 those are codes, the size is padded to whole blocks, and the scales of
// the keys and then of the values follow.
struct Paging {
  Heads heads;
  int tokens, sequences, table_width, pages, window;
  int has_sinks, has_ahead;
  int blocks;     // in a head, or 0 for F16
  float softcap;  // or 0
};

inline device const int* pages_of(constant Paging& p, device const int* table, int sequence, device int* fault) {
  return table + checked_index(sequence, p.sequences, fault) * p.table_width;
}

// In halves.
inline ulong start_of_head(constant Paging& p, int page, int kv_head, device int* fault) {
  int slot_halves = p.blocks > 0 ? p.blocks * (CACHE_BLOCK + 2) : 2 * p.heads.size;
  return ulong(checked_index(page, p.pages, fault) * p.heads.kv_heads + kv_head) * ulong(LANES * slot_halves);
}

inline half saturated(float x) { return half(lesser(greater(x, -65504.0f), 65504.0f)); }

// Rounds up to a block as op.QuantizeCacheBlock does, and returns its scale.
inline half quantize_block(device char* codes, int stride, device const float* x, int count) {
  float peak = 0.0f;
  for (int i = 0; i < count; i++) peak = greater(peak, fabs(x[i]));
  float scale = lesser(peak / 127.0f, 512.0f), inverse = scale > 1e-30f ? 1.0f / scale : 0.0f;
  for (int i = 0; i < count; i++) codes[i * stride] = char(round(fmin(fmax(x[i] * inverse, -127.0f), 127.0f)));
  return half(scale);
}

// A thread takes an element of a key and of its value, or with Q8_0 a block.
kernel void write_cache(constant Paging& p [[buffer(0)]], device half* cache [[buffer(1)]], device const float* keys [[buffer(2)]],
                        device const float* values [[buffer(3)]], device const int* sequences [[buffer(4)]],
                        device const int* positions [[buffer(5)]], device const int* table [[buffer(6)]],
                        device int* fault [[buffer(7)]], POSITION) {
  int e = element_of(group, member), size = p.heads.size, parts = p.blocks > 0 ? p.blocks : size;
  int part = e % parts, head = e / parts, token = head / p.heads.kv_heads;
  if (token >= p.tokens) return;
  int position = checked_index(positions[token], p.table_width * LANES, fault), slot = position % LANES;
  cache += start_of_head(p, pages_of(p, table, sequences[token], fault)[position / LANES], head % p.heads.kv_heads, fault);
  if (p.blocks == 0) {
    cache[part * LANES + slot] = saturated(keys[e]);
    cache[(LANES + slot) * size + part] = saturated(values[e]);
    return;
  }
  int padded = p.blocks * CACHE_BLOCK, d = part * CACHE_BLOCK, count = min(size - d, int(CACHE_BLOCK));
  device char* codes = (device char*)cache;
  device half* scale = cache + LANES * (padded + part) + slot;
  scale[0] = quantize_block(codes + d * LANES + slot, LANES, keys + head * size + d, count);
  scale[LANES * p.blocks] = quantize_block(codes + (LANES + slot) * padded + d, 1, values + head * size + d, count);
}

// Adds the slots from `first` up to `end` of a page.
template <typename Side>
inline void attend_page(thread Softmax& m, constant Paging& p, Queries own, device const float* token, Side keys, Side values, int first, int end,
                        threadgroup float4* shared, uint3 group, uint member) {
  int lane = int(member) % LANES;
  float4 scores = float4(-INFINITY);
  if (lane >= first && lane < end) {
    scores = score_key(p.heads, own, token, keys, lane);
    for (int i = 0; i < 4 && p.softcap != 0.0f; i++) scores[i] = p.softcap * apply_unary(FUNC_Tanh, scores[i] / p.softcap);
  }
  softmax_add(m, scores, values, first, end, p.heads.size, shared, group, member);
}

kernel void attend_paged(constant Paging& p [[buffer(0)]], device const float* queries [[buffer(1)]], device const half* cache [[buffer(2)]],
                         device const int* sequences [[buffer(3)]], device const int* positions [[buffer(4)]],
                         device const int* table [[buffer(5)]], device const float* sinks [[buffer(6)]], device const int* ahead [[buffer(7)]],
                         device float* out [[buffer(8)]], device int* fault [[buffer(9)]], POSITION) {
  threadgroup float4 shared[ATTENTION_THREADS];
  constant Heads& h = p.heads;
  Queries own = queries_of(h, group);
  int row = int(group.x) * h.heads * h.size, lane = int(member) % LANES;
  int end = checked_index(positions[group.x], p.table_width * LANES, fault) + 1, first = p.window > 0 ? max(end - p.window, 0) : 0;
  if (p.has_ahead != 0) end += checked_index(ahead[group.x], p.table_width * LANES - end + 1, fault);
  device const int* pages = pages_of(p, table, sequences[group.x], fault);

  Softmax m;
  softmax_clear(m);
  for (int run = first / LANES * LANES + int(member) - lane; run < end; run += ATTENTION_THREADS) {
    device const half* head = cache + start_of_head(p, pages[run / LANES], own.kv_head, fault);
    int from = max(first - run, 0), to = min(end - run, int(LANES)), padded = p.blocks * CACHE_BLOCK;
    if (p.blocks == 0) {
      Run<half> keys = {head, 1, LANES}, values = {head + LANES * h.size, h.size, 1};
      attend_page(m, p, own, queries + row, keys, values, from, to, shared, group, member);
    } else {
      device const char* codes = (device const char*)head;
      QuantizedRun keys = {{codes, 1, LANES}, head + LANES * padded}, values = {{codes + LANES * padded, padded, 1}, keys.scales + LANES * p.blocks};
      attend_page(m, p, own, queries + row, keys, values, from, to, shared, group, member);
    }
  }
  float4 sink_scores = float4(-INFINITY);
  for (int i = 0; i < 4 && p.has_sinks != 0; i++) sink_scores[i] = sinks[min(own.first + i, own.last)];
  softmax_store(m, sink_scores, h.size, own, out + row, shared, group, member);
}
