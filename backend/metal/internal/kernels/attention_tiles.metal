// Flash attention for prompts, through simdgroup_matrix. Over a cache its operands are
// F16, and otherwise F32. Sums are F32.
//
// A row is a token with one of a KV head's query heads. A threadgroup takes 32 rows (x), a KV
// head and up to TILE_SLICE elements of the results (y), and one split (z). It stages each run of
// keys, and then of values, in threadgroup memory. A SIMD-group keeps the queries and the sums of 8
// rows in matrices. Their layout is hidden, so scores pass through threadgroup memory, where
// four threads share a row, and a diagonal matrix rescales the sums.
constant constexpr int TILE_SLICE = 128;
constant constexpr int STAGED_BYTES = 256;  // of each key or value at once; a head may have twice as many
constant constexpr int PITCH = LANES + 8;   // between rows of 32, so that they fall in different banks
constant constexpr int SCORES = LANES * PITCH;

inline void store_quad(threadgroup float4* to, float4 x) { *to = x; }
inline void store_quad(threadgroup half4* to, float4 x) { *to = half4{half(x.x), half(x.y), half(x.z), half(x.w)}; }

inline float row_max(float x) {
  x = fmax(x, simd_shuffle_xor(x, ushort(1)));
  return fmax(x, simd_shuffle_xor(x, ushort(2)));
}

inline float row_sum(float x) {
  x += simd_shuffle_xor(x, ushort(1));
  return x + simd_shuffle_xor(x, ushort(2));
}

// Divides a row's query by its peak, which keeps it in F16's range, and returns that peak.
template <int BLOCKS, class T>
inline float load_queries(thread simdgroup_matrix<T, 8, 8>* blocks, device const float* query, int size, threadgroup T* rows, int lane) {
  float peak = 0.0f;
  for (int d = lane % 4; d < size; d += 4) peak = fmax(peak, fabs(query[d]));
  peak = fmax(row_max(peak), 1e-30f);
  UNROLL for (int first = 0; first < BLOCKS; first += 4) {
    if (8 * first >= size) break;
    for (int i = lane % 4; i < LANES; i += 4) rows[lane / 4 * PITCH + i] = T(8 * first + i < size ? query[8 * first + i] / peak : 0.0f);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int i = 0; i < 4; i++) simdgroup_load(blocks[first + i], rows + 8 * i, PITCH);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
  return peak;
}

// Leaves the products of a SIMD-group's queries with a run's keys in scores, if it is active.
template <class T, class Run, class Quad>
inline void score_tile(thread const simdgroup_matrix<T, 8, 8>* queries, Run run, int size, bool active, threadgroup Quad* stage,
                       threadgroup float* scores, uint member) {
  constexpr int STAGED = STAGED_BYTES / sizeof(T);
  simdgroup_float8x8 sums[4];
  UNROLL for (int j = 0; j < 4; j++) sums[j] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
  UNROLL for (int first = 0; first < 2 * STAGED; first += STAGED) {
    if (first >= size) break;
    int count = min(covering(size - first, 16) * 16, int(STAGED));
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int d = int(member) / 8, quad = int(member) % 8; d < count; d += ATTENTION_THREADS / 8)
      store_quad(stage + d * (PITCH / 4) + quad, key_quad(run, min(first + d, size - 1), 4 * quad));
    threadgroup_barrier(mem_flags::mem_threadgroup);
    UNROLL for (int d = 0; d < STAGED; d += 8) {
      if (!active || d / 16 * 16 >= count) break;
      UNROLL for (int j = 0; j < 4; j++) {
        simdgroup_matrix<T, 8, 8> keys;
        simdgroup_load(keys, (threadgroup const T*)stage + d * PITCH + 8 * j, PITCH);
        simdgroup_multiply_accumulate(sums[j], queries[(first + d) / 8], keys, sums[j]);
      }
    }
  }
  UNROLL for (int j = 0; j < 4; j++) simdgroup_store(sums[j], scores + 8 * j, PITCH);
  simdgroup_barrier(mem_flags::mem_threadgroup);
}

