// The paged cache of keys and values, and the rotation that keys get on their way in.
#pragma once
#include "port.cuh"

constexpr int PAGE_TOKENS = 32;

// One layer's cache: f16 [pages][heads][keys, values][PAGE_TOKENS][size], so that
// what attention reads of a page is one run of memory. It is ops.Cache in Go.
//
// A slot is page × PAGE_TOKENS + position % PAGE_TOKENS. A token whose indices
// are out of range has the slot NO_SLOT, and its stores are dropped.
struct Cache {
  enum Side { KEYS, VALUES };
  static constexpr i32 NO_SLOT = -1;

  f16* data;
  i32 heads, size;

  DEVICE f16* row(Side side, u32 slot, int head) const {
    const u32 within_page = (side * PAGE_TOKENS + slot % PAGE_TOKENS) * size;
    return data + u64(slot / PAGE_TOKENS * heads + head) * u32(2 * PAGE_TOKENS * size) + within_page;
  }

  DEVICE void store(Side side, i32 slot, int head, int column, float x) const {
    if (slot != NO_SLOT) row(side, slot, head)[column] = to_f16(saturate(x));
  }

  // Stores two neighbours. The column and the head's size must be even.
  DEVICE void store(Side side, i32 slot, int head, int column, float2 x) const {
    if (slot != NO_SLOT) *reinterpret_cast<u32*>(row(side, slot, head) + column) = pack_f16(saturate(x.x), saturate(x.y));
  }

  // Clamps to the finite halves, and keeps a NaN.
  static DEVICE float saturate(float x) { return fabsf(x) > F16_MAX ? copysignf(F16_MAX, x) : x; }
};

// Rotates a pair by a turn, which is a cosine and a sine times RoPE's scale.
DEVICE float2 rotate(float2 pair, float2 turn) {
  return make_float2(pair.x * turn.x - pair.y * turn.y, pair.x * turn.y + pair.y * turn.x);
}
