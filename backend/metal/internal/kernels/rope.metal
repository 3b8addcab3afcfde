struct Rotation { int count, heads, size, pairs, halves; float scale; };

// A thread gives one element.
kernel void rotate_heads(constant Rotation& p [[buffer(0)]], device const float* x [[buffer(1)]], device const int* positions [[buffer(2)]],
                         device const float* frequencies [[buffer(3)]], device float* out [[buffer(4)]], POSITION) {
  int e = element_of(group, member), i = e % p.size;
  if (e >= p.count) return;
  if (i >= 2 * p.pairs) {
    out[e] = x[e];
    return;
  }
  int apart = p.halves != 0 ? p.pairs : 1, pair = p.halves != 0 ? i % p.pairs : i / 2;
  // There is no F64, so the angle is an F32 and its rounding error.
  float position = float(positions[e / p.size / p.heads]), angle = position * frequencies[pair];
  float rest = fma(position, frequencies[pair], -angle);
  float sine = sin(angle) * cos(rest) + cos(angle) * sin(rest), cosine = cos(angle) * cos(rest) - sin(angle) * sin(rest);
  out[e] = (x[e] * cosine + (i / apart % 2 == 0 ? -x[e + apart] : x[e - apart]) * sine) * p.scale;
}
