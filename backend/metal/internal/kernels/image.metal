// Pooling and resizing of images [batch][channels][height][width]. A pair is height, then width.
struct Window {
  int count;  // of output elements
  int in_size[2], out_size[2], taps[2], strides[2], padding[2];
  int variant;  // a mean rather than a maximum; bilinear rather than nearest
};

// Where a tap of the window at an output pixel falls in an input channel, or -1 in the padding.
inline int tapped_pixel(constant Window& p, int pixel, int tap) {
  int y = pixel / p.out_size[1] * p.strides[0] - p.padding[0] + tap / p.taps[1];
  int x = pixel % p.out_size[1] * p.strides[1] - p.padding[1] + tap % p.taps[1];
  return uint(y) < uint(p.in_size[0]) && uint(x) < uint(p.in_size[1]) ? y * p.in_size[1] + x : -1;
}

kernel void pool_windows(constant Window& p [[buffer(0)]], device const float* x [[buffer(1)]], device float* out [[buffer(2)]],
                         POSITION) {
  int e = element_of(group, member), taps = p.taps[0] * p.taps[1], out_area = p.out_size[0] * p.out_size[1];
  if (e >= p.count) return;
  x += e / out_area * p.in_size[0] * p.in_size[1];
  Sum sum = Sum{0.0f, 0.0f};
  float greatest = -INFINITY;
  for (int tap = 0; tap < taps; tap++) {
    int source = tapped_pixel(p, e % out_area, tap);
    if (source < 0) continue;
    sum = plus(sum, x[source]);
    greatest = greater(greatest, x[source]);
  }
  out[e] = p.variant != 0 ? sum.total / float(taps) : greatest;
}

// The two input pixels around the centre of an output pixel, along one axis.
struct Between { int first, second; float share; };

inline Between centre_of(int i, int from, int to) {
  long twice = long(2 * i + 1) * long(from) - long(to), unit = 2 * long(to);  // the centre is twice / unit
  if (twice < 0) twice = 0;
  int first = int(twice / unit);
  return Between{first, min(first + 1, from - 1), float(twice % unit) / float(unit)};
}

kernel void resize_images(constant Window& p [[buffer(0)]], device const float* x [[buffer(1)]], device float* out [[buffer(2)]],
                          POSITION) {
  int e = element_of(group, member), width = p.in_size[1];
  if (e >= p.count) return;
  int y = e / p.out_size[1] % p.out_size[0], across = e % p.out_size[1];
  x += e / p.out_size[1] / p.out_size[0] * p.in_size[0] * width;
  if (p.variant == 0) {
    out[e] = x[long(y) * p.in_size[0] / p.out_size[0] * width + long(across) * width / p.out_size[1]];
    return;
  }
  Between v = centre_of(y, p.in_size[0], p.out_size[0]), h = centre_of(across, width, p.out_size[1]);
  float top = x[v.first * width + h.first] * (1.0f - h.share) + x[v.first * width + h.second] * h.share;
  float bottom = x[v.second * width + h.first] * (1.0f - h.share) + x[v.second * width + h.second] * h.share;
  out[e] = top * (1.0f - v.share) + bottom * v.share;
}
