// Normalizations, and the rounding of values to F16 for the products that read them.
#include "ops/block.cuh"
#include "ops/fours.cuh"
#include "ops/indexing.cuh"
#include "ops/scaled.cuh"

// Fours of columns that a thread keeps in registers.
constexpr int KEPT = 8;

constexpr int SHORT_THREADS = 128;

// What is known of a row once it has been measured.
struct Moments {
  float mean;    // or 0 for RMSNorm
  float spread;  // of a chunk, its summed squares about the mean; of a row, what normalizes it
  float peak;    // of the finite elements
};

struct NormParams {
  const float* x;
  const float* scale;  // null if the value is only rounded
  const float* shift;  // null for RMSNorm
  float* out;          // or null
  Scaled halves;
  Count rows;
  u32 length;
  float epsilon;
  i32 split;  // see Scaled
  u32 lanes;     // that share a row in normalize_short
  i32 constant;  // whether the scale and the shift may be read before await_inputs

  // The rest is for the kernels that measure first.
  Moments* moments;  // [rows], and then [rows][chunks]
  u32* counters;     // [rows]
  u32 chunks;
  u32 groups;    // consecutive rows that have scales of their own
  Divisor area;  // consecutive elements that share a scale
  Func activation;
};

// The four columns from at, less the mean, with zeros past the row's end.
DEVICE float4 centre(float4 v, float mean, int at, int length) {
  if (length % 4 == 0) return make_float4(v.x - mean, v.y - mean, v.z - mean, v.w - mean);
  return make_float4(at < length ? v.x - mean : 0, at + 1 < length ? v.y - mean : 0, at + 2 < length ? v.z - mean : 0, at + 3 < length ? v.w - mean : 0);
}

// The threads that share a row: some lanes of a wave, or a whole block.
struct Lanes {
  static constexpr bool REREADS = false;
  const int count;

  template <class Join>
  DEVICE float reduce(float x, Join join) const {
#pragma unroll
    for (int step = WAVE / 2; step > 0; step /= 2)
      if (step < count) x = join(x, shuffle_xor(x, step));
    return x;
  }
  DEVICE float sum(float x) const { return reduce(x, [](float a, float b) { return a + b; }); }
  DEVICE float max(float x) const { return reduce(x, [](float a, float b) { return fmaxf(a, b); }); }
};

struct Block {
  static constexpr bool REREADS = true;
  const int count = blockDim.x;

  DEVICE float sum(float x) const { return block_sum(x); }
  DEVICE float max(float x) const { return block_max(x); }
};

// Reads a row once, as far as registers hold it. If all rows are to have one range, it comes
// from the norm's scale and shift, since no normalized element is above the root of the length.
template <class Threads>
DEVICE void normalize_row(const NormParams& p, Threads threads, u32 row, bool wanted, int length) {
  const int first = threadIdx.x % threads.count * 4, stride = 4 * threads.count, padded = ceil_div(length, 8) * 8;
  const float* x = p.x + u64(row) * length;
  const auto read = [&](int at) { return load_four(x, at, length); };
  float4 kept[KEPT];
  const auto for_each = [&](auto reread, int end, auto use) {
#pragma unroll
    for (int i = 0; i < KEPT; i++)
      if (first + i * stride < end) use(kept[i], first + i * stride);
#pragma unroll 1
    for (int at = first + KEPT * stride; Threads::REREADS && at < end; at += stride) {
      float4 v = reread(at);
      use(v, at);
    }
  };
#pragma unroll
  for (int i = 0; i < KEPT; i++) kept[i] = read(first + i * stride);

  float mean = 0, factor = 1, peak = 0;
  if (p.shift) {
    for_each(read, length, [&](float4 v, int) { mean += v.x + v.y + (v.z + v.w); });
    mean = threads.sum(mean) / length;
  }
  const float root = sqrtf(float(length));
  const auto normalize = [&](float4 v, int at) {
    const float4 scale = load_four(p.scale, at, length), shift = p.shift ? load_four(p.shift, at, length) : float4{};
    v = centre(v, mean, at, length) * factor * scale + shift;
    peak = fmaxf(peak, p.halves.stride ? magnitude(v) : magnitude(scale) * root + magnitude(shift));
    return v;
  };
  if (p.scale) {
    float squares = 0;
    for_each(read, length, [&](float4 v, int at) { squares += sum_of_squares(centre(v, mean, at, length)); });
    factor = rsqrtf(threads.sum(squares) / length + p.epsilon);
    for_each(read, length, [&](float4& v, int at) { v = normalize(v, at); });
  } else for_each(read, length, [&](float4 v, int) { peak = fmaxf(peak, magnitude(v)); });

  const auto result = [&](int at) { return p.scale ? normalize(read(at), at) : read(at); };
  if (p.out && wanted) for_each(result, length, [&](float4 v, int at) { store_four(p.out + u64(row) * length, at, length, v); });
  if (!p.halves.data) return;
  peak = threads.max(peak);
  if (!wanted) return;
  const float power = power_for(peak), gain = invert_power(power);
  if (first == 0 && (p.halves.stride || row == 0)) p.halves.range(row) = {power, peak};
  for_each(result, padded, [&](float4 v, int at) { p.halves.store(row, at, v * gain, p.split); });
}

