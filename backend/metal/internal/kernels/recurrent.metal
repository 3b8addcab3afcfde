// The recurrent ops. The adjacent tokens that write one slot are a segment.
constant constexpr int FRESH = -1;
constant constexpr int MAX_TAPS = 10;

// Reports whether a token's slots exist, and fails the run if not.
inline bool has_slots(int from, int to, int slots, device int* fault) {
  return checked_index(to, slots, fault) == to && (from == FRESH || checked_index(from, slots, fault) == from);
}

struct ShortConv { int tokens, slots, channels, taps, activation; };

// A thread has one channel of one token, and a window of rows, the oldest first. That
// of a segment's first token does all that touches the state, so that a slot can be
// rewritten in place.
kernel void convolve_short(constant ShortConv& p [[buffer(0)]], device float* state [[buffer(1)]], device const float* x [[buffer(2)]],
                           device const float* weight [[buffer(3)]], device const int* from [[buffer(4)]],
                           device const int* to [[buffer(5)]], device float* out [[buffer(6)]], device int* fault [[buffer(7)]],
                           POSITION) {
  int e = element_of(group, member), channel = e % p.channels, token = e / p.channels, kept = p.taps - 1;
  if (token >= p.tokens || !has_slots(from[token], to[token], p.slots, fault)) return;
  int earlier = 0;
  while (earlier < min(token, kept) && to[token - earlier - 1] == to[token]) earlier++;
  weight += channel * p.taps;
  if (earlier == kept) {
    float sum = 0.0f;
    for (int tap = 0; tap < p.taps; tap++) sum += weight[tap] * x[e + (tap - kept) * p.channels];
    out[e] = apply_unary(p.activation, sum);
  }
  if (earlier > 0) return;

  ulong slot_size = ulong(kept * p.channels);
  float window[2 * MAX_TAPS];
  for (int i = 0; i < kept; i++) window[i] = from[token] == FRESH ? 0.0f : state[ulong(from[token]) * slot_size + ulong(i * p.channels + channel)];
  int count = 0;
  while (token + count < p.tokens && to[token + count] == to[token]) count++;
  for (int i = 0; i < min(count, kept); i++) {
    window[kept + i] = x[e + i * p.channels];
    float sum = 0.0f;
    for (int tap = 0; tap < p.taps; tap++) sum += weight[tap] * window[i + tap];
    out[e + i * p.channels] = apply_unary(p.activation, sum);
  }
  for (int i = 0; i < kept; i++)
    state[ulong(to[token]) * slot_size + ulong(i * p.channels + channel)] = count < kept ? window[count + i] : x[e + (count - kept + i) * p.channels];
}

// The gated delta rule, token by token. Apple's GPUs multiply matrices on their ordinary
// F32 units, so the chunked form would only add work.
//
// A slot is [heads][value_size][key_size]. A SIMD-group holds four of a head's columns,
// the lanes of a float4, for a whole segment, with every 32nd row on one lane. The
// threadgroups along z take turns at the segments.
struct Delta {
  int tokens, slots, turns;
  int heads, key_heads, key_size, value_size;
  float epsilon;
};

constant constexpr int DELTA_THREADS = 128;

template <int ROWS>
inline void step_segment(constant Delta& p, device float* state, device const float* rows, device const float* decays,
                         device const float* rates, device float* out, int first, int end, int from, int to, uint3 group, uint member) {
  int lane = int(member) % LANES, head = int(group.y), column = (int(group.x) * DELTA_THREADS + int(member)) / LANES * 4;
  int columns = min(p.value_size - column, 4), keys = p.key_heads * p.key_size;
  if (columns <= 0) return;
  ulong slot_size = ulong(p.heads * p.value_size * p.key_size);
  state += (head * p.value_size + column) * p.key_size + lane;

  float4 held[ROWS];
  for (int r = 0; r < ROWS; r++)
    for (int c = 0; c < 4; c++)
      if (from == FRESH || c >= columns || r * LANES + lane >= p.key_size) held[r][c] = 0.0f;
      else held[r][c] = state[ulong(from) * slot_size + ulong(c * p.key_size + r * LANES)];

  for (int token = first; token < end; token++) {
    device const float* row = rows + token * (2 * keys + p.heads * p.value_size);
    device const float* query = row + head % p.key_heads * p.key_size + lane;
    float k[ROWS];
    float4 products = float4(0.0f), recalled = float4(0.0f), found = float4(0.0f), values = float4(0.0f);
    for (int r = 0; r < ROWS; r++) {
      bool inside = r * LANES + lane < p.key_size;
      float q = inside ? query[r * LANES] : 0.0f;
      k[r] = inside ? query[keys + r * LANES] : 0.0f;
      products += float4{q * q, k[r] * k[r], q * k[r], 0.0f};
      recalled += k[r] * held[r];
      found += q * held[r];
    }
    for (int c = 0; c < 4; c++) values[c] = c < columns ? row[2 * keys + head * p.value_size + column + c] : 0.0f;
    products = simd_sum(products);
    float decay = exp(decays[token * p.heads + head]), key_scale = 1.0f / sqrt(products.y + p.epsilon);
    float4 changes = (values - simd_sum(recalled) * (decay * key_scale)) * (rates[token * p.heads + head] * key_scale);
    for (int r = 0; r < ROWS; r++) held[r] = held[r] * decay + k[r] * changes;
    float4 results = (simd_sum(found) * decay + products.z * changes) / (sqrt(products.x + p.epsilon) * sqrt(float(p.key_size)));
    if (lane < columns) out[(token * p.heads + head) * p.value_size + column + lane] = results[lane];
  }

  for (int r = 0; r < ROWS; r++)
    for (int c = 0; c < 4; c++)
      if (c < columns && r * LANES + lane < p.key_size) state[ulong(to) * slot_size + ulong(c * p.key_size + r * LANES)] = held[r][c];
}

kernel void step_delta(constant Delta& p [[buffer(0)]], device float* state [[buffer(1)]], device const float* rows [[buffer(2)]],
                       device const float* decays [[buffer(3)]], device const float* rates [[buffer(4)]],
                       device const int* from [[buffer(5)]], device const int* to [[buffer(6)]], device float* out [[buffer(7)]],
                       device int* fault [[buffer(8)]], POSITION) {
  for (int first = 0, end = 0, segment = 0; first < p.tokens; first = end, segment++) {
    bool valid = true;
    for (; end < p.tokens && to[end] == to[first]; end++) valid = has_slots(from[end], to[end], p.slots, fault) && valid;
    if (!valid || segment % p.turns != int(group.z)) continue;
    if (p.key_size <= 4 * LANES) step_segment<4>(p, state, rows, decays, rates, out, first, end, from[first], to[first], group, member);
    else step_segment<8>(p, state, rows, decays, rates, out, first, end, from[first], to[first], group, member);
  }
}
