// The paged cache of keys and values, and the rotation that keys get on their way in.
#pragma once
#include "port.cuh"

constexpr int PAGE_TOKENS = 32;

// 32 columns of a page's keys or values as Q8_0: a block for each slot. Neighbouring
// slots are neighbours in memory, so a strip needs no reordering to be read as tiles.
struct Strip {
  static constexpr int COLUMNS = 32;
  static constexpr int CHUNK = 16;  // columns in a uint4

  uint4 codes[COLUMNS / CHUNK][PAGE_TOKENS];  // bytes, with 128 added
  f16 scales[PAGE_TOKENS];
};

// Two of a word's codes as halves, times a pair of scales.
template <int First, int Second>
DEVICE u32 widen_codes(u32 codes, u32 scales) {
  // Under the byte 0x64 a code reads as 1,024 more, and 0x6480 is 1,024 + 128.
  return mul_f16x2(sub_f16x2(__byte_perm(codes, 0x64646464, 0x4040 | First | Second << 8), 0x64806480), scales);
}

DEVICE u32 twice(f16 x) { return x.bits * 0x10001u; }

// Eight codes of one block as halves.
DEVICE uint4 widen_codes(u32 first, u32 second, f16 scale) {
  const u32 scales = twice(scale);
  return make_uint4(widen_codes<0, 1>(first, scales), widen_codes<2, 3>(first, scales), widen_codes<0, 1>(second, scales), widen_codes<2, 3>(second, scales));
}

// One layer's cache, in which what attention reads of a page is one run of memory.
// It is ops.Cache in Go.
//
//   F16    f16 [pages][heads][keys, values][PAGE_TOKENS][size]
//   Q8_0   Strip [pages][heads][keys, values][strips]; columns past the size are zeros
//
// A slot is page × PAGE_TOKENS + position % PAGE_TOKENS. A token whose indices
// are out of range has the slot NO_SLOT, and its stores are dropped.
struct Cache {
  enum Side { KEYS, VALUES };
  static constexpr i32 NO_SLOT = -1;
  static constexpr float MAX_SCALE = 512;  // so that any code times its scale is a finite half

  u8* data;
  i32 heads, size;
  i32 strips;  // 0 for F16

  DEVICE f16* row(Side side, u32 slot, int head) const {
    const u32 within_page = (side * PAGE_TOKENS + slot % PAGE_TOKENS) * size;
    return reinterpret_cast<f16*>(data) + u64(slot / PAGE_TOKENS * heads + head) * u32(2 * PAGE_TOKENS * size) + within_page;
  }

  // The first strip of a slot's page.
  DEVICE Strip* strip(Side side, u32 slot, int head) const {
    return reinterpret_cast<Strip*>(data + u64((slot / PAGE_TOKENS * heads + head) * 2 + side) * u32(strips * sizeof(Strip)));
  }

  // A code is followed by the others of its chunk.
  DEVICE u8* code(Side side, u32 slot, int head, u32 column) const {
    Strip& s = strip(side, slot, head)[column / Strip::COLUMNS];
    return reinterpret_cast<u8*>(&s.codes[column % Strip::COLUMNS / Strip::CHUNK][slot % PAGE_TOKENS]) + column % Strip::CHUNK;
  }

  DEVICE f16& scale(Side side, u32 slot, int head, u32 column) const {
    return strip(side, slot, head)[column / Strip::COLUMNS].scales[slot % PAGE_TOKENS];
  }

  // One element, of either type.
  DEVICE float load(Side side, u32 slot, int head, int column) const {
    return strips ? (*code(side, slot, head, column) - 128) * to_float(scale(side, slot, head, column)) : to_float(row(side, slot, head)[column]);
  }

  // Eight elements of either type as halves. The column and the head's size must be multiples of 8.
  DEVICE uint4 load_eight(Side side, u32 slot, int head, int column) const {
    if (!strips) return *reinterpret_cast<const uint4*>(row(side, slot, head) + column);
    const uint2 codes = *reinterpret_cast<const uint2*>(code(side, slot, head, column));
    return widen_codes(codes.x, codes.y, scale(side, slot, head, column));
  }

  // Stores an element as F16.
  DEVICE void store(Side side, i32 slot, int head, int column, float x) const {
    if (slot != NO_SLOT) row(side, slot, head)[column] = to_f16(saturate(x));
  }

  // Stores two neighbours as F16. The column and the head's size must be even.
  DEVICE void store(Side side, i32 slot, int head, int column, float2 x) const {
    if (slot != NO_SLOT) *reinterpret_cast<u32*>(row(side, slot, head) + column) = pack_f16(saturate(x.x), saturate(x.y));
  }

  // Likewise four.
  DEVICE void store(Side side, i32 slot, int head, int column, float4 x) const {
    const uint2 halves = make_uint2(pack_f16(saturate(x.x), saturate(x.y)), pack_f16(saturate(x.z), saturate(x.w)));
    if (slot != NO_SLOT) *reinterpret_cast<uint2*>(row(side, slot, head) + column) = halves;
  }

  // Stores blocks of Q8_0, on a whole wave. Each lane has two or four neighbours, and
  // aligned groups of lanes have a block in order. A NaN becomes its block's scale.
  template <int N>
  DEVICE void quantize(Side side, i32 slot, int head, int column, const float (&x)[N]) const {
    u32 peak = 0;  // as integers, NaN is the greatest of magnitudes
#pragma unroll
    for (float element : x) peak = max(peak, __float_as_uint(fabsf(element)));
#pragma unroll
    for (int step = Strip::COLUMNS / N / 2; step > 0; step /= 2) peak = max(peak, shuffle_xor(peak, step));
    const float unclamped = __uint_as_float(peak) / 127, unit = unclamped > MAX_SCALE ? MAX_SCALE : unclamped, inverse = 1 / unit;
    u32 word = 0;
#pragma unroll
    for (int i = 0; i < N; i++) word |= u32(i32(roundf(fminf(fmaxf(x[i] * inverse, -127), 127))) + 128) << 8 * i;
    if (slot == NO_SLOT) return;
    if constexpr (N == 2) *reinterpret_cast<u16*>(code(side, slot, head, column)) = word;
    else *reinterpret_cast<u32*>(code(side, slot, head, column)) = word;
    if (column % Strip::COLUMNS == 0) scale(side, slot, head, column) = to_f16(unit);
  }

  // Clamps to the finite halves, and keeps a NaN.
  static DEVICE float saturate(float x) { return fabsf(x) > F16_MAX ? copysignf(F16_MAX, x) : x; }
};

// Rotates a pair by a turn, which is a cosine and a sine times RoPE's scale.
DEVICE float2 rotate(float2 pair, float2 turn) {
  return make_float2(pair.x * turn.x - pair.y * turn.y, pair.x * turn.y + pair.y * turn.x);
}
