// Sampling, by a threadgroup for each row. Each filter raises a floor under the
// logits, which is found without sorting.

struct Weighing {
  float greatest, temperature;
  uint least;  // the order of the least logit that survives
  float least_weight;
};

inline float weight_of(Weighing w, float logit) {
  float weight = exp((logit - w.greatest) / w.temperature);
  return order_of(logit) >= w.least && weight >= w.least_weight ? weight : 0.0f;
}

// Returns the order of the greatest logit at which the survivors from the top down
// reach the goal, in number or in weight. Each pass settles four more of its bits.
inline uint floor_reaching(device const float* logits, int size, Weighing w, bool counting, float goal, threadgroup float* parts,
                           uint member) {
  uint prefix = 0u;
  for (int shift = 28; shift >= 0; shift -= 4) {
    float bins[16];
    for (int digit = 0; digit < 16; digit++) bins[digit] = 0.0f;
    for (int i = int(member); i < size; i += THREADS) {
      uint digit = (order_of(logits[i]) ^ prefix) >> shift;
      if (digit < 16u) bins[digit] += counting ? 1.0f : weight_of(w, logits[i]);
    }
    int digit = 15;
    for (; digit > 0; digit--) {
      float mass = group_sum(bins[digit], parts, member);
      if (mass >= goal) break;
      goal -= mass;
    }
    prefix |= uint(digit) << shift;
  }
  return prefix;
}

inline float weight_between(device const float* logits, Weighing w, int first, int end, int apart) {
  float sum = 0.0f;
  for (int i = first; i < end; i += apart) sum += weight_of(w, logits[i]);
  return sum;
}

kernel void sample_rows(constant Rows& p [[buffer(0)]], device const float* logits [[buffer(1)]],
                        device const float* settings [[buffer(2)]], device int* out [[buffer(3)]], POSITION) {
  threadgroup int ranks[2 * PARTS];
  threadgroup float parts[PARTS];
  threadgroup float segments[THREADS];
  logits += int(group.x) * p.size;
  settings += int(group.x) * SAMPLE_SETTINGS;
  int own = int(member);

  Best best = Best{0u, 0};
  // A fault ranks with NaN, above everything.
  bool finite = settings[SAMPLE_FINITE] != 0.0f;
  for (int i = own; i < p.size; i += THREADS) best = better(best, Best{finite && isinf(logits[i]) ? 0xffffffffu : order_of(logits[i]), i});
  int choice = group_best(best, ranks, member).index;
  Weighing w = Weighing{logits[choice], settings[SAMPLE_TEMPERATURE], 0u, 0.0f};
  bool faulty = isnan(w.greatest) || isinf(w.greatest);
  if (faulty || !(w.temperature > 0.0f)) {
    if (own == 0) out[group.x] = faulty ? -1 : choice;
    return;
  }

  float top_k = floor(settings[SAMPLE_TOP_K]), top_p = settings[SAMPLE_TOP_P];
  if (top_k >= 1.0f && top_k < float(p.size)) w.least = floor_reaching(logits, p.size, w, true, top_k, parts, member);
  if (top_p > 0.0f && top_p < 1.0f) {
    float total = group_sum(weight_between(logits, w, own, p.size, THREADS), parts, member);
    w.least = max(w.least, floor_reaching(logits, p.size, w, false, top_p * total, parts, member));
  }
  if (settings[SAMPLE_MIN_P] > 0.0f) w.least_weight = fmin(settings[SAMPLE_MIN_P], 1.0f);

  // Each thread weighs a segment of the vocabulary, and the first walks to the draw.
  int span = (p.size + THREADS - 1) / THREADS;
  segments[own] = weight_between(logits, w, own * span, min((own + 1) * span, p.size), 1);
  float rest = settings[SAMPLE_DRAW] * group_sum(segments[own], parts, member);
  if (own != 0) return;
  int segment = 0;
  for (int i = 0; i < THREADS; i++) {
    if (!(segments[i] > 0.0f)) continue;
    segment = i;
    rest -= segments[i];
    if (rest < 0.0f) break;
  }
  rest += segments[segment];
  for (int i = segment * span; i < min((segment + 1) * span, p.size); i++) {
    float weight = weight_of(w, logits[i]);
    if (!(weight > 0.0f)) continue;
    choice = i;
    rest -= weight;
    if (rest < 0.0f) break;
  }
  out[group.x] = choice;
}
