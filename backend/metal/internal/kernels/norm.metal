// RMSNorm, LayerNorm and GroupNorm. A threadgroup takes one run of `size`
// elements, in which the channel advances every `area`.
struct Norm { int size, area, channels, centred; float epsilon; };

kernel void normalize_runs(constant Norm& p [[buffer(0)]], device const float* x [[buffer(1)]], device const float* scale [[buffer(2)]],
                           device const float* shift [[buffer(3)]], device float* out [[buffer(4)]], POSITION) {
  threadgroup float parts[PARTS];
  int first = int(group.x) * p.size + int(member), end = (int(group.x) + 1) * p.size;
  float mean = 0.0f;
  Sum sum = Sum{0.0f, 0.0f}, squares = sum;
  if (p.centred != 0) {
    for (int i = first; i < end; i += THREADS) sum = plus(sum, x[i]);
    mean = group_sum(sum.total, parts, member) / float(p.size);
  }
  for (int i = first; i < end; i += THREADS) squares = plus(squares, (x[i] - mean) * (x[i] - mean));
  float factor = 1.0f / sqrt(group_sum(squares.total, parts, member) / float(p.size) + p.epsilon);
  for (int i = first; i < end; i += THREADS) {
    int channel = i / p.area % p.channels;
    out[i] = (x[i] - mean) * factor * scale[channel] + (p.centred != 0 ? shift[channel] : 0.0f);
  }
}
