// The port to NVIDIA cards. Half precision is written as PTX, which spares
// every module the toolkit's large headers.
#pragma once

#define PORT_CUDA 1
#define PORT_STANDIN 0
// Later cards lack Hopper's wgmma, so they use Ampere's instructions, though their kernels overlap.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define GPU_ARCH 90
#elif __CUDA_ARCH__ >= 800
#define GPU_ARCH 80
#else
#define GPU_ARCH 75
#endif

constexpr int WAVE = 32;
constexpr u32 ALL_LANES = ~0u;

#define DEVICE __device__ __forceinline__
#define KERNEL(name, Params, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Params p)

template <class T>
DEVICE T* dynamic_shared() {
  extern __shared__ __align__(1024) u8 launch_shared[];
  return reinterpret_cast<T*>(launch_shared);
}

DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) :: "memory");
  return now;
}

DEVICE void sync_wave() { __syncwarp(); }
template <class T> DEVICE T shuffle(T x, int lane) { return __shfl_sync(ALL_LANES, x, lane); }
template <class T> DEVICE T shuffle_xor(T x, int mask) { return __shfl_xor_sync(ALL_LANES, x, mask); }
template <class T> DEVICE T shuffle_up(T x, int delta) { return __shfl_up_sync(ALL_LANES, x, delta); }
template <class T> DEVICE T shuffle_down(T x, int delta) { return __shfl_down_sync(ALL_LANES, x, delta); }
DEVICE u64 wave_ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }

// Gives each lane the greatest of the wave's magnitudes, which must not be negative.
DEVICE float wave_max_magnitude(float x) {
  u32 bits = __float_as_uint(x);
#if GPU_ARCH >= 80
  bits = __reduce_max_sync(ALL_LANES, bits);
#else
  for (int step = WAVE / 2; step > 0; step /= 2) bits = max(bits, shuffle_xor(bits, step));
#endif
  return __uint_as_float(bits);
}

// Adds the four products of the bytes of a and b, all signed, to sum.
DEVICE i32 dot_i8(u32 a, u32 b, i32 sum) { return __dp4a(i32(a), i32(b), sum); }

// Like dot_i8, with the bytes of a unsigned.
DEVICE i32 dot_u8_i8(u32 a, u32 b, i32 sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

// Has one half of a word's nibbles pick bytes of a table, which must all be below 128. A nibble of
// 8 or more picks zero. picking_nibble says which nibble makes which byte of a half's result.
DEVICE u32 pick_bytes(u64 table, u32 nibbles, int half) {
  // threadIdx.y is zero: the assembler would load a plain constant again for every use.
  // The shift is hidden so that both halves share whatever computes the nibbles.
  u32 picked;
  asm("{ .reg .b32 picks; shr.b32 picks, %3, %4; prmt.b32 %0, %1, %2, picks; }"
      : "=r"(picked) : "r"(u32(table) ^ threadIdx.y), "r"(u32(table >> 32)), "r"(nibbles), "r"(16 * half));
  return picked;
}

DEVICE int picking_nibble(int half, int byte) { return 4 * half + byte; }

// Reads constant data that is needed only once, past the first-level cache.
DEVICE uint4 load_streaming(const uint4* address) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(address));
  return v;
}

// Reads what another block of this launch wrote, past the first-level cache.
template <class T> DEVICE T load_fresh(const T* address) { return __ldcg(address); }

// Reports whether this is the last of the expected calls, which leaves the counter at zero.
// That caller then sees what was written before each of the others.
DEVICE bool count_arrival(u32* counter, u32 expected) {
  u32 earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(expected - 1) : "memory");
  return earlier == expected - 1;
}

DEVICE void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Like prefetch_l2, for a range that is aligned to 16 bytes. Only Hopper acts on it.
DEVICE void prefetch_l2(const void* address, u32 bytes) {
#if GPU_ARCH >= 90
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// Two to the power x, within two units in the last place.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float to_float(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

// Rounds to nearest, and overflows to infinity.
DEVICE f16 to_f16(float x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
}

DEVICE u32 pack_f16(float first, float second) {
#if GPU_ARCH >= 80
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
#else
  return to_f16(first).bits | u32(to_f16(second).bits) << 16;
#endif
}

DEVICE float2 unpack_f16(u32 pair) {
  float2 wide;
  asm("{ .reg .b16 lo, hi; mov.b32 {lo, hi}, %2; cvt.f32.f16 %0, lo; cvt.f32.f16 %1, hi; }"
      : "=f"(wide.x), "=f"(wide.y) : "r"(pair));
  return wide;
}

DEVICE u32 add_f16x2(u32 a, u32 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE u32 sub_f16x2(u32 a, u32 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE u32 mul_f16x2(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE u32 fma_f16x2(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
