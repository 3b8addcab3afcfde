// Flash attention for tokens that stand alone, as they do in decoding.
//
// A threadgroup takes one token (x); up to four query heads of one KV head, so that a key is
// read once for all four, and up to SLICE elements of their results (y); and one split (z).
// Its SIMD-groups take turns at the split's runs.
constant constexpr int SLICE = 256;
constant constexpr int SLICE_QUADS = SLICE / LANES / 4;  // of one lane
constant constexpr int SCORE_STEP = 16;                  // elements

// A lane multiplies four elements, from d on, of four keys with those of each head.
template <bool WHOLE, class Run>
inline void score_step(thread float4* scores, Run run, device const float* queries, int heads, int size, int d, int slot) {
  float4 keys[4];
  for (int i = 0; i < 4; i++) keys[i] = key_quad(run, WHOLE ? d + i : min(d + i, size - 1), slot);
  UNROLL for (int h = 0; h < 4; h++) {
    device const float* query = queries + min(h, heads - 1) * size;
    float4 q = WHOLE ? float4(*(device const packed_float4*)(query + d)) : float4(0.0f);
    for (int i = 0; i < 4; i++) {
      if (!WHOLE && d + i < size) q[i] = query[d + i];
      for (int j = 0; j < 4; j++) scores[j][h] += q[i] * keys[i][j];
    }
  }
}

inline int scored_slot(int lane) { return lane % 8 * 4 + lane / 8; }

// Returns each head's product with the key in the lane's scored_slot.
template <class Run>
inline float4 score_run(Run run, device const float* queries, int heads, int size, int lane) {
  float4 scores[4] = {float4(0.0f), float4(0.0f), float4(0.0f), float4(0.0f)};
  int d = 0, own = lane / 8 * 4, slot = lane % 8 * 4;
  for (; d + SCORE_STEP <= size; d += SCORE_STEP) score_step<true>(scores, run, queries, heads, size, d + own, slot);
  if (d < size) score_step<false>(scores, run, queries, heads, size, d + own, slot);
  // Four lanes have parts of the same four slots. Twice, each gives away half of what it has.
  bool upper = lane >= 16, odd = lane / 8 % 2 != 0;
  float4 first = (upper ? scores[2] : scores[0]) + simd_shuffle_xor(upper ? scores[0] : scores[2], ushort(16));
  float4 second = (upper ? scores[3] : scores[1]) + simd_shuffle_xor(upper ? scores[1] : scores[3], ushort(16));
  return (odd ? second : first) + simd_shuffle_xor(odd ? first : second, ushort(8));
}

// The softmax so far, with a head in each element of greatest and total. A lane has its own part of total and sums.
struct Softmax {
  float4 greatest, total;
  float4 sums[SLICE_QUADS][4];
};

// Moves the softmax to a new greatest score, and returns what to subtract from scores.
inline float4 softmax_rescale(thread Softmax& m, float4 greatest) {
  float4 base = {base_of(greatest.x), base_of(greatest.y), base_of(greatest.z), base_of(greatest.w)}, shrink = exp(m.greatest - base);
  m.greatest = greatest;
  m.total *= shrink;
  UNROLL for (int i = 0; i < SLICE_QUADS * 4; i++) m.sums[i / 4][i % 4] *= shrink[i % 4];
  return base;
}

// Adds four elements, from d on, of so many slots' values. Only those from `from` up to `to` are read.
template <class Run>
inline void add_values(thread float4* sums, Run run, threadgroup const float4* weights, int d, int first, int slots, int from, int to) {
  float4 part[4] = {float4(0.0f), float4(0.0f), float4(0.0f), float4(0.0f)};  // summed apart, so that a long context rounds less often
  for (int start = first; start < min(first + slots, to); start += 8) {
    UNROLL for (int j = 0; j < 8; j++) {
      float4 value = value_quad(run, min(max(start + j, from), to - 1), d), weight = weights[start + j];
      for (int h = 0; h < 4; h++) part[h] += weight[h] * value;
    }
  }
  for (int h = 0; h < 4; h++) sums[h] += part[h];
}

// Gives every thread each SIMD-group's x, in shared[LANES * i].
inline void pool_across(float4 x, threadgroup float4* shared, uint member) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  shared[member] = x;
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

constant constexpr int TOKEN_QUADS = 4 * ATTENTION_THREADS;

