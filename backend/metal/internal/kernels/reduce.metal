// Ops along an axis of a value [outer][size][inner]. A SIMD-group takes one line.
struct Lines { int count, size, inner, kind; };

inline int start_of_line(constant Lines& p, int line) { return line / p.inner * p.size * p.inner + line % p.inner; }

kernel void reduce_lines(constant Lines& p [[buffer(0)]], device const float* x [[buffer(1)]], device uint* out [[buffer(2)]],
                         POSITION) {
  int line = element_of(group, member) / LANES, lane = int(member) % LANES;
  if (line >= p.count) return;
  x += start_of_line(p, line);
  Sum own = Sum{0.0f, 0.0f};
  float direction = p.kind == REDUCE_MIN ? -1.0f : 1.0f;
  Best best = Best{0u, 0};
  for (int i = lane; i < p.size; i += LANES) {
    own = plus(own, x[i * p.inner]);
    best = better(best, Best{order_of(direction * x[i * p.inner]), i});
  }
  float sum = simd_sum(own.total);
  best = simd_best(best);
  float extreme = p.size > 0 ? x[best.index * p.inner] : -direction * INFINITY;
  float result = p.kind == REDUCE_SUM ? sum : p.kind == REDUCE_MEAN ? sum / float(p.size) : extreme;
  if (lane == 0) out[line] = p.kind == REDUCE_ARGMAX ? uint(best.index) : as_type<uint>(result);
}

kernel void sum_lines(constant Lines& p [[buffer(0)]], device const float* x [[buffer(1)]], device float* out [[buffer(2)]],
                      POSITION) {
  int line = element_of(group, member) / LANES, lane = int(member) % LANES;
  if (line >= p.count) return;
  Sum before = Sum{0.0f, 0.0f};
  for (int first = 0; first < p.size; first += LANES) {
    bool inside = first + lane < p.size;
    int i = start_of_line(p, line) + (first + lane) * p.inner;
    float sum = simd_prefix_inclusive_sum(inside ? x[i] : 0.0f);
    if (inside) out[i] = plus(before, sum).total;
    before = plus(before, simd_shuffle(sum, ushort(LANES - 1)));
  }
}

// A thread takes one line. Elements travel as bits.
struct Fold { int count, size, inner, func, integers, running, neutral; };

kernel void fold_lines(constant Fold& p [[buffer(0)]], device const uint* x [[buffer(1)]], device uint* out [[buffer(2)]], POSITION) {
  int line = element_of(group, member);
  if (line >= p.count) return;
  uint total = p.integers != 0 ? uint(p.neutral) : as_type<uint>(float(p.neutral));
  for (int j = 0; j < p.size; j++) {
    int i = (line / p.inner * p.size + j) * p.inner + line % p.inner;
    total = apply_to_bits(p.func, p.integers, total, x[i]);
    if (p.running != 0) out[i] = total;
  }
  if (p.running == 0) out[line] = total;
}

// Ops along the last axis.

kernel void softmax_rows(constant Rows& p [[buffer(0)]], device const float* x [[buffer(1)]], device float* out [[buffer(2)]],
                         POSITION) {
  threadgroup int ranks[2 * PARTS];
  threadgroup float parts[PARTS];
  x += int(group.x) * p.size;
  out += int(group.x) * p.size;
  Best best = Best{0u, 0};
  for (int i = int(member); i < p.size; i += THREADS) best = better(best, Best{order_of(x[i]), i});
  float greatest = x[group_best(best, ranks, member).index];
  Sum own = Sum{0.0f, 0.0f};
  for (int i = int(member); i < p.size; i += THREADS) own = plus(own, exp(x[i] - greatest));
  float sum = group_sum(own.total, parts, member);
  for (int i = int(member); i < p.size; i += THREADS) out[i] = exp(x[i] - greatest) / sum;
}
