// Convolutions, forwards and transposed, of images [batch][channels][height][width].
//
// Along an axis, the outputs of a transposed convolution that are a stride apart form a
// phase. Only some evenly spaced taps reach a phase, so it is a small ordinary convolution
// that walks its input backwards. A forward convolution has one phase.
struct ConvAxis {
  int in_size, out_size, taps, stride, padding, dilation;
  int phases, tap_step;  // 1 unless transposed
};

struct Convolution {
  ConvAxis y, x;
  int transposed, count;  // of output elements
  int groups, depth, width;  // a group's input and output channels
  int has_scale, has_shift, has_residual, activation;
};

// Tap i of output j of a phase is first_tap + i × tap_step of the filter, and
// falls on the input origin + j × stride + i × dilation.
struct Phase { int outputs, taps, first_tap, origin, stride, dilation; };

inline Phase phase_of(constant ConvAxis& a, int transposed, int phase) {
  if (transposed == 0) return Phase{a.out_size, a.taps, 0, -a.padding, a.stride, a.dilation};
  int first = 0, end = min(a.taps, a.tap_step);
  while (first < end && (phase + a.padding - first * a.dilation) % a.stride != 0) first++;
  return Phase{covering(a.out_size - phase, a.phases), first < end ? covering(a.taps - first, a.tap_step) : 0, first,
               (phase + a.padding - first * a.dilation) / a.stride, 1, -a.dilation / (a.stride / a.tap_step)};
}

// Where a group's filters have the taps from one of its input channels to one of its output channels.
inline int start_of_filter(constant Convolution& p, int from, int to) {
  return (p.transposed != 0 ? from * p.width + to : to * p.depth + from) * p.y.taps * p.x.taps;
}

inline int tap_of(constant Convolution& p, Phase y, Phase x, int i, int j) {
  return (y.first_tap + i * p.y.tap_step) * p.x.taps + x.first_tap + j * p.x.tap_step;
}

inline bool is_inside(constant Convolution& p, int y, int x) { return uint(y) < uint(p.y.in_size) && uint(x) < uint(p.x.in_size); }

inline float finish_pixel(constant Convolution& p, float sum, int channel, int e, device const float* scale, device const float* shift,
                          device const float* residual) {
  if (p.has_scale != 0) sum *= scale[channel];
  if (p.has_shift != 0) sum += shift[channel];
  return apply_unary(p.activation, p.has_residual != 0 ? sum + residual[e] : sum);
}

// The product of a group's filters with the windows, which are gathered tile by tile.
// group.z is the image, the group and the phase.
kernel void convolve(constant Convolution& p [[buffer(0)]], device const float* images [[buffer(1)]], device const float* filters [[buffer(2)]],
                     device const float* scale [[buffer(3)]], device const float* shift [[buffer(4)]],
                     device const float* residual [[buffer(5)]], device float* out [[buffer(6)]], POSITION) {
  threadgroup float a[TILE_M * TILE_K];
  threadgroup float b[TILE_K * TILE_N];
  int phases = p.y.phases * p.x.phases, plane = int(group.z) / phases, y_phase = int(group.z) % phases / p.x.phases, x_phase = int(group.z) % p.x.phases;
  Phase y = phase_of(p.y, p.transposed, y_phase), x = phase_of(p.x, p.transposed, x_phase);
  int own = int(member), taps = y.taps * x.taps, length = p.depth * taps, in_area = p.y.in_size * p.x.in_size;
  int rows = int(group.y) * TILE_M, pixel = int(group.x) * TILE_N + own % TILE_N, row = pixel / x.outputs, column = pixel % x.outputs;
  int top = y.origin + row * y.stride, left = x.origin + column * x.stride;
  images += plane * p.depth * in_area;
  filters += plane % p.groups * p.width * p.depth * p.y.taps * p.x.taps;

  Tile tile;
  tile_clear(tile);
  for (int k = 0; k < length; k += TILE_K) {
    // Division is slow, so each lane takes one place along k apart, for its whole SIMD-group.
    int along = k + own % TILE_K, channel = along / taps, i = along % taps / x.taps, j = along % x.taps;
    for (int r = own / TILE_K; r < TILE_M; r += TILE_THREADS / TILE_K)
      a[r * TILE_K + own % TILE_K] = rows + r < p.width && along < length ? filters[start_of_filter(p, channel, rows + r) + tap_of(p, y, x, i, j)] : 0.0f;
    for (int r = own / TILE_N; r < TILE_K; r += TILE_THREADS / TILE_N) {
      int from = simd_shuffle(channel, ushort(r)), down = top + simd_shuffle(i * y.dilation, ushort(r)), across = left + simd_shuffle(j * x.dilation, ushort(r));
      b[r * TILE_N + own % TILE_N] = from < p.depth && is_inside(p, down, across) ? images[from * in_area + down * p.x.in_size + across] : 0.0f;
    }
    tile_step(tile, a, b, member);
  }
  tile_finish(tile, b, member);
  int place = (y_phase + row * p.y.phases) * p.x.out_size + x_phase + column * p.x.phases;
  for (int r = own / TILE_N; r < min(p.width - rows, int(TILE_M)) && row < y.outputs; r += TILE_THREADS / TILE_N) {
    int e = (plane * p.width + rows + r) * p.y.out_size * p.x.out_size + place;
    out[e] = finish_pixel(p, b[r * TILE_N + own % TILE_N], plane % p.groups * p.width + rows + r, e, scale, shift, residual);
  }
}

// For groups too narrow to fill a tile, such as a depthwise filter's: a thread sums one element.
kernel void convolve_narrow(constant Convolution& p [[buffer(0)]], device const float* images [[buffer(1)]],
                            device const float* filters [[buffer(2)]], device const float* scale [[buffer(3)]],
                            device const float* shift [[buffer(4)]], device const float* residual [[buffer(5)]],
                            device float* out [[buffer(6)]], POSITION) {
  int e = element_of(group, member);
  if (e >= p.count) return;
  int column = e % p.x.out_size, row = e / p.x.out_size % p.y.out_size, plane = e / p.x.out_size / p.y.out_size;
  int channel = plane % (p.groups * p.width), in_area = p.y.in_size * p.x.in_size;
  Phase y = phase_of(p.y, p.transposed, row % p.y.phases), x = phase_of(p.x, p.transposed, column % p.x.phases);
  int top = y.origin + row / p.y.phases * y.stride, left = x.origin + column / p.x.phases * x.stride;
  images += plane / p.width * p.depth * in_area;
  filters += channel / p.width * p.width * p.depth * p.y.taps * p.x.taps;
  float sum = 0.0f;
  for (int from = 0, to = channel % p.width; from < p.depth; from++)
    for (int i = 0, down = top; i < y.taps; i++, down += y.dilation)
      for (int j = 0, across = left; j < x.taps; j++, across += x.dilation)
        if (is_inside(p, down, across))
          sum += images[from * in_area + down * p.x.in_size + across] * filters[start_of_filter(p, from, to) + tap_of(p, y, x, i, j)];
  out[e] = finish_pixel(p, sum, channel, e, scale, shift, residual);
}