template <class Run, class Keys>
inline void attend_token(Keys keys, constant Heads& h, constant Division& v, device const float* queries, Results results,
                         threadgroup float4* shared, uint3 group, uint member) {
  int token = int(group.x), split = int(group.z), lane = int(member) % LANES, team = int(member) / LANES, size = h.size;
  if (is_tiled(keys, v, token)) return;
  int sharing = h.heads / h.kv_heads, quads = covering(sharing, 4), slices = covering(size, SLICE);
  int slice = int(group.y) % slices * SLICE, quad = int(group.y) / slices % quads, kv_head = int(group.y) / slices / quads;
  int head = kv_head * sharing + 4 * quad, heads = min(sharing - 4 * quad, 4), row = token * h.heads + head;
  // At the end each SIMD-group stores one head.
  device float* result = result_of(results, v, size, row + min(team, heads - 1), split);
  Span span = span_of(keys, token), part = split_of(span, v, split);
  if (split > 0 && part.first >= part.end) {
    if (lane < 2) result[size + lane] = lane == 0 ? -INFINITY : 0.0f;
    return;
  }

  // A value takes so many lanes, and each of those reads as many slots.
  int across = size <= 2 * LANES ? LANES / 2 : LANES, own = slice + lane % across * 4, slot = scored_slot(lane);
  Softmax m;
  m.greatest = float4(-INFINITY);
  m.total = float4(0.0f);
  UNROLL for (int i = 0; i < SLICE_QUADS * 4; i++) m.sums[i / 4][i % 4] = float4(0.0f);
  for (int key = part.first + team * LANES; key < part.end; key += TEAM * LANES) {
    Run run;
    find_run(run, keys, span.sequence, kv_head, key);
    int from = max(span.first - key, 0), to = min(span.end - key, int(LANES));
    float4 scores = score_run(run, queries + row * size, heads, size, lane) * h.scale;
    UNROLL for (int i = 0; i < 4; i++)
      scores[i] = slot >= from && slot < to ? final_score(keys, scores[i], token, head + min(i, heads - 1), key + slot) : -INFINITY;
    float4 weights = exp(scores - softmax_rescale(m, fmax(m.greatest, simd_max(scores))));
    m.total += weights;
    shared[team * LANES + slot] = weights;
    simdgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int i = 0; i < SLICE_QUADS; i++)
      if (own + 4 * LANES * i < size) add_values(m.sums[i], run, shared + team * LANES, own + 4 * LANES * i, lane - lane % across, across, from, to);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }

  float4 sinks = float4(-INFINITY);
  UNROLL for (int i = 0; i < 4; i++)
    if (split == 0) sinks[i] = sink_of(keys, head + min(i, heads - 1));
  float4 greatest = sinks;
  pool_across(m.greatest, shared, member);
  for (int i = 0; i < TEAM; i++) greatest = fmax(greatest, shared[LANES * i]);
  float4 totals = exp(sinks - softmax_rescale(m, greatest));
  pool_across(simd_sum(m.total), shared, member);
  for (int i = 0; i < TEAM; i++) totals += shared[LANES * i];
  float total = totals[team];
  if (v.splits > 1 && team < heads && lane < 2) result[size + lane] = lane == 0 ? greatest[team] : total;
  UNROLL for (int i = 0; i < SLICE_QUADS; i++) {
    if (slice + 4 * LANES * i >= size) break;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int j = 0; j < 4; j++) shared[j * ATTENTION_THREADS + int(member)] = m.sums[i][j];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    float4 sum = float4(0.0f);
    for (int j = lane; j < ATTENTION_THREADS; j += across) sum += shared[team * ATTENTION_THREADS + j];
    for (int j = 0, d = own + 4 * LANES * i; j < 4; j++)
      if (team < heads && lane < across && d + j < size) result[d + j] = total == 0.0f ? 0.0f : sum[j] / total;
  }
}

kernel void attend(constant Attention& p [[buffer(0)]], device const float* queries [[buffer(1)]], device const float* keys [[buffer(2)]],
                   device const float* values [[buffer(3)]], device const int* ends [[buffer(4)]], device const float* mask [[buffer(5)]],
                   device float* out [[buffer(6)]], device float* scratch [[buffer(7)]], device int* fault [[buffer(8)]], POSITION) {
  threadgroup float4 shared[TOKEN_QUADS];
  Plain plain = {&p, keys, values, ends, mask, fault};
  attend_token<StridedRun<float>>(plain, p.heads, p.division, queries, Results{out, scratch}, shared, group, member);
}

kernel void attend_paged(constant CachedAttention& p [[buffer(0)]], device const float* queries [[buffer(1)]],
                         device const half* cache [[buffer(2)]], device const int* sequences [[buffer(3)]],
                         device const int* positions [[buffer(4)]], device const int* table [[buffer(5)]],
                         device const float* sinks [[buffer(6)]], device const int* ahead [[buffer(7)]], device float* out [[buffer(8)]],
                         device float* scratch [[buffer(9)]], device int* fault [[buffer(10)]], POSITION) {
  threadgroup float4 shared[TOKEN_QUADS];
  constant Heads& h = p.paging.heads;
  Cached cached = {&p.paging, cache, sequences, positions, table, sinks, ahead, fault};
  Results results = {out, scratch};
  if (p.paging.blocks > 0) attend_token<QuantizedPage>(cached, h, p.division, queries, results, shared, group, member);
  else if (h.size % 4 == 0) attend_token<HalfPage>(cached, h, p.division, queries, results, shared, group, member);
  else attend_token<StridedRun<half>>(cached, h, p.division, queries, results, shared, group, member);
}

struct Merging { int rows, size, splits; };

// A SIMD-group takes 32 elements of one head's result, and a lane also weighs one split.
kernel void merge_splits(constant Merging& p [[buffer(0)]], device const float* scratch [[buffer(1)]], device float* out [[buffer(2)]],
                         POSITION) {
  int e = element_of(group, member), padded = covering(p.size, LANES) * LANES, row = e / padded, d = e % padded, lane = d % LANES;
  if (row >= p.rows) return;
  int apart = p.size + 2;
  scratch += row * p.splits * apart;
  float greatest = lane < p.splits ? scratch[lane * apart + p.size] : -INFINITY;
  float weight = exp(greatest - base_of(simd_max(greatest))) * (lane < p.splits ? scratch[lane * apart + p.size + 1] : 0.0f);
  float total = simd_sum(weight), sum = 0.0f;
  for (int split = 0; split < p.splits; split++) {
    float own = simd_shuffle(weight, ushort(split)), x = scratch[split * apart + min(d, p.size - 1)];
    sum += own == 0.0f ? 0.0f : own / total * x;  // an empty split stores no result
  }
  if (d < p.size) out[row * p.size + d] = sum;
}