DEVICE void begin_norm(const NormParams& p) {
  release_next();
  for (u32 at = 32 * (blockIdx.x * blockDim.x + threadIdx.x); p.scale && at < p.length; at += 32 * gridDim.x * blockDim.x) {
    prefetch_l2(p.scale + at);
    if (p.shift) prefetch_l2(p.shift + at);
  }
  await_inputs();
}

KERNEL(normalize_short, NormParams, SHORT_THREADS, 6) {
  const u32 rows = p.rows.get(), each = blockDim.x / p.lanes;
  begin_norm(p);
  for (u32 first = blockIdx.x * each; first < rows; first += gridDim.x * each) {
    const u32 row = first + threadIdx.x / p.lanes;
    with_length(p.length, [&](int length) { normalize_row(p, Lanes{int(p.lanes)}, min(row, rows - 1), row < rows, length); });
  }
}

// The usual case, with little code since the time of a small batch is mostly latency: a wave has a
// row of whole pieces that are not split, and keeps the scale and the shift for all its rows.
template <int Kept>
DEVICE void normalize_by_wave(const NormParams& p) {
  release_next();
  if (!p.constant) await_inputs();
  const u32 fours = p.length / 4;
  const auto for_each = [&](auto use) {
#pragma unroll
    for (int i = 0; i < Kept; i++) use(i, i * WAVE + lane_index() < fours);
  };
  const auto load = [&](float4 (&to)[Kept], const float* from) {
    for_each([&](int i, bool inside) { to[i] = from && inside ? (reinterpret_cast<const float4*>(from) + lane_index())[i * WAVE] : float4{}; });
  };
  float4 x[Kept], scale[Kept], shift[Kept];
  load(scale, p.scale), load(shift, p.shift);
  const float share = 1.0f / p.length, root = sqrtf(float(p.length));
  float bound = 0;  // as in normalize_row
  for_each([&](int i, bool) { bound = fmaxf(bound, magnitude(scale[i]) * root + magnitude(shift[i])); });
  bound = wave_max_magnitude(bound);
  const GridRange rows = wave_range(p.rows.get());
  await_inputs();

  for (u32 turn : rows) {
    const u32 row = rows.limit - 1 - turn;  // the last rows are still in L2, and the next kernel wants the first
    load(x, p.x + u64(row) * p.length);
    if (p.scale) {
      float mean = 0, squares = 0;
      for_each([&](int i, bool) { mean += x[i].x + x[i].y + (x[i].z + x[i].w); });
      mean = p.shift ? wave_sum(mean) / p.length : 0;
      for_each([&](int i, bool inside) { squares += sum_of_squares(x[i] = centre(x[i], inside ? mean : 0, 0, 4)); });
      const float factor = rsqrtf(wave_sum(squares) * share + p.epsilon);
      for_each([&](int i, bool) { x[i] = x[i] * factor * scale[i] + shift[i]; });
    }
    if (p.out)
      for_each([&, out = reinterpret_cast<float4*>(p.out + u64(row) * p.length) + lane_index()](int i, bool inside) {
        if (inside) out[i * WAVE] = x[i];
      });
    if (!p.halves.data) continue;
    float peak = p.halves.stride ? 0 : bound;
    if (p.halves.stride) for_each([&](int i, bool) { peak = fmaxf(peak, magnitude(x[i])); }), peak = wave_max_magnitude(peak);
    const float power = power_for(peak);
    if (lane_index() == 0 && (p.halves.stride || row == 0)) p.halves.range(row) = {power, peak};
    for_each([&, out = p.halves.four(row, 4 * lane_index())](int i, bool inside) {
      const float4 v = x[i] * invert_power(power);
      if (inside) out[i * WAVE] = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
    });
  }
}

