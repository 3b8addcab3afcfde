// Turning a thread's number into elements. No value has 2³¹ elements or more.
#pragma once
#include "port.cuh"

// The size of a block that has no reason for another: blockThreads in Go.
constexpr int BLOCK_THREADS = 256;

// Opens a kernel that has nothing to do before its inputs are ready.
DEVICE void begin_kernel() {
  release_next();
  await_inputs();
}

// The indices below a limit that fall to this thread, for a range-based loop.
struct GridRange {
  u32 index, limit, step;

  DEVICE GridRange begin() const { return *this; }
  DEVICE u32 end() const { return limit; }
  DEVICE bool operator!=(u32 end) const { return index < end; }
  DEVICE u32 operator*() const { return index; }
  DEVICE void operator++() { index += step; }
};

DEVICE GridRange grid_range(i64 count) { return {blockIdx.x * blockDim.x + threadIdx.x, u32(count), gridDim.x * blockDim.x}; }

// Like grid_range, for indices that a whole wave takes.
DEVICE GridRange wave_range(i64 count) { return {blockIdx.x * (blockDim.x / WAVE) + wave_index(), u32(count), gridDim.x * (blockDim.x / WAVE)}; }

// Divides by a multiplication and a shift, which the host has worked out.
struct Divisor {
  u32 value, multiplier, shift;

  DEVICE u32 quotient(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }

  // Replaces n with its quotient, and returns the remainder.
  DEVICE u32 peel(u32& n) const {
    const u32 whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

// Maps an element's number to its offset in each of several strided operands.
struct Walk {
  static constexpr int MAX_RANK = 6, OPERANDS = 4;
  struct Offsets { u32 of[OPERANDS]; };

  i32 rank;
  Divisor sizes[MAX_RANK];  // innermost first; the outermost is never needed
  u32 strides[MAX_RANK][OPERANDS];

  DEVICE Offsets offsets(u32 n) const {
    Offsets offsets = {};
#pragma unroll 1
    for (int axis = 0; axis < rank; axis++) {
      const u32 index = axis < rank - 1 ? sizes[axis].peel(n) : n;
#pragma unroll
      for (int i = 0; i < OPERANDS; i++) offsets.of[i] += index * strides[axis][i];
    }
    return offsets;
  }
};
