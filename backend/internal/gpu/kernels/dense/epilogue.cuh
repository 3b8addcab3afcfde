// Turns sums into results. A lane has two rows, and takes two fours of columns at a time.
//
// Halves get their scale before any of them is known, from a bound: the input's peak times the
// weights' greatest L1 norm. F16 spans 30 binary orders, and the bound is loose by about 10. The true
// peak is measured as the halves are written, so that the looseness does not grow from layer to layer.
#pragma once
#include "dense/product.cuh"

using Fours = float4[2][2];  // by row

// Within 2e-7 of the exact function, in a third of its time. The polynomial is log2 of the normal tail.
DEVICE float fast_gelu(float x) {
  const float a = fminf(fabsf(x), 13);
  const float tail = fast_exp2(fmaf(fmaf(fmaf(fmaf(fmaf(fmaf(3.0644418e-5f, a, -7.418303e-4f), a, 7.9710962e-3f), a, -5.3211593e-2f), a, -0.45894407f), a, -1.151138f), a, -1));
  return fmaf(-a, tail, strict_max(x, 0));
}

// Its arguments are computed either way, so the compiler makes no branch of it.
template <class T>
DEVICE void store_if(bool condition, T* address, T x) {
  if (condition) *address = x;
}

template <class Function>
DEVICE void apply_to(Fours& v, Function f) {
#pragma unroll
  for (auto& row : v)
#pragma unroll
    for (float4& x : row) x = make_float4(f(x.x), f(x.y), f(x.z), f(x.w));
}

DEVICE void activate_all(Func f, Fours& v) {
  if (f == Func::Identity) return;
  if (f == Func::ReLU) apply_to(v, [](float x) { return activate(Func::ReLU, x); });
  else if (f == Func::GELU) apply_to(v, [](float x) { return fast_gelu(x); });
  else if (f == Func::SiLU) apply_to(v, [](float x) { return activate(Func::SiLU, x); });
  else if (f == Func::GELUTanh) apply_to(v, [](float x) { return activate(Func::GELUTanh, x); });
  else if (f == Func::Sigmoid) apply_to(v, [](float x) { return sigmoid(x); });
  else apply_to(v, [](float x) { return tanhf(x); });
}

// Where a row of the product goes.
struct Destination {
  static constexpr u32 NOWHERE = ~0u;

  u32 image, pixel;

  Destination() = default;
  DEVICE Destination(const ProductParams& p, const Tile& tile, u32 row, u32 rows) : image(min(row, rows - 1)) {
    u32 phase = tile.phase;
    const u32 across = p.across.spread.peel(phase);
    const u32 x = p.across.positions.peel(image) * p.across.spread.value + across - p.across.crop;
    const u32 y = p.down.positions.peel(image) * p.down.spread.value + phase - p.down.crop;
    pixel = row < rows && y < p.down.out && x < p.across.out ? y * p.across.out + x : NOWHERE;
    image += tile.product * p.out_images;
  }
};

// What a lane reads for a row. It does so ahead of the products, which hide the wait.
struct Row {
  Destination to;
  Range in, residual;

  Row() = default;
  DEVICE Row(const ProductParams& p, const Tile& tile, u32 row, u32 rows) : to(p, tile, row, rows) {
    in = p.in.range(to.image - tile.product * p.out_images + tile.first_image);
    residual = p.half_residual.data ? p.half_residual.range(to.image) : Range{};
  }
};

// What a thread reads for a column of an output tile.
struct Column {
  float factor = 0, bias = 0, scale = 1, shift = 0;

  DEVICE Column(const PerChannel& each, u32 channel) { read(each, channel); }

  DEVICE Column(const ProductParams& p, const Tile& tile, u32 i) {
    const ProductResult& r = p.results[tile.result];
    const u32 column = tile.first_column + i;
    if (column >= r.width) return;
    factor = r.factors ? r.factors[tile.matrix * r.tile_count() * TILE_ROWS + column] : 1;
    read(r.affine, tile.group * r.width + column);
  }

  DEVICE float multiplier() const { return factor * scale; }
  DEVICE float addend() const { return bias * scale + shift; }

 private:
  DEVICE void read(const PerChannel& each, u32 channel) {
    if (each.bias) bias = each.bias[channel];
    if (each.scale) scale = each.scale[channel];
    if (each.shift) shift = each.shift[channel];
  }
};

// The second four of a row lies Apart columns after the first. Addresses are worked out once, so
// that each load and store is a single instruction under a predicate.
template <int Apart>
struct Epilogue {
  const ProductParams& p;
  const ProductResult& result;
  const Row (&rows)[2];
  const u32 area = p.area();
  const bool contiguous = area == 1 && result.channels % 4 == 0;

  u32 ends[2];  // of a row's columns; 0 if it goes nowhere
  uint2* halves[2];
  float* floats[2];
  const void* residuals[2];
  float gains[2], peaks[2] = {};
  uint4 fetched[2][2] = {};

