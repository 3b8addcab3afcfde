// Sparse attention, and the index that chooses its groups. An index is stored as its shape says.
constant constexpr int GROUP = 4;
constant constexpr int PAGE_GROUPS = LANES / GROUP;

struct Grouping {
  Paging paging;
  int k;            // the length of a token's list
  int first_token;  // of those that this dispatch takes
};

inline int whole_groups(constant Paging& p, int position, device int* fault) {
  return (checked_index(position, p.table_width * LANES, fault) + 1) / GROUP;
}

inline ulong start_of_key(constant Paging& p, device const int* pages, int own, device int* fault) {
  return ulong(checked_index(pages[own / PAGE_GROUPS], p.pages, fault) * PAGE_GROUPS + own % PAGE_GROUPS) * ulong(p.heads.size);
}

// A thread takes an element of a key.
kernel void write_index(constant Grouping& g [[buffer(0)]], device float* index [[buffer(1)]], device const float* keys [[buffer(2)]],
                        device const int* sequences [[buffer(3)]], device const int* positions [[buffer(4)]],
                        device const int* table [[buffer(5)]], device int* fault [[buffer(6)]], POSITION) {
  constant Paging& p = g.paging;
  int e = element_of(group, member), token = e / p.heads.size;
  if (token >= p.tokens) return;
  int position = checked_index(positions[token], p.table_width * LANES, fault);
  ulong key = start_of_key(p, pages_of(p, table, sequences[token], fault), position / GROUP, fault);
  if (position % GROUP == GROUP - 1) index[key + ulong(e % p.heads.size)] = keys[e];
}

// A thread scores one group for the token of its row of the grid, as an integer in the same order.
kernel void score_groups(constant Grouping& g [[buffer(0)]], device const float* queries [[buffer(1)]], device const float* index [[buffer(2)]],
                         device const int* sequences [[buffer(3)]], device const int* positions [[buffer(4)]],
                         device const int* table [[buffer(5)]], device uint* scores [[buffer(6)]], device int* fault [[buffer(7)]], POSITION) {
  constant Paging& p = g.paging;
  int own = element_of(group, member), token = g.first_token + int(group.y), whole = whole_groups(p, positions[token], fault), size = p.heads.size;
  device const int* pages = pages_of(p, table, sequences[token], fault);
  if (whole <= g.k || own >= whole) return;
  device const float* key = index + start_of_key(p, pages, own, fault);
  float score = 0.0f;
  for (int h = 0; h < p.heads.heads; h++) {
    float product = 0.0f;
    for (int d = 0; d < size; d++) product += queries[(token * p.heads.heads + h) * size + d] * key[d];
    score += greater(product, 0.0f);
  }
  scores[int(group.y) * p.table_width * PAGE_GROUPS + own] = order_of(score);
}

// Returns the sum of x over the threads before this one.
inline int sum_before(int x, threadgroup int* each, uint member) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  each[member] = x;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  int sum = 0;
  for (uint i = 0; i < member; i++) sum += each[i];
  return sum;
}

// A threadgroup takes a token, and a thread a run of its groups. The k'th best score is found bit by bit.
kernel void choose_groups(constant Grouping& g [[buffer(0)]], device const uint* scores [[buffer(1)]], device const int* positions [[buffer(2)]],
                          device int* lists [[buffer(3)]], device int* fault [[buffer(4)]], POSITION) {
  threadgroup float parts[PARTS];
  threadgroup int each[THREADS];
  int token = g.first_token + int(group.x), whole = whole_groups(g.paging, positions[token], fault);
  lists += token * g.k;
  if (whole <= g.k) {
    for (int i = int(member); i < g.k; i += THREADS) lists[i] = i < whole ? i : -1;
    return;
  }
  scores += int(group.x) * g.paging.table_width * PAGE_GROUPS;
  int run = (whole + THREADS - 1) / THREADS, first = min(int(member) * run, whole), end = min(first + run, whole);
  uint least = 0u;
  for (uint bit = 0x80000000u; bit != 0u; bit >>= 1) {
    int count = 0;
    for (int i = first; i < end; i++) count += int(scores[i] >= (least | bit));
    if (group_sum(float(count), parts, member) >= float(g.k)) least |= bit;
  }
  int above = 0, equal = 0;
  for (int i = first; i < end; i++) above += int(scores[i] > least), equal += int(scores[i] == least);
  int ties = g.k - int(group_sum(float(above), parts, member));
  above = sum_before(above, each, member), equal = sum_before(equal, each, member);
  for (int i = first; i < end; i++) {
    if (scores[i] > least || (scores[i] == least && equal < ties)) lists[above + min(equal, ties)] = i;
    above += int(scores[i] > least), equal += int(scores[i] == least);
  }
}

