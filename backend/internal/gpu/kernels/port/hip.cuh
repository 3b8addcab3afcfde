// The port to AMD cards, which hiprtc compiles on the user's machine. Besides the
// macros that amd/wave.cuh and amd/core.cuh take, it needs AMD_TICK_NANOSECONDS.
#pragma once

#define PORT_CUDA 0
#define PORT_STANDIN 0
#define GPU_ARCH 0

#define DEVICE __device__ inline __attribute__((always_inline))

// HIP gives a second bound another meaning, so the blocks on a multiprocessor are left out.
#define KERNEL(name, Params, threads, ...) extern "C" __global__ void __launch_bounds__(threads) name(const Params p)

// HIP's vectors are classes with operators of their own. The kernels expect CUDA's plain structs.
template <class T> struct alignas(2 * sizeof(T)) Two { T x, y; };
template <class T> struct alignas(4 * sizeof(T)) Four { T x, y, z, w; };
template <class T> DEVICE Two<T> make_two(T x, T y) { return {x, y}; }
template <class T> DEVICE Four<T> make_four(T x, T y, T z, T w) { return {x, y, z, w}; }
#define float2 Two<float>
#define float4 Four<float>
#define uint2 Two<u32>
#define uint4 Four<u32>
#define make_float2 make_two<float>
#define make_float4 make_four<float>
#define make_uint2 make_two<u32>
#define make_uint4 make_four<u32>

template <class T>
DEVICE T* dynamic_shared() {
  extern __shared__ __attribute__((aligned(1024))) u8 launch_shared[];
  return reinterpret_cast<T*>(launch_shared);
}

// Kernels run strictly one after another.
DEVICE void await_inputs() {}
DEVICE void release_next() {}
DEVICE void prefetch_l2(const void*, u32 = 0) {}

DEVICE u64 nanoseconds() { return u64(wall_clock64()) * AMD_TICK_NANOSECONDS; }

constexpr int WAVE = 32;
#include "amd/wave.cuh"

DEVICE uint4 load_streaming(const uint4* address) { return *address; }

// count_arrival has emptied the first-level cache.
template <class T> DEVICE T load_fresh(const T* address) { return *address; }

DEVICE bool count_arrival(u32* counter, u32 expected) {
  __threadfence();
  const bool last = atomicInc(counter, expected - 1) == expected - 1;
  __threadfence();
  return last;
}

#define __trap __builtin_trap

DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }

// HIP's own picks bytes in software.
#define __byte_perm permute_bytes
DEVICE u32 permute_bytes(u32 low, u32 high, u32 nibbles) {
  return __builtin_amdgcn_perm(high, low, (nibbles & 7) | (nibbles & 0x70) << 4 | (nibbles & 0x700) << 8 | (nibbles & 0x7000) << 12);
}

// HIP's own is a cast, which is undefined for NaN and out of range.
#define __float2int_rz truncate_saturating
DEVICE i32 truncate_saturating(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : i32(fmaxf(x, -0x1p31f)); }

DEVICE Halves<2> as_halves(u32 pair) { return __builtin_bit_cast(Halves<2>, pair); }
DEVICE u32 as_pair(Halves<2> halves) { return __builtin_bit_cast(u32, halves); }

DEVICE float to_float(f16 x) { return __builtin_bit_cast(_Float16, x.bits); }
DEVICE f16 to_f16(float x) { return {__builtin_bit_cast(u16, _Float16(x))}; }
DEVICE u32 pack_f16(float first, float second) { return as_pair(Halves<2>{_Float16(first), _Float16(second)}); }
DEVICE float2 unpack_f16(u32 pair) { return make_float2(as_halves(pair)[0], as_halves(pair)[1]); }

DEVICE u32 add_f16x2(u32 a, u32 b) { return as_pair(as_halves(a) + as_halves(b)); }
DEVICE u32 sub_f16x2(u32 a, u32 b) { return as_pair(as_halves(a) - as_halves(b)); }
DEVICE u32 mul_f16x2(u32 a, u32 b) { return as_pair(as_halves(a) * as_halves(b)); }
DEVICE u32 fma_f16x2(u32 a, u32 b, u32 c) { return as_pair(__builtin_elementwise_fma(as_halves(a), as_halves(b), as_halves(c))); }
