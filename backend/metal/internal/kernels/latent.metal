// Latent attention. A page is [32 slots][latent + key].
// In Paging, the size of the heads is the latent's.
struct Latents { Paging paging; Division division; int key; };

inline ulong start_of_latents(constant Latents& p, int page, device int* fault) {
  return ulong(checked_index(page, p.paging.pages, fault)) * ulong(LANES * (p.paging.heads.size + p.key));
}

// A thread takes one element.
kernel void write_latents(constant Latents& p [[buffer(0)]], device half* cache [[buffer(1)]], device const float* latents [[buffer(2)]],
                          device const float* keys [[buffer(3)]], device const int* sequences [[buffer(4)]],
                          device const int* positions [[buffer(5)]], device const int* table [[buffer(6)]],
                          device int* fault [[buffer(7)]], POSITION) {
  int latent = p.paging.heads.size, size = latent + p.key, e = element_of(group, member), token = e / size, d = e % size;
  if (token >= p.paging.tokens) return;
  int position = checked_index(positions[token], p.paging.table_width * LANES, fault);
  cache += start_of_latents(p, pages_of(p.paging, table, sequences[token], fault)[position / LANES], fault);
  cache[position % LANES * size + d] = saturated(d < latent ? latents[token * latent + d] : keys[token * p.key + d - latent]);
}

constant constexpr int MAX_LATENT = 512, MAX_LATENT_KEY = 256, LANE_LATENTS = MAX_LATENT / LANES;

// Adds up x over the SIMD-groups, lane by lane.
inline float4 pooled_sum(float4 x, threadgroup float4* pool, uint member) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  pool[member] = x;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  float4 sum = float4(0.0f);
  for (int i = 0; i < PARTS; i++) sum += pool[int(member) % LANES + LANES * i];
  return sum;
}

// A threadgroup takes one token, four heads, which are the lanes of a float4, and a split of the keys, at which
// its SIMD-groups take turns. A lane has every 32nd element of a latent, which it reads once for the score and the sum.
kernel void attend_latents(constant Latents& p [[buffer(0)]], device const float* queries [[buffer(1)]], device const half* cache [[buffer(2)]],
                           device const float* key_queries [[buffer(3)]], device const int* sequences [[buffer(4)]],
                           device const int* positions [[buffer(5)]], device const int* table [[buffer(6)]],
                           device float* out [[buffer(7)]], device float* scratch [[buffer(8)]], device int* fault [[buffer(9)]], POSITION) {
  threadgroup float4 scaled[MAX_LATENT + MAX_LATENT_KEY];
  threadgroup float4 pool[THREADS];
  int heads = p.paging.heads.heads, latent = p.paging.heads.size, size = latent + p.key;
  int first_head = 4 * int(group.y), first_row = int(group.x) * heads, lane = int(member) % LANES, turn = int(member) / LANES;
  for (int d = int(member); d < size; d += THREADS) {
    float4 four;
    for (int h = 0; h < 4; h++) {
      int row = first_row + min(first_head + h, heads - 1);
      four[h] = d < latent ? queries[row * latent + d] : key_queries[row * p.key + d - latent];
    }
    scaled[d] = four * p.paging.heads.scale;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  Span seen = split_of(Span{0, 0, checked_index(positions[group.x], p.paging.table_width * LANES, fault) + 1}, p.division, int(group.z));
  device const int* pages = pages_of(p.paging, table, sequences[group.x], fault);
  float4 greatest = float4(-3e38f), total = float4(0.0f), sums[LANE_LATENTS];
  UNROLL for (int i = 0; i < LANE_LATENTS; i++) sums[i] = float4(0.0f);
  for (int key = seen.first + turn; key < seen.end; key += PARTS) {
    device const half* row = cache + start_of_latents(p, pages[key / LANES], fault) + key % LANES * size;
    float own[LANE_LATENTS];
    float4 score = float4(0.0f);
    UNROLL for (int i = 0; i < LANE_LATENTS; i++) {
      int d = i * LANES + lane;
      own[i] = d < latent ? float(row[d]) : 0.0f;
      if (d < latent) score += scaled[d] * own[i];
    }
    for (int d = latent + lane; d < size; d += LANES) score += scaled[d] * float(row[d]);
    score = simd_sum(score);
    float4 raised = fmax(greatest, score), fade = exp(greatest - raised), weight = exp(score - raised);
    greatest = raised;
    total = total * fade + weight;
    UNROLL for (int i = 0; i < LANE_LATENTS; i++) sums[i] = sums[i] * fade + weight * own[i];
  }

  pool[member] = greatest;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  float4 top = greatest;
  for (int i = 0; i < PARTS; i++) top = fmax(top, pool[LANES * i]);
  float4 fade = exp(greatest - top);
  total = pooled_sum(total * fade, pool, member);

  // A SIMD-group stores a head.
  bool stores = turn < min(heads - first_head, 4);
  device float* result = result_of(Results{out, scratch}, p.division, latent, first_row + first_head + (stores ? turn : 0), int(group.z));
  if (stores && lane < 2 && p.division.splits > 1) result[latent + lane] = lane == 0 ? top[turn] : total[turn];
  UNROLL for (int i = 0; i < LANE_LATENTS; i++) {
    float4 sum = pooled_sum(sums[i] * fade, pool, member);
    if (stores && i * LANES + lane < latent) result[i * LANES + lane] = sum[turn] / total[turn];
  }
}
