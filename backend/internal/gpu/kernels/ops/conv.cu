// Convolutions as implicit matrix products. For each group, rows are its output
// channels, columns are the output pixels of all images, and the inner axis is
// the taps of a filter: (input channel, y, x).
#include "ops/functions.cuh"
#include "ops/indexing.cuh"
#include "ops/product.cuh"

struct ConvAxis {
  Divisor out, taps, stride;
  i32 in, padding, dilation;

  // The input pixel that a tap brings to an output pixel. It is at least `in` if there is none.
  DEVICE u32 source(bool transposed, i32 pixel, i32 tap) const {
    if (!transposed) return pixel * stride.value - padding + tap * dilation;
    const i32 spread = pixel + padding - tap * dilation;
    u32 whole = spread;
    return spread >= 0 && stride.peel(whole) == 0 ? whole : in;
  }
};

struct ConvParams {
  const float* x;
  const float* filters;
  const float* bias;  // these six may be null
  const float* scale;
  const float* shift;
  const float* residual;
  const float* floor;
  const float* ceiling;
  float* out;
  Count pixels;
  ConvAxis down, across;
  Divisor area, window;  // pixels of an output image, and taps for one input channel
  u32 groups, in_channels, out_channels;  // of one group
  i32 transposed;
  Func activation;

  DEVICE u32 depth() const { return in_channels * window.value; }

  DEVICE float filter(u32 group, u32 channel, u32 tap) const {
    if (!transposed) return filters[(group * out_channels + channel) * depth() + tap];
    const u32 place = window.peel(tap);
    return filters[((group * in_channels + tap) * out_channels + channel) * window.value + place];
  }

  // The input that a tap brings to an output pixel, or zero in the padding.
  DEVICE float input(u32 group, u32 pixel, u32 tap) const {
    const u32 x = across.source(transposed, across.out.peel(pixel), across.taps.peel(tap));
    const u32 y = down.source(transposed, down.out.peel(pixel), down.taps.peel(tap));
    const bool found = x < u32(across.in) && y < u32(down.in);
    return found ? this->x[(((pixel * groups + group) * in_channels + tap) * down.in + y) * across.in + x] : 0;
  }

  DEVICE void finish(u32 channel, u32 pixel, float sum) const {
    const u32 place = area.peel(pixel), at = (pixel * groups * out_channels + channel) * area.value + place;
    if (bias) sum += bias[channel];
    if (scale) sum *= scale[channel];
    if (shift) sum += shift[channel];
    if (residual) sum += residual[at];
    sum = activate(activation, sum);
    if (floor) sum = strict_max(sum, *floor);
    out[at] = ceiling ? strict_min(sum, *ceiling) : sum;
  }

  // One output element on one thread. A transposed convolution has no products
  // with padding, so there an infinite tap makes no NaN.
  template <bool Transposed>
  DEVICE float direct(u32 group, u32 channel, u32 pixel) const {
    const i32 column = across.out.peel(pixel), row = down.out.peel(pixel);
    const float* plane = x + (pixel * groups + group) * in_channels * down.in * across.in;
    const float* taps = filters + (Transposed ? group * in_channels * out_channels + channel : (group * out_channels + channel) * in_channels) * window.value;
    float sum = 0;
    for (u32 c = 0; c < in_channels; c++, plane += down.in * across.in, taps += (Transposed ? out_channels : 1) * window.value) {
      float part = 0;
      for (u32 i = 0; i < down.taps.value; i++) {
        const u32 y = down.source(Transposed, row, i), width = y < u32(down.in) ? across.in : 0;
#pragma unroll 4
        for (u32 j = 0; j < across.taps.value; j++) {
          const u32 at = across.source(Transposed, column, j);
          if (at < width || !Transposed) part += (at < width ? plane[y * width + at] : 0) * taps[i * across.taps.value + j];
        }
      }
      sum += part;
    }
    return sum;
  }
};

KERNEL(conv_tiled, ConvParams, PRODUCT_THREADS, 3) {
  begin_kernel();
  const u32 pixels = p.pixels.get();
  for_product_tiles(p.groups, p.out_channels, pixels, [&](u32 group, u32 row, u32 column) {
    product_tile(
        row, column, p.out_channels, pixels, p.depth(),
        [&](u32 channel, u32 tap) { return p.filter(group, channel, tap); },
        [&](u32 pixel, u32 tap) { return p.input(group, pixel, tap); },
        [&](u32 channel, u32 pixel, float sum) {
          if (p.transposed && sum != sum) sum = p.direct<true>(group, channel, pixel);  // it may be the padding's doing
          p.finish(group * p.out_channels + channel, pixel, sum);
        });
  });
}

// For groups with too few output channels to fill a tile, as in a depthwise convolution.
KERNEL(conv_direct, ConvParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 pixels = p.pixels.get();
  for (u32 i : grid_range(pixels * p.groups * p.out_channels)) {
    const u32 channel = i / pixels, pixel = i % pixels;
    const u32 group = channel / p.out_channels, own = channel % p.out_channels;
    p.finish(channel, pixel, p.transposed ? p.direct<true>(group, own, pixel) : p.direct<false>(group, own, pixel));
  }
}