KERNEL(normalize_by_wave_4, NormParams, SHORT_THREADS) { normalize_by_wave<4>(p); }
KERNEL(normalize_by_wave_6, NormParams, SHORT_THREADS, 5) { normalize_by_wave<6>(p); }
KERNEL(normalize_by_wave_8, NormParams, SHORT_THREADS, 4) { normalize_by_wave<8>(p); }

KERNEL(normalize, NormParams, MAX_THREADS) {
  const u32 rows = p.rows.get();
  begin_norm(p);
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) with_length(p.length, [&](int length) { normalize_row(p, Block(), row, true, length); });
}

// A GroupNorm whose groups are too small for a block. A wave reads one three times, twice from L1.
KERNEL(normalize_small_groups, NormParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 row : wave_range(p.rows.get())) {
    const float* x = p.x + row * p.length;
    const auto for_each = [&](auto use) {
#pragma unroll 4
      for (u32 at = lane_index(); at < p.length; at += WAVE) use(at, x[at]);
    };
    float mean = 0, squares = 0;
    for_each([&](u32, float v) { mean += v; });
    mean = wave_sum(mean) / p.length;
    for_each([&](u32, float v) { squares += (v - mean) * (v - mean); });
    const float factor = rsqrtf(wave_sum(squares) / p.length + p.epsilon);
    const u32 first_channel = row % p.groups * p.area.quotient(p.length);
    for_each([&](u32 at, float v) {
      const u32 channel = first_channel + p.area.quotient(at);
      p.out[row * p.length + at] = (v - mean) * factor * p.scale[channel] + p.shift[channel];
    });
  }
}

constexpr int CHUNK = 4 * KEPT * BLOCK_THREADS;

