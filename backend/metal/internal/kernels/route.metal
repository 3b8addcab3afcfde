// op.Route. A threadgroup is one SIMD-group, and takes a token. There are at most 32 groups of experts.
struct Route { int experts, k, sigmoid, normalize, biased, groups, chosen_groups; float scale, epsilon; };

struct Scores {
  device const float* logits;
  device const float* bias;
  float greatest, total;  // of the softmax
};

inline float score_of(constant Route& p, Scores s, int expert) {
  return p.sigmoid != 0 ? logistic(s.logits[expert]) : exp(s.logits[expert] - s.greatest) / s.total;
}

inline float biased_score(constant Route& p, Scores s, int expert) { return score_of(p, s, expert) + (p.biased != 0 ? s.bias[expert] : 0.0f); }

// The best expert that comes after another, among the groups whose bits are set.
inline Best next_best(constant Route& p, Scores s, uint groups, Best after, int lane) {
  Best own = Best{0u, 0x7fffffff};
  for (int e = lane; e < p.experts; e += LANES) {
    Best it = Best{order_of(biased_score(p, s, e)), e};
    if ((groups >> (e / (p.experts / p.groups)) & 1u) != 0u && better(it, after).index != e) own = better(own, it);
  }
  return simd_best(own);
}

kernel void route_tokens(constant Route& p [[buffer(0)]], device const float* logits [[buffer(1)]], device const float* bias [[buffer(2)]],
                         device float* shares [[buffer(3)]], device int* chosen [[buffer(4)]], POSITION) {
  int lane = int(member), first = int(group.x) * p.k;
  Scores s = {logits + int(group.x) * p.experts, bias, -INFINITY, 0.0f};
  for (int e = lane; e < p.experts; e += LANES) s.greatest = fmax(s.greatest, s.logits[e]);
  s.greatest = simd_max(s.greatest);
  for (int e = lane; e < p.experts; e += LANES) s.total += exp(s.logits[e] - s.greatest);
  s.total = simd_sum(s.total);

  Best start = Best{0xffffffffu, -1}, own_group = Best{0u, lane};
  for (int g = 0; g < p.groups && p.groups > 1; g++) {
    Best leader = next_best(p, s, 1u << g, start, lane);
    float sum = biased_score(p, s, leader.index);
    if (p.sigmoid != 0) sum += biased_score(p, s, next_best(p, s, 1u << g, leader, lane).index);
    if (lane == g) own_group.order = order_of(sum);
  }
  uint groups = 0u;
  for (int i = 0; i < p.chosen_groups; i++) {
    int g = simd_best(own_group).index;
    groups |= 1u << g;
    if (lane == g) own_group.order = 0u;
  }

  float total = p.epsilon;
  for (int i = 0; i < p.k; i++) {
    start = next_best(p, s, groups, start, lane);
    total += score_of(p, s, start.index);
    if (lane == i % LANES) chosen[first + i] = start.index;
  }
  for (int i = lane; i < p.k; i += LANES) shares[first + i] = score_of(p, s, chosen[first + i]) / (p.normalize != 0 ? total : 1.0f) * p.scale;
}
