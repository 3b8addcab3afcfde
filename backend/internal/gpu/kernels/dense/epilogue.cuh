// Turns sums into results. A lane has two rows, and some fours of columns in each.
//
// Halves get their scale before any of them is known, from a bound: the input's peak times the
// weights' greatest L1 norm. F16 spans 30 binary orders, and the bound is loose by about 10. The true
// peak is measured as the halves are written, so that the looseness does not grow from layer to layer.
#pragma once
#include "dense/product.cuh"

// strict_max and strict_min, in one instruction where there is one.
DEVICE float at_least(float x, float limit) {
#if PORT_CUDA && GPU_ARCH >= 80
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
#else
  return strict_max(x, limit);
#endif
}

DEVICE float at_most(float x, float limit) { return -at_least(-x, -limit); }

// Within 2e-7 of the exact function, in a third of its time. The polynomial is log2 of the normal tail.
DEVICE float fast_gelu(float x) {
  const float a = fminf(fabsf(x), 13);
  const float tail = fast_exp2(fmaf(fmaf(fmaf(fmaf(fmaf(fmaf(3.0644418e-5f, a, -7.418303e-4f), a, 7.9710962e-3f), a, -5.3211593e-2f), a, -0.45894407f), a, -1.151138f), a, -1));
  return fmaf(-a, tail, at_least(x, 0));
}

