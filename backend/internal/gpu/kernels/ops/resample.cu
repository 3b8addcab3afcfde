// Pooling and resizing, with a thread for each output pixel.
#include "ops/block.cuh"
#include "ops/functions.cuh"
#include "ops/indexing.cuh"

struct ResampleAxis {
  Divisor out;
  i32 in;
  i32 size, stride, padding;  // of a pool's window
};

struct ResampleParams {
  const float* x;
  float* out;
  Count elements;
  ResampleAxis down, across;
  i32 blend;  // a mean rather than a maximum, or bilinear rather than nearest

  // Stores value(input plane, y, x) at each output pixel.
  template <class Value>
  DEVICE void fill(Value value) const {
    for (u32 i : grid_range(elements.get())) {
      u32 plane = i;
      const i32 column = across.out.peel(plane), row = down.out.peel(plane);
      out[i] = value(x + plane * down.in * across.in, row, column);
    }
  }
};

KERNEL(pool, ResampleParams, BLOCK_THREADS) {
  begin_kernel();
  p.fill([&](const float* plane, i32 row, i32 column) {
    const i32 top = row * p.down.stride - p.down.padding, left = column * p.across.stride - p.across.padding;
    float sum = 0, greatest = -INF;
    for (i32 y = max(top, 0); y < min(top + p.down.size, p.down.in); y++)
      for (i32 x = max(left, 0); x < min(left + p.across.size, p.across.in); x++) {
        sum += plane[y * p.across.in + x];
        greatest = strict_max(greatest, plane[y * p.across.in + x]);
      }
    return p.blend ? sum / (float(p.down.size) * p.across.size) : greatest;
  });
}

// The two input pixels around the centre of an output pixel, and the second's share.
struct Neighbours {
  i32 first, second;
  float share;

  DEVICE Neighbours(const ResampleAxis& axis, i64 pixel) {
    const i64 unit = 2 * i64(axis.out.value), centre = max((2 * pixel + 1) * axis.in - axis.out.value, i64(0));
    first = centre / unit;
    second = min(first + 1, axis.in - 1);
    share = float(centre - first * unit) / unit;
  }

  DEVICE float mix(float a, float b) const { return a * (1 - share) + b * share; }
};

KERNEL(interpolate, ResampleParams, BLOCK_THREADS) {
  begin_kernel();
  p.fill([&](const float* plane, i64 row, i64 column) {
    if (!p.blend) return plane[row * p.down.in / p.down.out.value * p.across.in + column * p.across.in / p.across.out.value];
    const Neighbours y(p.down, row), x(p.across, column);
    const auto line = [&](i32 at) { return x.mix(plane[at * p.across.in + x.first], plane[at * p.across.in + x.second]); };
    return y.mix(line(y.first), line(y.second));
  });
}
