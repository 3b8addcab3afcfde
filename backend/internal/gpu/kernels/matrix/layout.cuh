// The packed layout of a weight, which serves every kernel of this folder.
//
// A weight is cut into tiles of 16 rows, and a tile into slabs of 128 columns,
// both padded with zeros. A wave works on one slab at a time. With g = lane / 4
// and t = lane % 4, a lane owns rows 2g and 2g+1 and columns 32t to 32t+31: whole
// groups of the quantization, so that no two lanes decode the same scale.
//
// A slab is eight steps of a 16 by 16 matrix instruction. In step s, register
// a[2h + r] of tile.cuh's A holds columns 32t+4s+2h and the next of row 2g+r.
// That permutes the inner axis, which is free as long as the activations follow.
//
// A code is never converted. Alone in a half, its bits are the subnormal
// code × 2^-24, so one fused multiply-add turns two codes into two weights.
// Each row has a power of two, its factor, and kernels compute with
// weight / factor. That keeps the scale × 2^24 within F16, whatever the file holds.
//
// In memory a tile is a run of spans, and the rows' factors follow the last tile.
// A span is one slab, or two where a block has 256 columns:
//
//   the codes of each slab | the scales of each slab | the scales that they share
//
// Every bit of the file is kept, and the size is the file's but for the factors.
#pragma once
#include "port.cuh"

constexpr int TILE_ROWS = 16;
constexpr int SLAB_COLUMNS = 128;
constexpr int LANE_COLUMNS = SLAB_COLUMNS / 4;
constexpr int STEPS = SLAB_COLUMNS / 16;

// The numbers of tensor.Type.
enum class Type : i32 { F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q4_K = 12, Q5_K = 13, Q6_K = 14, BF16 = 30 };

// A packed weight: matrix.weight in Go.
struct Weight {
  u8* spans;
  float* factors;
  Type type;
  i32 rows;
  i32 span_bytes, span_slabs;  // as in the type's Format
};

template <class T> DEVICE T load_as(const u8* bytes, int index = 0) { return reinterpret_cast<const T*>(bytes)[index]; }
template <class T> DEVICE void store_as(u8* bytes, int index, T x) { reinterpret_cast<T*>(bytes)[index] = x; }

// The reciprocal of a power of two.
DEVICE float invert_power(float power) { return __uint_as_float(0x7f000000 - __float_as_uint(power)); }

// The power of two that divides a magnitude into [2^14, 2^15), near the top of F16.
DEVICE float power_for(float magnitude) {
  return __uint_as_float(max(__float_as_uint(magnitude) >> 23, 15u) - 14 << 23);
}

// A lane's 64 codes of a slab. set() takes a row of the lane's two and a column
// of its 32, and pair() gives register i of a step with a code in each half.
// Every four words of a lane are 16 adjacent bytes, interleaved with the other lanes'.
template <int Bits>
struct Codes {
  static constexpr int WORDS = 2 * Bits, BYTES = 4 * WORDS * WAVE;

  // Four-bit codes of odd rows stay in the second nibble, which saves them a shift.
  static constexpr float ODD_ROW_WEIGHT = Bits == 4 ? 16 : 1;

  u32 words[WORDS];

  DEVICE void load(const u8* bytes, int lane) {
#pragma unroll
    for (int i = 0; i < WORDS / 4; i++) {
      const uint4 v = load_as<uint4>(bytes, i * WAVE + lane);
      words[4 * i] = v.x, words[4 * i + 1] = v.y, words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
    }
    if constexpr (WORDS % 4 != 0) {
      const uint2 v = load_as<uint2>(bytes, WORDS / 4 * 2 * WAVE + lane);
      words[WORDS - 2] = v.x, words[WORDS - 1] = v.y;
    }
  }