// Rows that are few and long, groups of channels and whole images are measured in chunks. The block
// that finishes a row's last chunk merges them all, in their order.
KERNEL(measure, NormParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 rows = p.rows.get();
  const auto size = [&](u32 chunk) { return int(min(p.length - chunk * CHUNK, u32(CHUNK))); };
  for (u32 item = blockIdx.x; item < rows * p.chunks; item += gridDim.x) {
    const u32 row = item / p.chunks, chunk = item % p.chunks;
    const float* x = p.x + u64(row) * p.length;
    const int first = chunk * CHUNK + 4 * threadIdx.x;
    float4 kept[KEPT];
    Moments m = {};
#pragma unroll
    for (int i = 0; i < KEPT; i++) kept[i] = load_four(x, first + 4 * i * BLOCK_THREADS, p.length);
#pragma unroll
    for (const float4 v : kept) m.mean += v.x + v.y + (v.z + v.w), m.peak = fmaxf(m.peak, magnitude(v * 0 + v));  // which makes infinities NaN
    m.mean = p.shift ? block_sum(m.mean) / size(chunk) : 0;
    if (p.scale) {
#pragma unroll
      for (int i = 0; i < KEPT; i++)
        if (const int at = first + 4 * i * BLOCK_THREADS; at < int(p.length)) m.spread += sum_of_squares(centre(kept[i], m.mean, at, p.length));
      m.spread = block_sum(m.spread);
    }
    m.peak = block_max(m.peak);

    if (p.chunks > 1) {
      Moments* parts = p.moments + rows + row * p.chunks;
      if (threadIdx.x == 0) parts[chunk] = m;
      if (!arrives_last(p.counters + row, p.chunks)) continue;
      const float origin = load_fresh(&parts->mean);
      m = {};
      for (u32 i = threadIdx.x; i < p.chunks; i += BLOCK_THREADS) m.mean += (load_fresh(&parts[i].mean) - origin) * size(i), m.peak = fmaxf(m.peak, load_fresh(&parts[i].peak));
      m.mean = origin + block_sum(m.mean) / p.length;
      for (u32 i = threadIdx.x; i < p.chunks; i += BLOCK_THREADS) {
        const float off = load_fresh(&parts[i].mean) - m.mean;
        m.spread += load_fresh(&parts[i].spread) + off * off * size(i);
      }
      m.spread = block_sum(m.spread), m.peak = block_max(m.peak);
    }
    if (threadIdx.x == 0) p.moments[row] = {m.mean, rsqrtf(m.spread / p.length + p.epsilon), m.peak};
  }
}

// Normalizes rows that have been measured, a chunk at a time.
KERNEL(normalize_measured, NormParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 item = blockIdx.x, items = p.rows.get() * p.chunks; item < items; item += gridDim.x) {
    const u32 row = item / p.chunks, first = item % p.chunks * CHUNK + threadIdx.x, first_channel = row % p.groups * p.area.quotient(p.length);
    const Moments m = p.moments[row];
#pragma unroll 1
    for (u32 start = first; start < min(first + CHUNK, p.length); start += KEPT * BLOCK_THREADS) {
      float y[KEPT];
#pragma unroll
      for (int i = 0; i < KEPT; i++) {
        const u32 at = min(start + i * BLOCK_THREADS, p.length - 1), channel = first_channel + p.area.quotient(at);
        y[i] = (p.x[row * p.length + at] - m.mean) * m.spread * p.scale[channel] + (p.shift ? p.shift[channel] : 0);
      }
#pragma unroll
      for (int i = 0; i < KEPT; i++)
        if (const u32 at = start + i * BLOCK_THREADS; at < p.length) p.out[row * p.length + at] = y[i];
    }
  }
}

constexpr int IMAGE_CHANNELS = 16, IMAGE_ITEMS = 2 * BLOCK_THREADS;

// Like Scaled::store, for eight channels.
DEVICE void store_piece(const NormParams& p, u32 row, u32 channel, float4 a, float4 b) {
  uint4* at = reinterpret_cast<uint4*>(p.halves.four(row, p.split ? 3 * channel : channel));
  const uint4 high = make_uint4(pack_f16(a.x, a.y), pack_f16(a.z, a.w), pack_f16(b.x, b.y), pack_f16(b.z, b.w));
  at[0] = high;
  if (p.split) at[1] = make_uint4(low_halves(a.x, a.y), low_halves(a.z, a.w), low_halves(b.x, b.y), low_halves(b.z, b.w)), at[2] = high;
}

