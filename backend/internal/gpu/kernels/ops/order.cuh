// Ordering floats as integers, and selecting by that order without sorting.
#pragma once
#include "ops/block.cuh"

constexpr u32 SIGN_BIT = 1u << 31;

// Keys are ordered as their floats are, with both zeros equal and NaN greatest.
DEVICE u32 order_key(float x) {
  if (x != x) return ~0u;
  const u32 bits = __float_as_uint(x + 0.0f);
  return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}

DEVICE float key_value(u32 key) { return __uint_as_float(key & SIGN_BIT ? key ^ SIGN_BIT : ~key); }

// Rankings are ordered by key, and the earlier of two equal elements is the greater.
DEVICE u64 ranking(u32 key, u32 index) { return u64(key) << 32 | ~index; }

// Returns the greatest key from low to high such that the elements at or above it
// have a mass of at least goal, or low if there is none. No element is above high,
// the goal is positive, and the whole mass is below 2³².
//
// scan(floor, add) must call add(key, mass) once, on any thread, for each element
// whose key is at least floor, and may do so for others. Each of at most three
// scans narrows the range to one bin of a histogram. Masses are integers, so the
// order of the additions does not matter. The block has MAX_THREADS threads.
template <class ScanElements>
DEVICE u32 find_threshold(u32 low, u32 high, u32 goal, u32 (&bins)[2 * MAX_THREADS], ScanElements scan) {
  constexpr int BIN_BITS = 11;
  __shared__ u32 chosen, still_needed;
  const u32 mine = 2 * threadIdx.x;
  while (low < high) {
    // Bin 0 holds the greatest keys.
    const int shift = max(32 - __clz(high - low) - BIN_BITS, 0);
    bins[mine] = bins[mine + 1] = 0;
    __syncthreads();
    scan(low, [&](u32 key, u32 mass) {
      if (low <= key && key <= high) atomicAdd(&bins[(high - key) >> shift], mass);
    });
    __syncthreads();
    const u32 first = bins[mine], both = first + bins[mine + 1];
    const Scan<u32> above = block_scan(both);
    if (above.total < goal) break;
    if (above.before < goal && goal <= above.before + both) {
      const bool second = above.before + first < goal;
      chosen = mine + second;
      still_needed = goal - above.before - (second ? first : 0);
    }
    __syncthreads();
    high -= chosen << shift;
    low = high - min(high - low, (1u << shift) - 1);
    goal = still_needed;
  }
  return low;
}