  DEVICE void store(u8* bytes, int lane) const {
#pragma unroll
    for (int i = 0; i < WORDS / 4; i++)
      store_as(bytes, i * WAVE + lane, make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]));
    if constexpr (WORDS % 4 != 0) store_as(bytes, WORDS / 4 * 2 * WAVE + lane, make_uint2(words[WORDS - 2], words[WORDS - 1]));
  }

  DEVICE u32 pair(int step, int i) const {
    if constexpr (Bits == 16) return words[4 * step + i];
    else if constexpr (Bits == 4) return words[step] >> i / 2 * 8 & 0x000f000f << i % 2 * 4;
    else return __byte_perm(quad(2 * step + i % 2), 0, i / 2 ? 0x4342 : 0x4140);
  }

  // The words must start as zeros.
  DEVICE void set(int row, int column, u32 code) {
    const int step = column / 4, i = column / 2 % 2 * 2 + row, half = column % 2 * 16;
    const int q = 2 * step + row, byte = column % 4 * 8;
    if constexpr (Bits == 16) words[4 * step + i] |= code << half;
    else if constexpr (Bits == 8) words[q] |= code << byte;
    else if constexpr (Bits == 4) words[step] |= code << (half + 4 * i);
    else if constexpr (Bits == 5) {
      words[step] |= (code & 15) << (byte + 4 * row);
      words[8 + q / 8] |= code >> 4 << (byte + q % 8);
    } else if (q % 4 < 3) words[q - q / 4] |= code << byte;
    else
#pragma unroll
      for (int part = 0; part < 3; part++) words[q / 4 * 3 + part] |= (code >> 2 * part & 3) << (byte + 6);
  }

 private:
  // Quad 2s+r has the four codes of step s and row r, a byte each. Five bits are a
  // nibble and a bit from the last two words. Six bits are three quads in three
  // words, and a fourth in their spare bits.
  DEVICE u32 quad(int q) const {
    if constexpr (Bits == 8) return words[q];
    else if constexpr (Bits == 5) {
      const u32 fifths = q % 8 < 4 ? words[8 + q / 8] << (4 - q % 8) : words[8 + q / 8] >> (q % 8 - 4);
      return (words[q / 2] >> q % 2 * 4 & 0x0f0f0f0f) | (fifths & 0x10101010);
    } else {
      const u32* w = words + q / 4 * 3;
      if (q % 4 < 3) return w[q % 4] & 0x3f3f3f3f;
      return (w[0] >> 6 & 0x03030303) | (w[1] >> 4 & 0x0c0c0c0c) | (w[2] >> 2 & 0x30303030);
    }
  }
};

// A weight is scale × code + offset.
struct Line { float scale, offset; };

// What a file says of a lane's columns in one row. A format uses the fields that it has.
struct Fields {
  u32 d, dmin;  // F16 bits
  u32 scales[2], min;
};

// Each kind of scales has OWN bytes for a slab and SHARED bytes for a span, and
// cuts a lane's columns into GROUPS. read() gives a group's line, with its parts
// multiplied by those of gain.

// d × (code − Zero). A lane has the d of its two rows.
template <int Zero>
struct Symmetric {
  static constexpr int OWN = 4 * WAVE, SHARED = 0, GROUPS = 1;

  static DEVICE Line read(const u8* own, const u8*, int lane, int row, int, Line gain) {
    const float2 both = unpack_f16(load_as<u32>(own, lane));
    const float d = row ? both.y : both.x;
    return {d * gain.scale, d * (-Zero * gain.offset)};
  }

  static DEVICE void write(u8* own, u8*, int lane, const Fields (&f)[2]) { store_as(own, lane, f[0].d | f[1].d << 16); }
};

// d × code + dmin. A lane has the two for each of its rows.
struct Affine {
  static constexpr int OWN = 8 * WAVE, SHARED = 0, GROUPS = 1;

  static DEVICE Line read(const u8* own, const u8*, int lane, int row, int, Line gain) {
    const uint2 both = load_as<uint2>(own, lane);
    const float2 d = unpack_f16(row ? both.y : both.x);
    return {d.x * gain.scale, d.y * gain.offset};
  }

  static DEVICE void write(u8* own, u8*, int lane, const Fields (&f)[2]) {
    store_as(own, lane, make_uint2(f[0].d | f[0].dmin << 16, f[1].d | f[1].dmin << 16));
  }
};

// d × scale × code − dmin × min. A lane has two scales and then two minimums of
// six bits, as 16 bits and 8 more. A span has d and dmin for each row.
struct NestedAffine {
  static constexpr int OWN = 3 * WAVE, SHARED = 4 * TILE_ROWS, GROUPS = 1;

  static DEVICE Line read(const u8* own, const u8* shared, int lane, int row, int, Line gain) {
    const u32 sixes = __byte_perm(load_as<u16>(own, lane), own[2 * WAVE + lane], 0x4110);
    const float2 subnormal = unpack_f16(sixes >> 6 * row & 0x03f0003f);
    const uint2 both = load_as<uint2>(shared, lane / 4);
    const float2 d = unpack_f16(row ? both.y : both.x);
    return {d.x * subnormal.x * (0x1p24f * gain.scale), d.y * subnormal.y * (-0x1p20f * gain.offset)};
  }

