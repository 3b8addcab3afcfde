// The ways in which a K tile keeps its scales.
//
// Each kind has OWN bytes for a K tile and SHARED bytes for a span, and cuts a lane's
// columns into GROUPS. read() gives a group's line, with its parts multiplied by those
// of gain. write() is given shared only in the one lane and K tile that should write it.
#pragma once
#include "matrix/layout.cuh"

// A weight is scale × level + offset.
struct ScaleOffset { float scale, offset; };

// What a file says of a lane's columns in one row. A format uses the fields that it has.
struct Fields {
  u32 d, dmin;  // F16 bits
  u32 scales[2], min;
};

DEVICE float half_for_row(u32 both, int row) { return row ? unpack_f16(both).y : unpack_f16(both).x; }

// The line of d × (level − Zero).
template <int Zero>
DEVICE ScaleOffset line_about(float d, ScaleOffset gain) { return {d * gain.scale, Zero ? d * (-Zero * gain.offset) : 0}; }

// A field of Bits for each of a lane's rows and groups. Row r and group g have field 2g+r.
template <int Groups, int Bits>
struct LaneFields {
  static constexpr int GROUPS = Groups, SIZE = Groups * Bits / 4, OWN = SIZE * WAVE;

  // The field is in the low bits, below those that follow it.
  static DEVICE u32 get(const u8* own, int lane, int row, int group) {
    return (SIZE == 4 ? load_as<u32>(own, lane) : SIZE == 2 ? load_as<u16>(own, lane) : own[lane]) >> Bits * (2 * group + row);
  }

  static DEVICE void put(u8* own, int lane, const Fields (&f)[2]) {
    u32 all = 0;
#pragma unroll
    for (int i = 0; i < 2 * Groups; i++) all |= (f[i % 2].scales[i / 2] & (1 << Bits) - 1) << Bits * i;
    if constexpr (SIZE == 4) store_as(own, lane, all);
    else if constexpr (SIZE == 2) store_as(own, lane, u16(all));
    else own[lane] = all;
  }
};

// d × (level − Zero), with a d for the given columns. The lanes that own those have one word for their two rows.
template <int Zero, int Columns = LANE_COLUMNS>
struct Symmetric {
  static constexpr int LANES = Columns / LANE_COLUMNS, OWN = 4 * WAVE / LANES, SHARED = 0, GROUPS = 1;

  static DEVICE ScaleOffset read(const u8* own, const u8*, int lane, int row, int, ScaleOffset gain) {
    return line_about<Zero>(half_for_row(load_as<u32>(own, lane / LANES), row), gain);
  }

  static DEVICE void write(u8* own, u8*, int lane, const Fields (&f)[2]) {
    if (lane % LANES == 0) store_as(own, lane / LANES, f[0].d | f[1].d << 16);
  }
};

// d × level + dmin. A lane has the two for each of its rows.
struct Affine {
  static constexpr int OWN = 8 * WAVE, SHARED = 0, GROUPS = 1;

  static DEVICE ScaleOffset read(const u8* own, const u8*, int lane, int row, int, ScaleOffset gain) {
    const float2 d = both(own, lane, row);
    return {d.x * gain.scale, d.y * gain.offset};
  }

  static DEVICE void write(u8* own, u8*, int lane, const Fields (&f)[2]) {
    store_as(own, lane, make_uint2(f[0].d | f[0].dmin << 16, f[1].d | f[1].dmin << 16));
  }

  static DEVICE float2 both(const u8* bytes, int index, int row) {
    const uint2 rows = load_as<uint2>(bytes, index);
    return unpack_f16(row ? rows.y : rows.x);
  }
};

// d × scale × level − dmin × min. A lane has two scales and then two minimums of
// six bits, as 16 bits and 8 more. A span has d and dmin for each row.
struct NestedAffine {
  static constexpr int OWN = 3 * WAVE, SHARED = 4 * TILE_ROWS, GROUPS = 1;

  static DEVICE ScaleOffset read(const u8* own, const u8* shared, int lane, int row, int, ScaleOffset gain) {
    const u32 sixes = __byte_perm(load_as<u16>(own, lane), own[2 * WAVE + lane], 0x4110);
    const float2 subnormal = unpack_f16(sixes >> 6 * row & 0x03f0003f), d = Affine::both(shared, lane / 4, row);
    return {d.x * subnormal.x * (0x1p24f * gain.scale), d.y * subnormal.y * (-0x1p20f * gain.offset)};
  }

