// The port to the stand-in driver, where a kernel is ordinary C++ and a thread
// is a fiber. It supplies the built-in names that CUDA and HIP have in common.
#pragma once
#include <math.h>
#include <string.h>

#include "standin_abi.cuh"

#define PORT_CUDA 0
#define PORT_STANDIN 1
#define GPU_ARCH 80

constexpr int WAVE = 32;

#define DEVICE inline
#define __device__
#define __noinline__
#define __constant__ const
#define __shared__ static thread_local
#define __align__(n) __attribute__((aligned(n)))

#define KERNEL(name, Params, ...)                                                          \
  static void name##_body(const Params& p);                                                \
  extern "C" __attribute__((visibility("default"))) const standin::Entry name##_entry = {  \
      [](const void* p) { name##_body(*static_cast<const Params*>(p)); }, sizeof(Params),  \
      standin::first(__VA_ARGS__)};                                                        \
  static void name##_body([[maybe_unused]] const Params& p)

#define threadIdx (standin::self->index)
#define blockIdx (standin::self->block->index)
#define blockDim (standin::self->block->size)
#define gridDim (standin::self->block->grid)

#define VECTORS(name, T)                                                   \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                       \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                 \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }               \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(int, i32)
VECTORS(uint, u32)
#undef VECTORS

namespace standin {

constexpr int first(int threads, int = 0) { return threads; }

// Every lane's contribution to an exchange, valid until the next but one.
template <class T>
struct Lanes {
  const Slot* slots;
  const T& operator[](int lane) const { return *reinterpret_cast<const T*>(slots + lane); }
};

// Shows each lane of the wave what the others hold. All of them must call it.
template <class T>
inline Lanes<T> exchange(const char* call, const T& mine) {
  static_assert(sizeof(T) <= EXCHANGE_BYTES);
  Slot* slots = self->slots[self->turn ^= 1];
  memcpy(slots + self->lane, &mine, sizeof(T));
  meet_wave(call);
  return {slots};
}

inline u64 ballot(bool vote) {
  auto votes = exchange("ballot", vote);
  u64 mask = 0;
  for (int lane = 0; lane < WAVE; lane++) mask |= u64(votes[lane]) << lane;
  return mask;
}

// Streams run on threads of their own, so an update must be atomic on the host too.
template <class T, class Update>
inline T atomically(T* address, Update update) {
  T old = *address, next;
  do next = update(old);
  while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  return old;
}

template <class T> struct Same { using Type = T; };

}  // namespace standin

template <class T> inline T* dynamic_shared() { return static_cast<T*>(standin::self->block->shared); }

inline void await_inputs() { standin::self->block->awaited = true; }
inline void release_next() {}

inline u64 nanoseconds() { return standin::clock(); }

