// What the kernels of flash attention share. They are templates over where the keys
// are, Cached or Plain, and over the layout of a run of 32 keys with their values.
constant constexpr int ATTENTION_THREADS = 128;
constant constexpr int TEAM = ATTENTION_THREADS / LANES;

// How a run's work is divided.
struct Division {
  int tokens;
  int splits;      // parts of each token's keys, up to LANES
  int tiled_from;  // so many adjacent tokens of one sequence go to the tiles; with 0 none do
};

// The keys that a token sees.
struct Span { int sequence, first, end; };

// The runs of one split, which has at least one for each SIMD-group.
inline Span split_of(Span s, constant Division& v, int split) {
  int start = s.first / LANES * LANES, length = max(covering(s.end - start, LANES * v.splits), int(TEAM)) * LANES;
  return Span{s.sequence, start + split * length, min(s.end, start + (split + 1) * length)};
}

// With several splits, each leaves its own result for a head in the scratch memory,
// followed by its greatest score and the total of its weights.
struct Results {
  device float* out;
  device float* scratch;
};

inline device float* result_of(Results r, constant Division& v, int size, int row, int split) {
  return v.splits == 1 ? r.out + row * size : r.scratch + (row * v.splits + split) * (size + 2);
}

// What to subtract from scores, so that hidden keys weigh 0 even before any other.
inline float base_of(float greatest) { return greatest == -INFINITY ? 0.0f : greatest; }

// A run gives four slots of one element of its keys, and four elements of one slot of its
// values. The slot of the one and the element of the other are multiples of 4.

// Heads whose size is a multiple of 4.
struct HalfPage { device const half* keys; int size; };

inline float4 key_quad(HalfPage r, int d, int slot) { return floats_of(*(device const half4*)(r.keys + d * LANES + slot)); }
inline float4 value_quad(HalfPage r, int slot, int d) { return floats_of(*(device const half4*)(r.keys + (LANES + slot) * r.size + d)); }

struct QuantizedPage { device const half* head; int padded; };

inline float4 key_quad(QuantizedPage r, int d, int slot) {
  half4 scales = *(device const half4*)(r.head + LANES * (r.padded + d / CACHE_BLOCK) + slot);
  return floats_of(((device const char4*)r.head)[(d * LANES + slot) / 4]) * floats_of(scales);
}

inline float4 value_quad(QuantizedPage r, int slot, int d) {
  float scale = float(r.head[LANES * (r.padded + (r.padded + d) / CACHE_BLOCK) + slot]);
  return floats_of(((device const char4*)r.head)[((LANES + slot) * r.padded + d) / 4]) * scale;
}

// Any other. What lies past the last slot or element repeats it.
template <class T>
struct StridedRun {
  device const T* keys;
  device const T* values;
  int slots, size;
  int key_slot_stride, key_stride, value_slot_stride;
};

template <class T>
inline float4 key_quad(StridedRun<T> r, int d, int slot) {
  float4 quad;
  for (int i = 0; i < 4; i++) quad[i] = float(r.keys[min(slot + i, r.slots - 1) * r.key_slot_stride + d * r.key_stride]);
  return quad;
}

template <class T>
inline float4 value_quad(StridedRun<T> r, int slot, int d) {
  float4 quad;
  for (int i = 0; i < 4; i++) quad[i] = float(r.values[slot * r.value_slot_stride + min(d + i, r.size - 1)]);
  return quad;
}

// Keys in a cache.

struct CachedAttention { Paging paging; Division division; };

struct Cached {
  constant Paging* p;
  device const half* cache;
  device const int* sequences;
  device const int* positions;
  device const int* table;
  device const float* sinks;
  device const int* ahead;
  device int* fault;
};

inline Span span_of(Cached c, int token) {
  int room = c.p->table_width * LANES, end = checked_index(c.positions[token], room, c.fault) + 1;
  int ahead = c.p->has_ahead != 0 ? checked_index(c.ahead[token], room - end + 1, c.fault) : 0;
  return Span{c.sequences[token], c.p->window > 0 ? max(end - c.p->window, 0) : 0, end + ahead};
}

