// The part of Metal's standard library that the kernels use, for nvcc. A SIMD-group is a
// warp, and threadgroup memory is shared memory. A library is compiled inside this
// namespace, where Metal's names hide CUDA's.
#pragma once

#include "binding.h"

#define ENTRY(name, declared, Params, ...)                               \
  extern "C" __global__ void card_##name(__grid_constant__ const Arguments a) { \
    name(__VA_ARGS__, GROUP_AT(a, blockIdx.x), threadIdx.x);             \
  }

#define FUNCTION __device__ __forceinline__

namespace metal {

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
struct uint3 { uint x, y, z; };

struct half {
  ushort bits;
  half() = default;
  FUNCTION explicit half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  FUNCTION operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

template <class T, int ALIGNMENT = 4 * sizeof(T)>
struct alignas(ALIGNMENT) Vector {
  T x, y, z, w;
  Vector() = default;
  FUNCTION Vector(T all) : x(all), y(all), z(all), w(all) {}
  FUNCTION Vector(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
  template <int OTHER> FUNCTION Vector(Vector<T, OTHER> v) : x(v.x), y(v.y), z(v.z), w(v.w) {}
  FUNCTION T& operator[](int i) { return (&x)[i]; }
  FUNCTION T operator[](int i) const { return (&x)[i]; }
};

typedef Vector<float> float4;
typedef Vector<float, 4> packed_float4;
typedef Vector<half> half4;
typedef Vector<signed char> char4;
typedef Vector<uchar> uchar4;

#define ARITHMETIC(op)                                                                                                   \
  FUNCTION float4 operator op(float4 a, float4 b) { return {a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w}; } \
  FUNCTION void operator op##=(float4& a, float4 b) { a = a op b; }
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
#undef ARITHMETIC

template <class To, class From>
FUNCTION To as_type(From x) {
  static_assert(sizeof(To) == sizeof(From));
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

#define OF_ONE(name)                                        \
  FUNCTION float name(float x) { return ::name##f(x); } \
  FUNCTION float4 name(float4 v) { return {name(v.x), name(v.y), name(v.z), name(v.w)}; }
OF_ONE(exp) OF_ONE(log) OF_ONE(sqrt) OF_ONE(sin) OF_ONE(cos) OF_ONE(fabs) OF_ONE(floor) OF_ONE(ceil) OF_ONE(rint) OF_ONE(round) OF_ONE(atan)
#undef OF_ONE
#define OF_TWO(name)                                                    \
  FUNCTION float name(float a, float b) { return ::name##f(a, b); } \
  FUNCTION float4 name(float4 a, float4 b) { return {name(a.x, b.x), name(a.y, b.y), name(a.z, b.z), name(a.w, b.w)}; }
OF_TWO(pow) OF_TWO(fmod) OF_TWO(fmax) OF_TWO(fmin)
#undef OF_TWO
FUNCTION float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
FUNCTION float dot(float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

enum class mem_flags { mem_device, mem_threadgroup };
FUNCTION void threadgroup_barrier(mem_flags) { __syncthreads(); }
FUNCTION void simdgroup_barrier(mem_flags) { __syncwarp(); }

FUNCTION int own_lane() { return threadIdx.x % 32; }

template <class T> FUNCTION T simd_shuffle(T x, ushort lane) { return __shfl_sync(~0u, x, lane); }
template <class T> FUNCTION T simd_shuffle_xor(T x, ushort mask) { return __shfl_xor_sync(~0u, x, mask); }
#define OF_EACH(name) \
  FUNCTION float4 name(float4 v, ushort n) { return {name(v.x, n), name(v.y, n), name(v.z, n), name(v.w, n)}; }
OF_EACH(simd_shuffle) OF_EACH(simd_shuffle_xor)
#undef OF_EACH

#define ACROSS_LANES(name, T, combination)          \
  FUNCTION T name(T a) {                            \
    for (int mask = 16; mask > 0; mask /= 2) {      \
      T b = simd_shuffle_xor(a, mask);              \
      a = combination;                              \
    }                                               \
    return a;                                       \
  }
#define ORDERED(T, greater, lesser) \
  ACROSS_LANES(simd_sum, T, a + b) ACROSS_LANES(simd_max, T, greater(a, b)) ACROSS_LANES(simd_min, T, lesser(a, b))
ORDERED(int, max, min) ORDERED(uint, max, min) ORDERED(float, fmax, fmin) ORDERED(float4, fmax, fmin)
#undef ORDERED
#undef ACROSS_LANES

FUNCTION bool simd_any(bool x) { return __any_sync(~0u, x); }

template <class T>
FUNCTION T simd_prefix_inclusive_sum(T x) {
  for (int distance = 1; distance < 32; distance *= 2) {
    T before = __shfl_up_sync(~0u, x, distance);
    if (own_lane() >= distance) x += before;
  }
  return x;
}

// Lane l holds columns 2 (l % 4) and the next of row l / 4, as the tensor cores want a left
// operand or a sum. A right operand must be transposed, which costs least as it is loaded.
// The compiler drops whichever is not used.
template <class T, int Columns = 8, int Rows = 8>
struct simdgroup_matrix {
  T pair[2], transposed[2];
  bool loaded;
};

typedef simdgroup_matrix<float> simdgroup_float8x8;

template <class T, int Columns, int Rows>
FUNCTION simdgroup_matrix<T> make_filled_simdgroup_matrix(T x) { return {{x, x}, {}, false}; }

template <class T>
FUNCTION void simdgroup_load(simdgroup_matrix<T>& m, const T* from, int row_length) {
  int i = own_lane() / 4, j = own_lane() % 4 * 2;
  m = {{from[i * row_length + j], from[i * row_length + j + 1]}, {from[j * row_length + i], from[(j + 1) * row_length + i]}, true};
}

FUNCTION void simdgroup_store(simdgroup_float8x8 m, float* to, int row_length) {
  for (int i = 0; i < 2; i++) to[own_lane() / 4 * row_length + own_lane() % 4 * 2 + i] = m.pair[i];
}

// An F32 is the sum of two TF32 numbers, to within about 2⁻²².
struct Parts { uint high, low; };

FUNCTION Parts parts_of(float x) {
  uint high;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(x));
  high &= ~0x1fffu;
  return {high, as_type<uint>(x - as_type<float>(high))};
}

// The instruction has 16 rows, which take both parts of a. Its own sums round towards zero, so c is added apart.
FUNCTION void simdgroup_multiply_accumulate(simdgroup_float8x8& d, simdgroup_float8x8 a, simdgroup_float8x8 b, simdgroup_float8x8 c) {
  for (int i = 0; i < 2 && !b.loaded; i++) {
    ushort holder = (own_lane() % 4 * 2 + i) * 4 + own_lane() / 8;
    float first = simd_shuffle(b.pair[0], holder), second = simd_shuffle(b.pair[1], holder);
    b.transposed[i] = own_lane() / 4 % 2 == 0 ? first : second;
  }
  Parts a0 = parts_of(a.pair[0]), a1 = parts_of(a.pair[1]), b0 = parts_of(b.transposed[0]), b1 = parts_of(b.transposed[1]);
  float4 s[2];
  for (int i = 0; i < 2; i++)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
                 : "=f"(s[i].x), "=f"(s[i].y), "=f"(s[i].z), "=f"(s[i].w)
                 : "r"(a0.high), "r"(a0.low), "r"(a1.high), "r"(a1.low), "r"(i == 0 ? b0.high : b0.low), "r"(i == 0 ? b1.high : b1.low), "f"(0.0f));
  // The low part of an infinity is NaN.
  for (int i = 0; i < 2; i++) c.pair[i] += fabs(s[0][i]) == INFINITY ? s[0][i] : s[0][i] + (s[0][2 + i] + s[1][i]);
  d = {{c.pair[0], c.pair[1]}, {}, false};
}

FUNCTION void simdgroup_multiply_accumulate(simdgroup_float8x8& d, simdgroup_matrix<half> a, simdgroup_matrix<half> b, simdgroup_float8x8 c) {
  float4 s = {c.pair[0], c.pair[1], 0.0f, 0.0f};
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(s.x), "+f"(s.y), "+f"(s.z), "+f"(s.w)
               : "r"(a.pair[0].bits | uint(a.pair[1].bits) << 16), "r"(0), "r"(b.transposed[0].bits | uint(b.transposed[1].bits) << 16));
  d = {{s.x, s.y}, {}, false};
}

}  // namespace metal