// Rounds images that have been measured, after any GroupNorm and activation, and puts their channels
// last. A thread takes 16 channels of a pixel, so that it reads beside its neighbours and writes a whole sector.
KERNEL(round_images, NormParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 group_channels = p.area.quotient(p.length), channels = group_channels * p.groups, area = p.area.value;
  const u32 items = ceil_div<u32>(channels, IMAGE_CHANNELS) * area, blocks = ceil_div<u32>(items, IMAGE_ITEMS);
  for (u32 block = blockIdx.x, end = p.rows.get() / p.groups * blocks; block < end; block += gridDim.x) {
    const u32 image = block / blocks, first = block % blocks * IMAGE_ITEMS;
    const Moments* moments = p.moments + image * p.groups;
    float peak = moments->peak;
    if (p.scale) {
      peak = 0;
      for (u32 channel = threadIdx.x; channel < channels; channel += BLOCK_THREADS) {
        const Moments m = moments[channel / group_channels];
        peak = fmaxf(peak, (m.peak + fabsf(m.mean)) * m.spread * fabsf(p.scale[channel]) + fabsf(p.shift[channel]));
      }
      peak = activated_peak(p.activation, block_max(peak));
    }
    const float power = power_for(peak);
    if (first + threadIdx.x == 0) p.halves.range(image) = {power, peak};

#pragma unroll 1
    for (u32 item = first + threadIdx.x; item < min(first + IMAGE_ITEMS, items); item += BLOCK_THREADS) {
      u32 start = item;
      const u32 pixel = p.area.peel(start);
      start *= IMAGE_CHANNELS;
      float v[IMAGE_CHANNELS];
#pragma unroll
      for (int i = 0; i < IMAGE_CHANNELS; i++) v[i] = start + i < channels ? p.x[(image * channels + start + i) * area + pixel] : 0;
      if (p.scale) {
        u32 group = start / group_channels, left = group_channels - start % group_channels;
#pragma unroll
        for (int i = 0; i < IMAGE_CHANNELS; i++) {
          if (start + i < channels) v[i] = (v[i] - moments[group].mean) * moments[group].spread * p.scale[start + i] + p.shift[start + i];
          if (--left == 0) group++, left = group_channels;
        }
      }
      const auto four = [&](int i) { return activate(p.activation, make_float4(v[i], v[i + 1], v[i + 2], v[i + 3])) * invert_power(power); };
#pragma unroll
      for (int i = 0; i < IMAGE_CHANNELS; i += 8)
        if (start + i < channels) store_piece(p, image * area + pixel, start + i, four(i), four(i + 4));
    }
  }
}

// As fuse.PostNorm. What is absent is null.
struct PostNormParams {
  const float* x;
  const float* scale;
  const float* gate;
  const float* residual;
  const float* factor;
  float* out;
  Count rows;
  u32 length;
  float epsilon;
  Func activation;
};

// A thread fetches all the operands of its first few elements at once, since the
// loads' latency is most of the time that a single token takes.
KERNEL(post_norm, PostNormParams, MAX_THREADS) {
  constexpr int HELD = 6;
  struct Element { float x, scale, gate, residual; };
  begin_kernel();
  const u32 rows = p.rows.get();
  const float factor = p.factor ? *p.factor : 1;
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) {
    const u32 start = row * p.length, rest = threadIdx.x + HELD * blockDim.x;
    const auto load = [&](u32 i) -> Element {
      return {p.x[start + i], p.scale[i], p.gate ? p.gate[start + i] : 1, p.residual ? p.residual[start + i] : 0};
    };
    Element held[HELD];
    float squares = 0;
#pragma unroll
    for (int h = 0; h < HELD; h++) held[h] = threadIdx.x + h * blockDim.x < p.length ? load(threadIdx.x + h * blockDim.x) : Element{};
#pragma unroll
    for (const Element& e : held) squares += e.x * e.x;
    for (u32 i = rest; i < p.length; i += blockDim.x) squares += p.x[start + i] * p.x[start + i];

    const float normalizer = rsqrtf(block_sum(squares) / p.length + p.epsilon);
    const auto store = [&](u32 i, const Element& e) {
      p.out[start + i] = (e.x * normalizer * e.scale * activate(p.activation, e.gate) + e.residual) * factor;
    };
#pragma unroll
    for (int h = 0; h < HELD; h++)
      if (threadIdx.x + h * blockDim.x < p.length) store(threadIdx.x + h * blockDim.x, held[h]);
    for (u32 i = rest; i < p.length; i += blockDim.x) store(i, load(i));
  }
}