inline bool is_tiled(Cached c, constant Division& v, int token) {
  if (!MATRIX_CORES || v.tiled_from == 0) return false;
  int first = token, end = token + 1;
  while (end - first < v.tiled_from && first > 0 && c.sequences[first - 1] == c.sequences[token]) first--;
  while (end - first < v.tiled_from && end < v.tokens && c.sequences[end] == c.sequences[token]) end++;
  return end - first == v.tiled_from;
}

inline device const half* head_of(Cached c, int sequence, int kv_head, int key) {
  return c.cache + start_of_head(*c.p, pages_of(*c.p, c.table, sequence, c.fault)[key / LANES], kv_head, c.fault);
}

inline void find_run(thread HalfPage& r, Cached c, int sequence, int kv_head, int key) {
  r = HalfPage{head_of(c, sequence, kv_head, key), c.p->heads.size};
}

inline void find_run(thread QuantizedPage& r, Cached c, int sequence, int kv_head, int key) {
  r = QuantizedPage{head_of(c, sequence, kv_head, key), c.p->blocks * CACHE_BLOCK};
}

inline void find_run(thread StridedRun<half>& r, Cached c, int sequence, int kv_head, int key) {
  device const half* head = head_of(c, sequence, kv_head, key);
  int size = c.p->heads.size;
  r = StridedRun<half>{head, head + LANES * size, LANES, size, 1, LANES, size};
}

inline float final_score(Cached c, float score, int token, int head, int key) {
  return c.p->softcap != 0.0f ? c.p->softcap * apply_unary(FUNC_Tanh, score / c.p->softcap) : score;
}

// A sink is the score of one more key, whose value is zeros.
inline float sink_of(Cached c, int head) { return c.p->has_sinks != 0 ? c.sinks[head] : -INFINITY; }

// Keys that are ordinary values. Tokens are numbered through the whole batch.

struct Attention {
  Heads heads;
  Division division;
  int tokens, keys, causal;
  int radius;                   // or 0; with one, the mask is the bias, and its stride along tokens is -1
  int sequences;                // -1 unless ragged
  int masked, mask_strides[4];  // along the batch, heads, tokens and keys
};

struct Plain {
  constant Attention* p;
  device const float* keys;
  device const float* values;
  device const int* ends;
  device const float* mask;
  device int* fault;
};

inline Span span_of(Plain a, int index) {
  constant Attention& p = *a.p;
  int token = index % p.tokens, previous = 0;
  Span s = {index / p.tokens, 0, p.keys};
  for (int i = 0; i < p.sequences; i++) {
    if (a.ends[i] < previous) *a.fault = 1;
    previous = a.ends[i];
    if (previous <= token) s.sequence = s.first = max(s.first, previous);
    else s.end = min(s.end, previous);
  }
  if (p.sequences >= 0 && previous != p.tokens) *a.fault = 1;
  if (p.causal != 0) s.end = token + 1;
  if (p.radius != 0) s.first = max(s.first, token - p.radius), s.end = min(s.end, token + p.radius + 1);
  return s;
}

inline bool is_tiled(Plain a, constant Division& v, int token) { return MATRIX_CORES && v.tiled_from != 0; }

inline void find_run(thread StridedRun<float>& r, Plain a, int sequence, int kv_head, int key) {
  constant Attention& p = *a.p;
  int apart = p.heads.kv_heads * p.heads.size, start = ((p.sequences >= 0 ? 0 : sequence) * p.keys + key) * apart + kv_head * p.heads.size;
  r = StridedRun<float>{a.keys + start, a.values + start, p.keys - key, p.heads.size, apart, 1, apart};
}

inline float final_score(Plain a, float score, int token, int head, int key) {
  constant Attention& p = *a.p;
  constant int* strides = p.mask_strides;
  if (p.masked == 0) return score;
  return score + a.mask[token / p.tokens * strides[0] + head * strides[1] + token % p.tokens * strides[2] + key * strides[3] + p.radius];
}

inline float sink_of(Plain a, int head) { return -INFINITY; }