  static DEVICE void write(u8* own, u8* shared, int lane, const Fields (&f)[2]) {
    const u32 sixes = f[0].scales[0] | f[1].scales[0] << 6 | f[0].min << 12 | f[1].min << 18;
    store_as(own, lane, u16(sixes));
    own[2 * WAVE + lane] = sixes >> 16;
    if (shared) Affine::write(shared, nullptr, lane / 4, f);
  }
};

// The same in groups of 16, with four bits each. A lane's word has the scales in its low half
// and the minimums in its high. A file's byte has one of each.
struct NestedNibbles {
  static constexpr int OWN = 4 * WAVE, SHARED = 4 * TILE_ROWS, GROUPS = 2;

  static DEVICE ScaleOffset read(const u8* own, const u8* shared, int lane, int row, int group, ScaleOffset gain) {
    const float2 subnormal = unpack_f16(load_as<u32>(own, lane) >> 4 * (2 * group + row) & 0x000f000f), d = Affine::both(shared, lane / 4, row);
    return {d.x * (0x1p24f * gain.scale) * subnormal.x, d.y * (-0x1p24f * gain.offset) * subnormal.y};
  }

  static DEVICE void write(u8* own, u8* shared, int lane, const Fields (&f)[2]) {
    u32 word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) word |= (f[i % 2].scales[i / 2] * 0x1001 & 0x000f000f) << 4 * i;
    store_as(own, lane, word);
    if (shared) Affine::write(shared, nullptr, lane / 4, f);
  }
};

// d × (level − Zero), where a span has d for each row.
template <int Zero>
struct SpanSymmetric {
  static constexpr int OWN = 0, SHARED = 2 * TILE_ROWS, GROUPS = 1;

  static DEVICE float d(const u8* shared, int lane, int row) { return half_for_row(load_as<u32>(shared, lane / 4), row); }
  static DEVICE ScaleOffset read(const u8*, const u8* shared, int lane, int row, int, ScaleOffset gain) { return line_about<Zero>(d(shared, lane, row), gain); }

  static DEVICE void write(u8*, u8* shared, int lane, const Fields (&f)[2]) {
    if (shared) store_as(shared, lane / 4, f[0].d | f[1].d << 16);
  }
};

// d × scale × (level − Zero), with d as above. A scale is a signed byte, or else a nibble n
// that stands for (2n + 1) / Divisor.
template <int Groups, int Bits, int Zero, int Divisor = 1>
struct Nested : LaneFields<Groups, Bits> {
  using Span = SpanSymmetric<Zero>;
  static constexpr int SHARED = Span::SHARED;

  static DEVICE ScaleOffset read(const u8* own, const u8* shared, int lane, int row, int group, ScaleOffset gain) {
    const u32 field = Nested::get(own, lane, row, group);
    const float scale = Bits == 8 ? i8(field) : to_float(f16{u16(field & 15)}) * (0x1p25f / Divisor) + 1.0f / Divisor;
    return line_about<Zero>(Span::d(shared, lane, row) * scale, gain);
  }

  static DEVICE void write(u8* own, u8* shared, int lane, const Fields (&f)[2]) {
    Nested::put(own, lane, f);
    Span::write(own, shared, lane, f);
  }
};

template <int Groups, int Zero> using NestedBytes = Nested<Groups, 8, Zero>;
template <int Groups, int Divisor, int Zero = 0> using NestedOdd = Nested<Groups, 4, Zero, Divisor>;

// 2^(byte − 128) × level.
struct Powers : LaneFields<1, 8> {
  static constexpr int SHARED = 0;

  static DEVICE ScaleOffset read(const u8* own, const u8*, int lane, int row, int, ScaleOffset gain) {
    const u32 e = u8(get(own, lane, row, 0));
    return line_about<0>(__uint_as_float(e < 2 ? e + 1 << 21 : e - 1 << 23), gain);
  }

  static DEVICE void write(u8* own, u8*, int lane, const Fields (&f)[2]) { put(own, lane, f); }
};

// Half of a float of four bits of exponent and three of mantissa, × level, in groups of 16.
// Below the sign of a half, those bits have the same value × 2^-8.
struct Floats8 : LaneFields<2, 8> {
  static constexpr int SHARED = 0;

  static DEVICE ScaleOffset read(const u8* own, const u8*, int lane, int row, int group, ScaleOffset gain) {
    return {to_float(f16{u16(get(own, lane, row, group) << 7 & 0x3f80)}) * (0x1p7f * gain.scale), 0};
  }

  static DEVICE void write(u8* own, u8*, int lane, const Fields (&f)[2]) { put(own, lane, f); }
};

// For sixteen-bit floats.
struct Unscaled {
  static constexpr int OWN = 0, SHARED = 0, GROUPS = 1;
};