  DEVICE Epilogue(const ProductParams& p, const Tile& tile, const Row (&rows)[2], float2 bound, u32 column) : p(p), result(p.results[tile.result]), rows(rows) {
    const u32 origin = tile.group * result.width;
    const float lowest = p.lowest(), highest = p.highest();
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const Destination to = rows[r].to;
      const u64 half_at = u64(to.image * area + to.pixel) * (ceil_div(result.channels, 8u) * 8) + origin;
      const u32 float_at = (to.image * result.channels + origin) * area + to.pixel;
      ends[r] = to.pixel == to.NOWHERE ? 0 : result.width;
      halves[r] = reinterpret_cast<uint2*>(result.halves.data + half_at), floats[r] = result.out + float_at;
      residuals[r] = p.half_residual.data ? static_cast<const void*>(p.half_residual.data + half_at) : p.residual + float_at;
      const float peak = activated_peak(p.activation, rows[r].in.peak * bound.x + bound.y + rows[r].residual.peak);
      const float power = power_for(fmaxf(fminf(peak, fmaxf(-lowest, highest)), fmaxf(lowest, -highest)));
      if (result.halves.data && (origin + column | to.pixel) == 0 && (result.halves.stride || to.image == 0)) result.halves.range(to.image).scale = power;
      gains[r] = invert_power(power);
    }
    fetch(column);
  }

  static DEVICE float2 bound(const ProductParams& p, const Tile& tile) { return p.results[tile.result].bound ? *p.results[tile.result].bound : float2{}; }

  // v has sums that were multiplied by their columns' factors. Once the residuals have been
  // used, those from the next column on are fetched in their place.
  DEVICE void finish(Fours& v, const float4 (&biases)[2], u32 column, u32 next) {
    const auto update = [&](auto f) { for_each([&](int r, int j) { v[r][j] = f(v[r][j], r, j); }); };
    const auto add_floats = [&] { update([&](float4 x, int r, int j) { return x + __builtin_bit_cast(float4, fetched[r][j]); }); };
    update([&](float4 x, int r, int j) { return x * rows[r].in.scale + biases[j]; });
    if (p.half_residual.data) update([&](float4 x, int r, int j) { return unpack_four(fetched[r][j].x, fetched[r][j].y) * rows[r].residual.scale + x; });
    else if (p.residual && !p.residual_last) add_floats();
    activate_all(p.activation, v);
    if (p.residual_last) add_floats();
    if (p.floor || p.ceiling) apply_to(v, [lowest = p.lowest(), highest = p.highest()](float x) { return strict_min(strict_max(x, lowest), highest); });
    fetch(next);

    if (result.halves.data) {
      for_each([&](int r, int j) {
        const float4 y = v[r][j] * gains[r];
        store_if(in_pitch(r, j, column), halves[r] + column / 4 + j * Apart / 4, make_uint2(pack_f16(y.x, y.y), pack_f16(y.z, y.w)));
      });
      if (result.measured) for_each([&](int r, int j) {
        if (const float peak = fmaxf(magnitude(v[r][0]), magnitude(v[r][1])); j == 0 && peak < INF) peaks[r] = fmaxf(peaks[r], peak);
      });
    }
    if (!result.out) return;
    if (contiguous) return for_each([&](int r, int j) { store_if(column + j * Apart < ends[r], reinterpret_cast<float4*>(floats[r] + column + j * Apart), v[r][j]); });
    for_each_element(column, [&](int r, int j, int i, bool inside, u32 at) { store_if(inside, floats[r] + at, element(v[r][j], i)); });
  }

  // Four neighbouring lanes have the same rows.
  DEVICE void publish_peaks() {
    if (!result.measured) return;
    const auto raise = [&](u32 image, float peak) { atomicMax(reinterpret_cast<u32*>(&result.halves.range(image).peak), __float_as_uint(peak)); };
#pragma unroll
    for (int r = 0; r < 2; r++) peaks[r] = ends[r] ? peaks[r] : 0;
    if (result.halves.stride == 0 || shuffle(rows[0].to.image, 0) == shuffle(rows[1].to.image, WAVE - 1)) {
      const float peak = wave_max_magnitude(fmaxf(peaks[0], peaks[1]));
      if (lane_index() == 0 && peak > 0) raise(rows[0].to.image, peak);
      return;
    }
#pragma unroll
    for (int r = 0; r < 2; r++)
      if (const float peak = wave_max<4>(peaks[r]); lane_index() % 4 == 0 && peak > 0) raise(rows[r].to.image, peak);
  }

 private:
  template <class Use>
  static DEVICE void for_each(Use use) {
#pragma unroll
    for (int i = 0; i < 4; i++) use(i / 2, i % 2);
  }

  // For F32 whose columns are not neighbours, or not aligned.
  template <class Use>
  DEVICE void for_each_element(u32 column, Use use) const {
#pragma unroll
    for (int n = 0; n < 16; n++) {
      const u32 at = column + n / 4 % 2 * Apart + n % 4;
      use(n / 8, n / 4 % 2, n % 4, at < ends[n / 8], at * area);
    }
  }

  template <class Four>
  static DEVICE auto& element(Four& v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

  // Halves are written up to a whole piece.
  DEVICE bool in_pitch(int r, int j, u32 column) const { return (column + j * Apart & ~7) < ends[r]; }

  DEVICE void fetch(u32 column) {
    if (p.half_residual.data)
      for_each([&](int r, int j) {
        const uint2* four = reinterpret_cast<const uint2*>(static_cast<const f16*>(residuals[r]) + column + j * Apart);
        uint2 both = make_uint2(fetched[r][j].x, fetched[r][j].y);
        if (in_pitch(r, j, column)) both = *four;
        fetched[r][j].x = both.x, fetched[r][j].y = both.y;
      });
    else if (p.residual && contiguous)
      for_each([&](int r, int j) {
        if (column + j * Apart < ends[r]) fetched[r][j] = *reinterpret_cast<const uint4*>(static_cast<const u32*>(residuals[r]) + column + j * Apart);
      });
    else if (p.residual)
      for_each_element(column, [&](int r, int j, int i, bool inside, u32 at) {
        if (inside) element(fetched[r][j], i) = static_cast<const u32*>(residuals[r])[at];
      });
  }
};