inline void __syncthreads() { standin::meet_block(false); }
inline int __syncthreads_or(bool vote) { return standin::meet_block(vote) != 0; }
inline int __syncthreads_count(bool vote) { return standin::meet_block(vote); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
inline void __trap() { standin::trap("the kernel trapped"); }

#define ATOMIC(name, update)                                      \
  template <class T>                                              \
  inline T name(T* address, typename standin::Same<T>::Type x) {  \
    return standin::atomically(address, [x](T old) -> T { return update; }); \
  }
ATOMIC(atomicAdd, old + x)
ATOMIC(atomicMax, old > x ? old : x)
ATOMIC(atomicMin, old < x ? old : x)
ATOMIC(atomicOr, old | x)
ATOMIC(atomicExch, ((void)old, x))
ATOMIC(atomicInc, old >= x ? 0 : old + 1)
#undef ATOMIC

inline u64 atomicCAS(u64* address, u64 expected, u64 x) {
  return standin::atomically(address, [=](u64 old) { return old == expected ? x : old; });
}

template <class A, class B> inline auto min(A a, B b) { decltype(a + b) x = a, y = b; return y < x || x != x ? y : x; }
template <class A, class B> inline auto max(A a, B b) { decltype(a + b) x = a, y = b; return y > x || x != x ? y : x; }

inline float __uint_as_float(u32 x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(i32 x) { return __builtin_bit_cast(float, x); }
inline u32 __float_as_uint(float x) { return __builtin_bit_cast(u32, x); }
inline i32 __float_as_int(float x) { return __builtin_bit_cast(i32, x); }

inline i32 __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : i32(fmaxf(x, -0x1p31f)); }
inline i32 __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __popc(u32 x) { return __builtin_popcount(x); }
inline int __popcll(u64 x) { return __builtin_popcountll(x); }
inline int __clz(u32 x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(u32 x) { return __builtin_ffs(x); }
inline int __ffsll(u64 x) { return __builtin_ffsll(x); }
inline u32 __umulhi(u32 a, u32 b) { return u64(a) * b >> 32; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float fast_exp2(float x) { return exp2f(x); }
#define __expf expf
#define __logf logf

inline u32 __byte_perm(u32 low, u32 high, u32 selector) {
  u64 bytes = u64(high) << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; i++) result |= u32(u8(bytes >> (selector >> 4 * i & 7) * 8)) << 8 * i;
  return result;
}

inline i32 dot_i8(u32 a, u32 b, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += i8(a >> shift) * i8(b >> shift);
  return sum;
}

inline i32 dot_u8_i8(u32 a, u32 b, i32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += u8(a >> shift) * i8(b >> shift);
  return sum;
}

template <class T> inline T __ldg(const T* address) { return *address; }
template <class T> inline T load_fresh(const T* address) { return *address; }
inline uint4 load_streaming(const uint4* address) { return *address; }
inline bool count_arrival(u32* counter, u32 expected) { return atomicInc(counter, expected - 1) == expected - 1; }
inline void prefetch_l2(const void*, u32 = 0) {}

inline float to_float(f16 x) { return __builtin_bit_cast(_Float16, x.bits); }
inline f16 to_f16(float x) { return {__builtin_bit_cast(u16, _Float16(x))}; }
inline u32 pack_f16(float first, float second) { return to_f16(first).bits | u32(to_f16(second).bits) << 16; }
inline float2 unpack_f16(u32 pair) { return {to_float(f16{u16(pair)}), to_float(f16{u16(pair >> 16)})}; }

inline u32 fma_f16x2(u32 a, u32 b, u32 c) {
  float2 x = unpack_f16(a), y = unpack_f16(b), z = unpack_f16(c);
  return pack_f16(x.x * y.x + z.x, x.y * y.y + z.y);
}

inline u32 add_f16x2(u32 a, u32 b) { return fma_f16x2(a, pack_f16(1, 1), b); }
inline u32 sub_f16x2(u32 a, u32 b) { return fma_f16x2(b, pack_f16(-1, -1), a); }
inline u32 mul_f16x2(u32 a, u32 b) { return fma_f16x2(a, b, pack_f16(-0.0f, -0.0f)); }

#ifdef AMD_WAVE
#include "standin_amd.cuh"
#else

inline void sync_wave() { standin::meet_wave("sync_wave"); }

template <class T> inline T shuffle(T x, int lane) { return standin::exchange("shuffle", x)[lane & (WAVE - 1)]; }
template <class T> inline T shuffle_xor(T x, int mask) { return shuffle(x, standin::self->lane ^ mask); }

template <class T>
inline T shuffle_down(T x, int delta) {
  int lane = standin::self->lane;
  return shuffle(x, u32(lane + delta) < WAVE ? lane + delta : lane);
}

template <class T> inline T shuffle_up(T x, int delta) { return shuffle_down(x, -delta); }

inline int picking_nibble(int half, int byte) { return 4 * half + byte; }

inline u32 pick_bytes(u64 table, u32 nibbles, int half) {
  return __byte_perm(table, table >> 32, nibbles >> 16 * half) & __byte_perm(0xff, 0, nibbles >> (16 * half + 3) & 0x1111);
}

inline u64 wave_ballot(bool vote) { return standin::ballot(vote); }

inline float wave_max_magnitude(float x) {
  auto all = standin::exchange("wave_max_magnitude", __float_as_uint(x));
  u32 bits = 0;
  for (int lane = 0; lane < WAVE; lane++) bits = max(bits, all[lane]);
  return __uint_as_float(bits);
}

#endif
