// One 16 by 16 by 16 product of F16 on a whole wavefront: sums += A × B', where both
// operands are rows in shared memory. AMD_CORES names the instruction:
//
//                 a lane reads of row lane % 16      and holds of column lane % 16
//   CORES_MFMA    4 halves from 4 × (lane / 16)      rows 4 × (lane / 16) + i
//   CORES_WMMA11  all 16                             rows lane / 16 + 2i
//   CORES_WMMA12  8 halves from 8 × (lane / 16)      rows 8 × (lane / 16) + i
//   CORES_NONE    the portable twin, in packed dot products
//
// Every wavefront of a block must do the same number of products, for the stand-in's sake.
#pragma once
#include "port.cuh"

#define CORES_NONE 0
#define CORES_MFMA 1
#define CORES_WMMA11 2
#define CORES_WMMA12 3

// Halves by which a row in shared memory is longer than its data, so that 16 rows spread over the banks.
constexpr int CORE_PADDING = 8;

struct Core {
  static constexpr int SIDE = 16, GROUPS = AMD_WAVE / SIDE, OWN = SIDE / GROUPS;

  Floats<OWN> sums = {};

  static DEVICE int column() { return threadIdx.x % SIDE; }
  static DEVICE int group() { return wavefront_lane() / SIDE; }
  static DEVICE int row(int i) { return AMD_CORES == CORES_WMMA11 ? group() + GROUPS * i : OWN * group() + i; }

  // Rows are aligned to 16 bytes, and Pitch counts halves.
  template <int PitchA, int PitchB>
  DEVICE void multiply(const f16* a, const f16* b) {
#if AMD_CORES == CORES_MFMA
    sums = __builtin_amdgcn_mfma_f32_16x16x16f16(read<4, PitchA>(a), read<4, PitchB>(b), sums, 0, 0, 0);
#elif AMD_CORES == CORES_WMMA11
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(read<16, PitchA>(a), read<16, PitchB>(b), sums);
#elif AMD_CORES == CORES_WMMA12
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(read<8, PitchA>(a), read<8, PitchB>(b), sums);
#else
    // Unrolled, this has the loads of many products in flight at once, and spills.
#pragma unroll 1
    for (int k = 0; k < SIDE; k += 8) {
      const uint4 y = *reinterpret_cast<const uint4*>(b + column() * PitchB + k);
#pragma unroll
      for (int i = 0; i < OWN; i++) sums[i] = dot_f16(*reinterpret_cast<const uint4*>(a + row(i) * PitchA + k), y, sums[i]);
    }
#endif
  }

 private:
  template <int N, int Pitch>
  static DEVICE Halves<N> read(const f16* rows) {
    Halves<N> halves;
    __builtin_memcpy(&halves, __builtin_assume_aligned(rows + column() * Pitch + group() * N % SIDE, N < 8 ? 8 : 16), sizeof halves);
    return halves;
  }
};
