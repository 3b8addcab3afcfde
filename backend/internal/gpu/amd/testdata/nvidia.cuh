// Included first, this makes an NVIDIA card look to the kernels like an AMD card with
// wavefronts of 32 and no matrix cores. It takes the place of amd/wave.cuh.
#pragma once
#include "port.cuh"

#undef PORT_CUDA
#undef GPU_ARCH
#define PORT_CUDA 0
#define GPU_ARCH 0

template <int N>
struct Floats {
  float each[N];

  DEVICE float& operator[](int i) { return each[i]; }
  DEVICE float operator[](int i) const { return each[i]; }
  DEVICE void operator*=(float factor) { for (float& x : each) x *= factor; }
};

template <int N> struct Halves;

DEVICE int wavefront_lane() { return lane_index(); }

DEVICE float dot_f16(u32 a, u32 b, float sum) {
  const float2 x = unpack_f16(a), y = unpack_f16(b);
  return sum + (x.x * y.x + x.y * y.y);
}

DEVICE float dot_f16(uint4 a, uint4 b, float sum) { return dot_f16(a.w, b.w, dot_f16(a.z, b.z, dot_f16(a.y, b.y, dot_f16(a.x, b.x, sum)))); }
