// AMD's built-in functions on the stand-in, after the instruction set manuals.
//
// The two waves of a 64-lane wavefront are free to branch apart, so here neither
// can see the other: a shuffle that tries traps, and the other's votes are noise.
#pragma once

inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __builtin_amdgcn_wave_barrier() { standin::meet_wave("wave_barrier"); }

inline i32 __builtin_amdgcn_ds_bpermute(i32 address, i32 word) {
  const u32 lane = u32(address) / 4 % STANDIN_WAVEFRONT;
  if (lane / WAVE != threadIdx.x % STANDIN_WAVEFRONT / WAVE) standin::trap("a shuffle reads the other half of its wavefront");
  return standin::exchange("ds_bpermute", word)[lane % WAVE];
}

inline u64 __builtin_amdgcn_ballot_w64(bool vote) {
  constexpr u64 NOISE = 0x5a5a5a5a;
  const u64 own = standin::ballot(vote);
  return threadIdx.x % STANDIN_WAVEFRONT < WAVE ? NOISE << WAVE | own : own << WAVE | NOISE;
}

inline u32 __builtin_amdgcn_ballot_w32(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }

inline u32 __builtin_amdgcn_perm(u32 high, u32 low, u32 picks) {
  const u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const u8 pick = picks >> shift;
    result |= u32(u8(pick < 8 ? bytes >> 8 * pick : pick < 12 ? -(bytes >> (16 * (pick - 8) + 15) & 1) : -(pick > 12))) << shift;
  }
  return result;
}

template <class Pair>
inline float __builtin_amdgcn_fdot2(Pair a, Pair b, float sum, bool) { return sum + (float(a[0]) * float(b[0]) + float(a[1]) * float(b[1])); }

namespace standin {

// D = A × B + C, 16 by 16 by 16. Lane l has row l % 16 of A and that column of B, C
// and D; depth(l, e) is the k of its element e, and row(l, i) the row of its result i.
// A wavefront may be wider than a wave, so the whole block meets.
template <int Lanes, class Operand, class Sums, class Depth, class Row>
__attribute__((noinline)) Sums matrix_product(const Operand& a, const Operand& b, Sums c, Depth depth, Row row) {
  static thread_local float shown[2][1024 / Lanes][2][16][16];
  static thread_local u8 turns[1024];
  if (Lanes != STANDIN_WAVEFRONT) trap("a matrix instruction of another wavefront size");
  const int lane = threadIdx.x % Lanes;
  auto& [rows, columns] = shown[turns[threadIdx.x] ^= 1][threadIdx.x / Lanes];
  for (u32 e = 0; e < sizeof a / sizeof(f16); e++) rows[lane % 16][depth(lane, e)] = a[e], columns[lane % 16][depth(lane, e)] = b[e];
  meet_block(false);
  for (u32 i = 0; i < sizeof c / sizeof(float); i++)
    for (int k = 0; k < 16; k++) c[i] += rows[row(lane, i)][k] * columns[lane % 16][k];
  return c;
}

}  // namespace standin

template <class Operand, class Sums>
inline Sums __builtin_amdgcn_mfma_f32_16x16x16f16(Operand a, Operand b, Sums c, int, int, int) {
  const auto four = [](int lane, int e) { return 4 * (lane / 16) + e; };
  return standin::matrix_product<64>(a, b, c, four, four);
}

template <class Operand, class Sums>
inline Sums __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Operand a, Operand b, Sums c) {
  return standin::matrix_product<32>(a, b, c, [](int, int e) { return e; }, [](int lane, int i) { return 2 * i + lane / 16; });
}

template <class Operand, class Sums>
inline Sums __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(Operand a, Operand b, Sums c) {
  return standin::matrix_product<32>(
      a, b, c, [](int lane, int e) { return 8 * (e / 4) + 4 * (lane / 16) + e % 4; }, [](int lane, int i) { return 8 * (lane / 16) + i; });
}

#include "amd/wave.cuh"
