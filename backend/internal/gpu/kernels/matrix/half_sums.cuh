// Sums in F16, which a GeForce card's tensor cores do at twice the rate of those in F32.
//
// Such a sum takes one K tile and is then added to a float, so it is rounded only eight times.
// It cannot overflow: a token's peak is scaled to below 2^8, and a row's L1 norm to below 2^7.
#pragma once
#include "matrix/layout.cuh"
#include "tile.cuh"

// What a token's power_for is multiplied by, as a power of two.
constexpr int HALF_SUMS_HEADROOM = 7;

// Raises the factors of two rows as far as their L1 norms need. A factor of zero stays.
DEVICE float2 half_sums_factors(float2 factors, float2 norms) {
  const auto raise = [](float factor, float norm) { return factor ? fmaxf(factor, power_for(norm) * (1 << (15 - HALF_SUMS_HEADROOM))) : 0; };
  return make_float2(raise(factors.x, norms.x), raise(factors.y, norms.y));
}

DEVICE void add_half_sums(float (&c)[4], const u32 (&halves)[2]) {
  const float2 upper = unpack_f16(halves[0]), lower = unpack_f16(halves[1]);
  c[0] += upper.x, c[1] += upper.y, c[2] += lower.x, c[3] += lower.y;
}

// mma_f16 with the four sums in two pairs.
DEVICE void mma_half_sums(u32 (&c)[2], const u32 (&a)[4], const u32 (&b)[2]) {
#if PORT_CUDA && GPU_ARCH >= 80
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
      : "+r"(c[0]), "+r"(c[1]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#elif PORT_CUDA
#pragma unroll
  for (int k = 0; k < 2; k++)
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%4}, {%0,%1};"
        : "+r"(c[0]), "+r"(c[1]) : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
#else
  float sums[4] = {};
  add_half_sums(sums, c);
  mma_f16(sums, a, b);
  c[0] = pack_f16(sums[0], sums[1]), c[1] = pack_f16(sums[2], sums[3]);
#endif
}
