// Ops on images [batch][channels][height][width]. A pair is height, then width.
struct Window {
  int count;  // of output elements
  int groups, in_channels, out_channels;
  int in_size[2], out_size[2], taps[2], strides[2], padding[2], dilation[2];
  int variant;  // a mean rather than a maximum; bilinear rather than nearest
};

// Where a tap of the window at an output pixel falls in an input channel, or -1 in the padding.
inline int tapped_pixel(constant Window& p, int pixel, int tap) {
  int y = pixel / p.out_size[1] * p.strides[0] - p.padding[0] + tap / p.taps[1] * p.dilation[0];
  int x = pixel % p.out_size[1] * p.strides[1] - p.padding[1] + tap % p.taps[1] * p.dilation[1];
  return uint(y) < uint(p.in_size[0]) && uint(x) < uint(p.in_size[1]) ? y * p.in_size[1] + x : -1;
}

struct ConvBlock {
  Window window;
  int has_scale, has_shift, has_residual, activation;
};

// A convolution is the product of a group's filters with the windows, which are
// gathered tile by tile. group.z is the image and the group.
kernel void convolve(constant ConvBlock& p [[buffer(0)]], device const float* x [[buffer(1)]], device const float* filters [[buffer(2)]],
                     device const float* scale [[buffer(3)]], device const float* shift [[buffer(4)]],
                     device const float* residual [[buffer(5)]], device float* out [[buffer(6)]], POSITION) {
  threadgroup float a[TILE_M * TILE_K];
  threadgroup float b[TILE_K * TILE_N];
  constant Window& w = p.window;
  int taps = w.taps[0] * w.taps[1], in_area = w.in_size[0] * w.in_size[1], out_area = w.out_size[0] * w.out_size[1];
  int depth = w.in_channels / w.groups, count = w.out_channels / w.groups, length = depth * taps;
  int rows = int(group.y) * TILE_M, pixel = int(group.x) * TILE_N + int(member) % TILE_N, first_channel = int(group.z) % w.groups * count;
  x += int(group.z) * depth * in_area;
  filters += first_channel * length;

  Tile tile;
  tile_clear(tile);
  for (int k = 0; k < length; k += TILE_K) {
    for (int i = int(member); i < TILE_M * TILE_K; i += TILE_THREADS)
      a[i] = rows + i / TILE_K < count && k + i % TILE_K < length ? filters[(rows + i / TILE_K) * length + k + i % TILE_K] : 0.0f;
    for (int i = int(member); i < TILE_K * TILE_N; i += TILE_THREADS) {
      int along = k + i / TILE_N, source = along < length && pixel < out_area ? tapped_pixel(w, pixel, along % taps) : -1;
      b[i] = source >= 0 ? x[along / taps * in_area + source] : 0.0f;
    }
    tile_step(tile, a, b, member);
  }
  tile_finish(tile, b, member);
  for (int i = int(member); i < TILE_M * TILE_N && pixel < out_area && rows + i / TILE_N < count; i += TILE_THREADS) {
    int channel = first_channel + rows + i / TILE_N, e = (int(group.z) * count + rows + i / TILE_N) * out_area + pixel;
    float y = b[i];
    if (p.has_scale != 0) y *= scale[channel];
    if (p.has_shift != 0) y += shift[channel];
    if (p.has_residual != 0) y += residual[e];
    out[e] = apply_unary(p.activation, y);
  }
}

// A thread sums the input pixels whose taps reach its output pixel.
kernel void convolve_back(constant Window& p [[buffer(0)]], device const float* x [[buffer(1)]], device const float* filters [[buffer(2)]],
                          device float* out [[buffer(3)]], POSITION) {
  int e = element_of(group, member);
  if (e >= p.count) return;
  int taps = p.taps[0] * p.taps[1], in_area = p.in_size[0] * p.in_size[1], out_area = p.out_size[0] * p.out_size[1];
  int depth = p.in_channels / p.groups, count = p.out_channels / p.groups, plane = e / out_area;
  x += plane / count * depth * in_area;
  filters += (plane % p.out_channels / count * depth * count + plane % count) * taps;
  float sum = 0.0f;
  for (int tap = 0; tap < taps; tap++) {
    int y = e % out_area / p.out_size[1] + p.padding[0] - tap / p.taps[1] * p.dilation[0];
    int across = e % p.out_size[1] + p.padding[1] - tap % p.taps[1] * p.dilation[1];
    if (y < 0 || across < 0 || y % p.strides[0] != 0 || across % p.strides[1] != 0) continue;
    y /= p.strides[0];
    across /= p.strides[1];
    if (y >= p.in_size[0] || across >= p.in_size[1]) continue;
    for (int c = 0; c < depth; c++) sum += x[c * in_area + y * p.in_size[1] + across] * filters[c * count * taps + tap];
  }
  out[e] = sum;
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