// Its arguments are computed either way, so the compiler makes no branch of it.
template <class T>
DEVICE void store_if(bool condition, T* address, T x) {
  if (condition) *address = x;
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
  DEVICE Row(const ProductParams& p, const Tile& tile, u32 row, u32 rows) : to(p, tile, row, rows) {}

  // Unlike the constructor, this must follow await_inputs.
  DEVICE void read(const ProductParams& p, const Tile& tile) {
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

DEVICE float2 bound_of(const ProductParams& p, const Tile& tile) { return p.results[tile.result].bound ? *p.results[tile.result].bound : float2{}; }

// A lane has Count fours of each row, Apart columns from one to the next. Each part of the work is
// one pass over all of them, so that the branches that choose the parts are few, and loads overlap.
template <int Count, int Apart>
struct Epilogue {
  using Fours = float4[2][Count];  // by row

  const ProductParams& p;
  const ProductResult& result;
  const Row (&rows)[2];
  const u32 area = p.area();
  const bool contiguous = area == 1 && result.channels % 4 == 0;

  u32 ends[2];  // of a row's columns; 0 if it goes nowhere
  u32 first_pieces[2], first_floats[2];
  float powers[2], peaks[2] = {};

  DEVICE Epilogue(const ProductParams& p, const Tile& tile, const Row (&rows)[2], float2 bound, u32 column) : p(p), result(p.results[tile.result]), rows(rows) {
    const u32 origin = tile.group * result.width;
    const float lowest = p.lowest(), highest = p.highest();
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const Destination to = rows[r].to;
      ends[r] = to.pixel == to.NOWHERE ? 0 : result.width;
      first_pieces[r] = (to.image * area + to.pixel) * ceil_div(result.channels, 8u) + origin / 8;
      first_floats[r] = (to.image * result.channels + origin) * area + to.pixel;
      const float peak = activated_peak(p.activation, rows[r].in.peak * bound.x + bound.y + rows[r].residual.peak);
      powers[r] = power_for(fmaxf(fminf(peak, fmaxf(-lowest, highest)), fmaxf(lowest, -highest)));
      if (result.halves.data && (origin + column | to.pixel) == 0 && (result.halves.stride || to.image == 0)) result.halves.range(to.image).scale = powers[r];
    }
  }

  // The factors and the biases are in shared memory, from the lane's first column on.
  DEVICE void finish(Fours& v, const float* factors, const float* biases, u32 column) {
#pragma unroll
    for (int j = 0; j < Count; j++) {
      const float4 factor = *reinterpret_cast<const float4*>(factors + j * Apart), bias = *reinterpret_cast<const float4*>(biases + j * Apart);
#pragma unroll
      for (int r = 0; r < 2; r++) v[r][j] = v[r][j] * factor * rows[r].in.scale + bias;
    }
    if (p.half_residual.data) add_halves(v, column);
    if (p.residual && !p.residual_last) add_floats(v, column);
    activate_all(v);
    if (p.residual_last) add_floats(v, column);
    if (p.floor || p.ceiling) apply(v, [lowest = p.lowest(), highest = p.highest()](float x) { return at_most(at_least(x, lowest), highest); });
    if (result.halves.data) store_halves(v, column);
    if (result.measured) for_each([&](int r, int j) { peaks[r] = fmaxf(peaks[r], magnitude(v[r][j])); });
    if (result.out) store_floats(v, column);
  }

  // Four neighbouring lanes have the same rows. An infinity counts as the most that the scale allows.
  DEVICE void publish_peaks() {
    if (!result.measured) return;
    const auto raise = [&](u32 image, float peak) { atomicMax(reinterpret_cast<u32*>(&result.halves.range(image).peak), __float_as_uint(peak)); };
#pragma unroll
    for (int r = 0; r < 2; r++) peaks[r] = ends[r] ? fminf(peaks[r], powers[r] * F16_MAX) : 0;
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
    for (int i = 0; i < 2 * Count; i++) use(i / Count, i % Count);
  }

  template <class Function>
  static DEVICE void apply(Fours& v, Function f) {
    for_each([&](int r, int j) { v[r][j] = make_float4(f(v[r][j].x), f(v[r][j].y), f(v[r][j].z), f(v[r][j].w)); });
  }

  static DEVICE float& element(float4& v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

  DEVICE void activate_all(Fours& v) const {
    const Func f = p.activation;
    if (f == Func::Identity) return;
    if (f == Func::ReLU) apply(v, [](float x) { return at_least(x, 0); });
    else if (f == Func::GELU) apply(v, [](float x) { return fast_gelu(x); });
    else if (f == Func::SiLU) apply(v, [](float x) { return activate(Func::SiLU, x); });
    else if (f == Func::GELUTanh) apply(v, [](float x) { return activate(Func::GELUTanh, x); });
    else if (f == Func::Sigmoid) apply(v, [](float x) { return sigmoid(x); });
    else apply(v, [](float x) { return tanhf(x); });
  }

  // Halves are read and written up to a whole piece.
  DEVICE void add_halves(Fours& v, u32 column) const {
    uint2 loaded[2][Count] = {};
    for_each([&](int r, int j) {
      const uint2* first = reinterpret_cast<const uint2*>(p.half_residual.data) + (2 * u64(first_pieces[r]) + column / 4);
      if ((column & ~7) + j * Apart / 8 * 8 < ends[r]) loaded[r][j] = first[j * Apart / 4];
    });
    for_each([&](int r, int j) { v[r][j] = unpack_four(loaded[r][j].x, loaded[r][j].y) * rows[r].residual.scale + v[r][j]; });
  }

  DEVICE void add_floats(Fours& v, u32 column) const {
    const auto add = [&](auto load) {
#pragma unroll
      for (int r = 0; r < 2; r++) {
        float4 loaded[Count] = {};
#pragma unroll
        for (int j = 0; j < Count; j++) load(loaded[j], p.residual + (first_floats[r] + column * area), j * Apart, i32(ends[r] - column));
#pragma unroll
        for (int j = 0; j < Count; j++) v[r][j] = v[r][j] + loaded[j];
      }
    };
    if (contiguous)
      return add([](float4& four, const float* first, int at, int end) {
        if (at < end) four = *reinterpret_cast<const float4*>(first + at);
      });
    add([&](float4& four, const float* first, int at, int end) {
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (at + i < end) element(four, i) = first[(at + i) * area];
    });
  }

  // Two fours make a piece. Unless they are neighbours, each lane of a pair gives the other one of its own.
  DEVICE void store_halves(const Fours& v, u32 column) const {
    const bool odd = Apart > 4 && lane_index() % 2;
    column += odd ? Apart - 4 : 0;
    for_each([&](int r, int j) {
      if (j % 2) return;
      const float4 a = v[r][j] * invert_power(powers[r]), b = v[r][j + 1 - j % 2] * invert_power(powers[r]);
      uint4 piece = make_uint4(pack_f16(a.x, a.y), pack_f16(a.z, a.w), pack_f16(b.x, b.y), pack_f16(b.z, b.w));
      if constexpr (Apart > 4) {
        const u32 x = shuffle_xor(odd ? piece.x : piece.z, 1), y = shuffle_xor(odd ? piece.y : piece.w, 1);
        piece = make_uint4(odd ? x : piece.x, odd ? y : piece.y, odd ? piece.z : x, odd ? piece.w : y);
      }
      store_if(j * Apart < i32(ends[r] - column), reinterpret_cast<uint4*>(result.halves.data) + (first_pieces[r] + column / 8) + j * Apart / 8, piece);
    });
  }

  DEVICE void store_floats(Fours& v, u32 column) const {
    const auto first = [&](int r) { return result.out + (first_floats[r] + column * area); };
    const auto inside = [&](int r, int at) { return at < i32(ends[r] - column); };
    if (contiguous) return for_each([&](int r, int j) { store_if(inside(r, j * Apart), reinterpret_cast<float4*>(first(r) + j * Apart), v[r][j]); });
    for_each([&](int r, int j) {
#pragma unroll
      for (int i = 0; i < 4; i++) store_if(inside(r, j * Apart + i), first(r) + (j * Apart + i) * area, element(v[r][j], i));
    });
  }
};