// Element d of the key or the value in a slot of one head's page.
inline float cached_element(constant Paging& p, device const half* head, int slot, int d, bool value) {
  int padded = p.blocks > 0 ? p.blocks * CACHE_BLOCK : p.heads.size, at = value ? (LANES + slot) * padded + d : d * LANES + slot;
  if (p.blocks == 0) return float(head[at]);
  return float(((device const char*)head)[at]) * float(head[LANES * (padded + (value ? p.blocks : 0) + d / CACHE_BLOCK) + slot]);
}

// A threadgroup takes a token and up to four query heads of one KV head, which are the lanes of a float4.
// In each run of THREADS keys, a thread first scores one key, and then sums one element of all the values.
kernel void attend_sparsely(constant Grouping& g [[buffer(0)]], device const float* queries [[buffer(1)]], device const half* cache [[buffer(2)]],
                            device const int* sequences [[buffer(3)]], device const int* positions [[buffer(4)]],
                            device const int* table [[buffer(5)]], device const int* lists [[buffer(6)]], device float* out [[buffer(7)]],
                            device int* fault [[buffer(8)]], POSITION) {
  threadgroup float4 weights[THREADS];
  threadgroup float4 peaks[PARTS];
  threadgroup int pages_read[THREADS];
  threadgroup int slots[THREADS];
  constant Paging& p = g.paging;
  int token = int(group.x), kv_head = int(group.y), own = int(member), size = p.heads.size, sharing = p.heads.heads / p.heads.kv_heads;
  int heads = min(sharing - 4 * int(group.z), 4), row = (token * p.heads.heads + kv_head * sharing + 4 * int(group.z)) * size;
  int end = checked_index(positions[token], p.table_width * LANES, fault) + 1, whole = end / GROUP;
  int listed = min(whole, g.k) * GROUP, count = listed + end % GROUP;
  device const int* pages = pages_of(p, table, sequences[token], fault);

  float4 greatest = float4(-3e38f), total = float4(0.0f), sum = float4(0.0f);  // finite, so that -Inf weighs zero
  for (int run = 0; run < count; run += THREADS) {
    float4 scores = float4(-INFINITY);
    int i = run + own;
    if (i < count) {
      int position = (i < listed ? checked_index(lists[token * g.k + i / GROUP], whole, fault) : whole) * GROUP + i % GROUP;
      pages_read[own] = pages[position / LANES];
      slots[own] = position % LANES;
      device const half* head = cache + start_of_head(p, pages_read[own], kv_head, fault);
      scores = float4(0.0f);
      for (int d = 0; d < size; d++) {
        float key = cached_element(p, head, position % LANES, d, false);
        for (int h = 0; h < 4; h++) scores[h] += queries[row + min(h, heads - 1) * size + d] * key;
      }
      scores = scores * p.heads.scale;
    }
    float4 earlier = greatest, peak = simd_max(scores);
    if (own % LANES == 0) peaks[own / LANES] = peak;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int part = 0; part < PARTS; part++) greatest = fmax(greatest, peaks[part]);
    weights[own] = exp(scores - greatest);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    float4 fade = exp(earlier - greatest);
    total *= fade;
    sum *= fade;
    for (int j = 0; j < min(count - run, int(THREADS)) && own < size; j++) {
      total += weights[j];
      sum += weights[j] * cached_element(p, cache + start_of_head(p, pages_read[j], kv_head, fault), slots[j], own, true);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  for (int h = 0; h < heads && own < size; h++) out[row + h * size + own] = sum[h] / total[h];
}