// sums = diagonal · sums + weights · values, for the elements from slice on. Only the slots
// from `from` up to `to` are read. A run is summed apart, so that a long context rounds less often.
template <class T, class Run, class Quad>
inline void add_tile(thread simdgroup_float8x8* sums, Run run, int size, int slice, int from, int to, bool active, threadgroup Quad* stage,
                     threadgroup const T* weights, threadgroup const float* diagonal, uint member) {
  constexpr int STAGED = STAGED_BYTES / sizeof(T), APART = STAGED + 8;
  UNROLL for (int first = 0; first < TILE_SLICE; first += STAGED) {
    if (slice + first >= size) break;
    int count = min(covering(size - slice - first, 16) * 16, int(STAGED)), slot = int(member) / 4;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int d = int(member) % 4 * 4; d < count; d += 16)
      store_quad(stage + (slot * APART + d) / 4, value_quad(run, min(max(slot, from), to - 1), min(slice + first + d, (size - 1) / 4 * 4)));
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (!active) continue;
    simdgroup_matrix<T, 8, 8> left[4], values;
    simdgroup_float8x8 shrink;
    simdgroup_load(shrink, diagonal, 8);
    UNROLL for (int j = 0; j < 4; j++) simdgroup_load(left[j], weights + 8 * j, PITCH);
    UNROLL for (int d = 0; d < STAGED; d += 8) {
      if (d / 16 * 16 >= count) break;
      simdgroup_float8x8 part = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
      UNROLL for (int j = 0; j < 4; j++) {
        simdgroup_load(values, (threadgroup const T*)stage + 8 * j * APART + d, APART);
        simdgroup_multiply_accumulate(part, left[j], values, part);
      }
      simdgroup_multiply_accumulate(sums[(first + d) / 8], shrink, sums[(first + d) / 8], part);
    }
  }
}

template <class Run, class Keys, class Quad, class T>
inline void attend_tile(Keys keys, constant Heads& h, constant Division& v, device const float* queries, Results results,
                        threadgroup Quad* stage, threadgroup T* weights, threadgroup float* scores, threadgroup float* diagonal,
                        uint3 group, uint member) {
  int lane = int(member) % LANES, team = int(member) / LANES, size = h.size, split = int(group.z);
  int sharing = h.heads / h.kv_heads, slices = covering(size, TILE_SLICE), kv_head = int(group.y) / slices, slice = int(group.y) % slices * TILE_SLICE;
  weights += team * 8 * PITCH;
  scores += team * 8 * PITCH;
  diagonal += team * 8 * 8;

  // Every SIMD-group lists all the rows, one to a lane, so that they all take the same steps.
  int first_row = int(group.x) * LANES, listed = (first_row + lane) / sharing;
  bool pending = listed < v.tokens && is_tiled(keys, v, listed);
  if (!simd_any(pending)) return;
  listed = min(listed, v.tokens - 1);
  Span span = span_of(keys, listed);

  ushort own = ushort(member / 4);
  int token = simd_shuffle(listed, own), head = kv_head * sharing + (first_row + own) % sharing, row = token * h.heads + head;
  int at = lane / 4 * PITCH, quarter = lane % 4;
  constexpr int BLOCKS = 2 * STAGED_BYTES / sizeof(T) / 8;
  simdgroup_matrix<T, 8, 8> blocks[BLOCKS];
  float factor = load_queries<BLOCKS>(blocks, queries + row * size, size, weights, lane) * h.scale;

  // The rows are taken a sequence at a time.
  do {
    int sequence = simd_shuffle(span.sequence, ushort(simd_min(pending ? lane : int(LANES))));
    bool chosen = pending && span.sequence == sequence;
    pending = pending && !chosen;
    int first = chosen ? span.first : 0x7fffffff, end = chosen ? span.end : 0, own_first = simd_shuffle(first, own), own_end = simd_shuffle(end, own);
    Span all = {sequence, simd_min(first), simd_max(end)}, part = split_of(all, v, split);

    float greatest = split == 0 ? sink_of(keys, head) : -INFINITY, total = quarter == 0 ? exp(greatest - base_of(greatest)) : 0.0f;
    simdgroup_float8x8 sums[TILE_SLICE / 8];
    UNROLL for (int i = 0; i < TILE_SLICE / 8; i++) sums[i] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    for (int key = part.first; key < part.end; key += LANES) {
      bool sees = first < key + LANES && end > key, active = simd_any(sees && lane / 8 == team);
      if (!simd_any(sees)) continue;  // a window may have given up the page
      Run run;
      find_run(run, keys, sequence, kv_head, key);
      score_tile(blocks, run, size, active, stage, scores, member);

      float mine[8], peak = greatest;
      UNROLL for (int i = 0; i < 8; i++) {
        int k = key + 4 * i + quarter;
        mine[i] = k >= own_first && k < own_end ? final_score(keys, scores[at + 4 * i + quarter] * factor, token, head, k) : -INFINITY;
        peak = fmax(peak, mine[i]);
      }
      peak = row_max(peak);
      float base = base_of(peak), shrink = exp(greatest - base), added = 0.0f;
      UNROLL for (int i = 0; i < 8; i++) {
        T weight = T(exp(mine[i] - base));
        weights[at + 4 * i + quarter] = weight;
        added += float(weight);
      }
      greatest = peak;
      total = total * shrink + added;
      for (int i = 0; i < 2; i++) diagonal[2 * lane + i] = 2 * quarter + i == lane / 4 ? shrink : 0.0f;
      add_tile(sums, run, size, slice, max(all.first - key, 0), min(all.end - key, int(LANES)), active, stage, weights, diagonal, member);
    }

    total = row_sum(total);
    bool stores = own_first != 0x7fffffff;
    device float* result = result_of(results, v, size, row, split);
    if (stores && v.splits > 1 && quarter < 2) result[size + quarter] = quarter == 0 ? greatest : total;
    UNROLL for (int block = 0; block < TILE_SLICE / 8; block += 4) {
      if (slice + 8 * block >= size) break;
      UNROLL for (int j = 0; j < 4; j++) simdgroup_store(sums[block + j], scores + 8 * j, PITCH);
      simdgroup_barrier(mem_flags::mem_threadgroup);
      for (int i = quarter, d = slice + 8 * block; stores && i < min(size - d, int(LANES)); i += 4)
        result[d + i] = total == 0.0f ? 0.0f : scores[at + i] / total;
      simdgroup_barrier(mem_flags::mem_threadgroup);
    }
  } while (simd_any(pending));
}