  static DEVICE void write(u8* own, u8* shared, int lane, const Fields (&f)[2]) {
    const u32 sixes = f[0].scales[0] | f[1].scales[0] << 6 | f[0].min << 12 | f[1].min << 18;
    store_as(own, lane, u16(sixes));
    own[2 * WAVE + lane] = sixes >> 16;
    if (shared) store_as(shared, lane / 4, make_uint2(f[0].d | f[0].dmin << 16, f[1].d | f[1].dmin << 16));
  }
};

// d × scale × (code − Zero), in groups of 16. A lane has four signed bytes, and a
// span has d for each row.
template <int Zero>
struct NestedSymmetric {
  static constexpr int OWN = 4 * WAVE, SHARED = 2 * TILE_ROWS, GROUPS = 2;

  static DEVICE Line read(const u8* own, const u8* shared, int lane, int row, int group, Line gain) {
    const float2 both = unpack_f16(load_as<u32>(shared, lane / 4));
    const float d = (row ? both.y : both.x) * i8(load_as<u32>(own, lane) >> 8 * (2 * row + group));
    return {d * gain.scale, d * (-Zero * gain.offset)};
  }

  static DEVICE void write(u8* own, u8* shared, int lane, const Fields (&f)[2]) {
    store_as(own, lane, f[0].scales[0] | f[0].scales[1] << 8 | f[1].scales[0] << 16 | f[1].scales[1] << 24);
    if (shared) store_as(shared, lane / 4, f[0].d | f[1].d << 16);
  }
};

// Sixteen-bit floats.
struct Unscaled {
  static constexpr int OWN = 0, SHARED = 0, GROUPS = 1;
};

template <Type T, int Bits, class S>
struct Format {
  using Scales = S;
  using LaneCodes = Codes<Bits>;
  static constexpr Type TYPE = T;
  static constexpr int BITS = Bits;
  static constexpr bool QUANTIZED = Bits < 16;
  static constexpr int CODES = LaneCodes::BYTES, SPAN_SLABS = S::SHARED ? 2 : 1;
  static constexpr int SPAN_BYTES = SPAN_SLABS * (CODES + S::OWN) + S::SHARED;

  // Where a slab's span lies, counting slabs from the weight's first, and its parts within that.
  static DEVICE u64 span_at(u32 slab) { return u64(slab / SPAN_SLABS) * SPAN_BYTES; }
  static DEVICE u32 codes_in_span(u32 slab) { return slab % SPAN_SLABS * CODES; }
  static DEVICE u32 own_in_span(u32 slab) { return SPAN_SLABS * CODES + slab % SPAN_SLABS * S::OWN; }
  static constexpr u32 SHARED_IN_SPAN = SPAN_BYTES - S::SHARED;
};

// A bit for each type that is compiled in. Experiments narrow it: kernels.Unit.KeepTypes in Go.
#ifndef BUILT_TYPES
#define BUILT_TYPES ~0ull
#endif

template <Type... Ts, class Work, class F>
DEVICE void if_built(Work& work, F format) {
  if constexpr (((BUILT_TYPES >> i32(Ts) & 1) || ...)) work(format);
  else __trap();
}

// Calls work with the format of a type.
template <class Work>
DEVICE void with_format(Type type, Work work) {
  switch (type) {
    case Type::Q4_K: return if_built<Type::Q4_K>(work, Format<Type::Q4_K, 4, NestedAffine>());
    case Type::Q5_K: return if_built<Type::Q5_K>(work, Format<Type::Q5_K, 5, NestedAffine>());
    case Type::Q6_K: return if_built<Type::Q6_K>(work, Format<Type::Q6_K, 6, NestedSymmetric<32>>());
    case Type::Q4_0: return if_built<Type::Q4_0>(work, Format<Type::Q4_0, 4, Symmetric<8>>());
    case Type::Q5_0: return if_built<Type::Q5_0>(work, Format<Type::Q5_0, 5, Symmetric<16>>());
    case Type::Q8_0: return if_built<Type::Q8_0>(work, Format<Type::Q8_0, 8, Symmetric<128>>());
    case Type::Q4_1: return if_built<Type::Q4_1>(work, Format<Type::Q4_1, 4, Affine>());
    case Type::Q5_1: return if_built<Type::Q5_1>(work, Format<Type::Q5_1, 5, Affine>());
    case Type::F16: return if_built<Type::F16>(work, Format<Type::F16, 16, Unscaled>());
    default: return if_built<Type::BF16>(work, Format<Type::BF16, 16, Unscaled>());
  }
}
