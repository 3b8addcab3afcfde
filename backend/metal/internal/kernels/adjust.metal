// Penalties, a bias and a mask for rows of logits. A threadgroup copies one span of a
// row, and then applies those of the row's edits that fall in it.

struct Adjusting { int vocabulary, span, sources, edits, masks; };

inline bool is_allowed(device const int* masks, int start, int token) {
  return start < 0 || ((masks[start + token / 32] >> (token % 32)) & 1) != 0;
}

kernel void adjust_rows(constant Adjusting& p [[buffer(0)]], device const float* logits [[buffer(1)]], device const int* table [[buffer(2)]],
                        device const int* tokens [[buffer(3)]], device const float* penalties [[buffer(4)]],
                        device const float* biases [[buffer(5)]], device const int* masks [[buffer(6)]], device float* out [[buffer(7)]],
                        device int* fault [[buffer(8)]], POSITION) {
  table += int(group.x) * ADJUST_COLUMNS;
  int source = table[ADJUST_SOURCE], first = table[ADJUST_FIRST_EDIT], edits = table[ADJUST_EDITS], mask = table[ADJUST_MASK];
  if (uint(source) >= uint(p.sources) || uint(first) > uint(p.edits) || uint(edits) > uint(p.edits - first) || mask >= p.masks) {
    *fault = 1;
    return;
  }
  logits += source * p.vocabulary;
  out += int(group.x) * p.vocabulary;
  int mask_start = mask < 0 ? -1 : mask * ((p.vocabulary + 31) / 32);
  int begin = int(group.y) * p.span, end = min(begin + p.span, p.vocabulary);
  for (int t = begin + int(member); t < end; t += THREADS) out[t] = is_allowed(masks, mask_start, t) ? logits[t] : -INFINITY;
  threadgroup_barrier(mem_flags::mem_device);
  for (int e = first + int(member); e < first + edits; e += THREADS) {
    int t = checked_index(tokens[e], p.vocabulary, fault);
    if (t < begin || t >= end || !is_allowed(masks, mask_start, t)) continue;
    out[t] = (logits[t] > 0.0f ? logits[t] / penalties[e] : logits[t] * penalties[e]) + biases[e];
  }
}