kernel void attend_tiles(constant Attention& p [[buffer(0)]], device const float* queries [[buffer(1)]], device const float* keys [[buffer(2)]],
                         device const float* values [[buffer(3)]], device const int* ends [[buffer(4)]], device const float* mask [[buffer(5)]],
                         device float* out [[buffer(6)]], device float* scratch [[buffer(7)]], device int* fault [[buffer(8)]], POSITION) {
#if MATRIX_CORES
  threadgroup float4 stage[STAGED_BYTES / sizeof(float4) * PITCH];
  threadgroup float weights[SCORES];
  threadgroup float scores[SCORES];
  threadgroup float diagonal[TEAM * 8 * 8];
  Plain plain = {&p, keys, values, ends, mask, fault};
  attend_tile<StridedRun<float>>(plain, p.heads, p.division, queries, Results{out, scratch}, stage, weights, scores, diagonal, group, member);
#endif
}

kernel void attend_paged_tiles(constant CachedAttention& p [[buffer(0)]], device const float* queries [[buffer(1)]],
                               device const half* cache [[buffer(2)]], device const int* sequences [[buffer(3)]],
                               device const int* positions [[buffer(4)]], device const int* table [[buffer(5)]],
                               device const float* sinks [[buffer(6)]], device const int* ahead [[buffer(7)]],
                               device float* out [[buffer(8)]], device float* scratch [[buffer(9)]], device int* fault [[buffer(10)]],
                               POSITION) {
#if MATRIX_CORES
  threadgroup half4 stage[STAGED_BYTES / sizeof(half4) * PITCH];
  threadgroup half weights[SCORES];
  threadgroup float scores[SCORES];
  threadgroup float diagonal[TEAM * 8 * 8];
  constant Heads& h = p.paging.heads;
  Cached cached = {&p.paging, cache, sequences, positions, table, sinks, ahead, fault};
  Results results = {out, scratch};
  if (p.paging.blocks > 0) attend_tile<QuantizedPage>(cached, h, p.division, queries, results, stage, weights, scores, diagonal, group, member);
  else attend_tile<HalfPage>(cached, h, p.division, queries, results, stage, weights, scores, diagonal, group, member);
#endif
}
