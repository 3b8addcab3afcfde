// Pooling and resizing, with a thread or a few for each output pixel.
#include "ops/block.cuh"
#include "ops/functions.cuh"
#include "ops/indexing.cuh"

struct ResampleAxis {
  Divisor out;
  i32 in;
  i32 size, stride, padding;  // of a pool's window

  DEVICE i32 over_out(i64 n) const { return n >> 31 ? n / out.value : out.quotient(n); }
};

struct ResampleParams {
  const float* x;
  float* out;
  Count elements;
  ResampleAxis down, across;
  i32 blend;      // a mean rather than a maximum, or bilinear rather than nearest
  u32 team_bits;  // lanes that share the columns of a pool's window

  struct Pixel {
    const float* plane;  // of the input
    i32 row, column;
  };

  DEVICE Pixel pixel(u32 i) const {
    const i32 column = across.out.peel(i), row = down.out.peel(i);
    return {x + i * down.in * across.in, row, column};
  }
};

// Sums are doubles, since their error would otherwise grow with the window.
KERNEL(pool, ResampleParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 count = p.elements.get(), team = 1 << p.team_bits, teams = WAVE >> p.team_bits, member = lane_index() & (team - 1);
  const double share = 1 / (double(p.down.size) * p.across.size);
  for (u32 wave : wave_range(ceil_div(count, teams))) {
    const u32 i = wave * teams + (lane_index() >> p.team_bits);
    const auto [plane, row, column] = p.pixel(min(i, count - 1));
    const i32 top = row * p.down.stride - p.down.padding, left = column * p.across.stride - p.across.padding;
    const auto fold = [&, plane = plane](auto total, auto combine) {
      for (i32 y = max(top, 0); y < min(top + p.down.size, p.down.in); y++)
#pragma unroll 4
        for (i32 x = max(left, 0) + member; x < min(left + p.across.size, p.across.in); x += team) total = combine(total, plane[y * p.across.in + x]);
      for (u32 step = team / 2; step > 0; step /= 2) total = combine(total, shuffle_xor(total, step));
      return total;
    };
    const float result = p.blend ? fold(0.0, [](double a, double b) { return a + b; }) * share : fold(-INF, [](float a, float b) { return strict_max(a, b); });
    if (i < count && member == 0) p.out[i] = result;
  }
}

// The two input pixels around the centre of an output pixel, and the second's share.
struct Neighbours {
  i32 first, second;
  float share;

  DEVICE Neighbours(const ResampleAxis& axis, i64 pixel) {
    const i64 unit = 2 * i64(axis.out.value), centre = max((2 * pixel + 1) * axis.in - axis.out.value, i64(0));
    first = axis.over_out(centre) / 2;
    second = min(first + 1, axis.in - 1);
    share = __fdividef(u32(centre - first * unit), u32(unit));
  }

  DEVICE float mix(float a, float b) const { return a * (1 - share) + b * share; }
};

KERNEL(interpolate, ResampleParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 i : grid_range(p.elements.get())) {
    const ResampleParams::Pixel at = p.pixel(i);
    if (!p.blend) {
      p.out[i] = at.plane[p.down.over_out(i64(at.row) * p.down.in) * p.across.in + p.across.over_out(i64(at.column) * p.across.in)];
      continue;
    }
    const Neighbours y(p.down, at.row), x(p.across, at.column);
    const auto line = [&](i32 row) { return x.mix(at.plane[row * p.across.in + x.first], at.plane[row * p.across.in + x.second]); };
    p.out[i] = y.mix(line(y.first), line(y.second));
  }
}
