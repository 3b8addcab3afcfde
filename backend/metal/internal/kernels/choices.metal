// The steps of a mixture of experts that read no weights. See experts.metal.

// A threadgroup lists the choices of one expert in their order, and cuts them into buckets.
// An expert's buckets begin at its number plus the whole buckets before its choices, so that
// no two overlap, and those that it does not need are left empty.
kernel void group_choices(constant Choices& p [[buffer(0)]], device const int* chosen [[buffer(1)]], device int* scratch [[buffer(2)]],
                          device int* fault [[buffer(3)]], POSITION) {
  int expert = int(group.x), lane = int(member), first = 0;
  for (int i = lane; i < p.choices; i += LANES) first += checked_index(chosen[i], p.experts, fault) < expert ? 1 : 0;
  first = simd_sum(first);
  int end = first;
  for (int start = 0; start < p.choices; start += LANES) {
    int own = start + lane < p.choices && checked_index(chosen[start + lane], p.experts, fault) == expert ? 1 : 0;
    int rank = simd_prefix_inclusive_sum(own);
    if (own != 0) scratch[p.order_at + end + rank - 1] = start + lane;
    end += simd_shuffle(rank, ushort(LANES - 1));
  }
  device Bucket* buckets = (device Bucket*)(scratch + p.buckets_at) + first / TILE_M + expert;
  for (int i = lane; i <= end / TILE_M - first / TILE_M; i += LANES)
    buckets[i] = Bucket{expert, first + i * TILE_M, min(end - first - i * TILE_M, int(TILE_M))};
}

struct Blend { int count, width, k; };

// Adds up each token's results by their shares.
kernel void blend_results(constant Blend& p [[buffer(0)]], device const float* results [[buffer(1)]], device const float* shares [[buffer(2)]],
                          device float* out [[buffer(3)]], POSITION) {
  int e = element_of(group, member), first = e / p.width * p.k;
  if (e >= p.count) return;
  float sum = 0.0f;
  for (int choice = first; choice < first + p.k; choice++) sum += shares[choice] * results[choice * p.width + e % p.width];
  out[e] = sum;
}
