// What every kernel shares. A kernel takes its parameters at buffer 0, in a
// struct of 32-bit fields that has a twin in Go, and ends with POSITION.
// Threadgroups are one-dimensional, and a SIMD-group is 32 threads.
#include <metal_stdlib>
using namespace metal;

#define POSITION uint3 group [[threadgroup_position_in_grid]], uint member [[thread_index_in_threadgroup]]

// An array stays in registers only if the loops over it are unrolled.
#ifndef UNROLL
#define UNROLL _Pragma("unroll")
#endif

constant constexpr int LANES = 32;
constant constexpr int THREADS = 256;  // in a threadgroup, unless the kernel says otherwise
constant constexpr int MAX_RANK = 6;

// The parameters of a kernel that gives a threadgroup to each row.
struct Rows { int size, keep; };

// The thread's element, in a kernel that has a thread for each.
inline int element_of(uint3 group, uint member) { return int(group.x) * THREADS + int(member); }

// Returns an index that is safe to use, and fails the run unless it is the given one.
inline int checked_index(int index, int size, device int* fault) {
  if (uint(index) < uint(size)) return index;
  *fault = 1;
  return 0;
}

// The offset of element i of a row-major walk over the sizes, under other strides.
inline int walk(int i, int rank, constant int* sizes, constant int* strides) {
  int offset = 0;
  for (int axis = rank - 1; axis > 0; axis--) {
    offset += i % sizes[axis] * strides[axis];
    i /= sizes[axis];
  }
  return offset + i * strides[0];
}

template <class Quad>
inline float4 floats_of(Quad v) { return float4{float(v.x), float(v.y), float(v.z), float(v.w)}; }

inline int covering(int n, int each) { return (n + each - 1) / each; }

// Unlike the library's max and min, these let NaN win.
inline float greater(float a, float b) { return a > b || isnan(a) ? a : b; }
inline float lesser(float a, float b) { return a < b || isnan(a) ? a : b; }

// Maps floats to integers in the same order, with NaN the greatest and one zero.
inline uint order_of(float x) {
  uint bits = x == 0.0f ? 0u : as_type<uint>(x);
  return isnan(x) ? 0xffffffffu : (bits >> 31) != 0u ? ~bits : bits | 0x80000000u;
}

// Kahan's sum, whose error does not grow with the number of terms.
struct Sum { float total, lost; };

inline Sum plus(Sum s, float x) {
  float term = x + s.lost, total = s.total + term;
  return Sum{total, fabs(total) < INFINITY ? term - (total - s.total) : 0.0f};
}

// Reductions over THREADS threads, through a word for each SIMD-group.
constant constexpr int PARTS = THREADS / LANES;

inline float group_sum(float x, threadgroup float* parts, uint member) {
  x = simd_sum(x);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (member % LANES == 0) parts[member / LANES] = x;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  float sum = 0.0f;
  for (int i = 0; i < PARTS; i++) sum += parts[i];
  return sum;
}

// The best of some elements: the greatest, and of equals the first.
struct Best {
  uint order;  // 0 before any element
  int index;
};

inline Best better(Best a, Best b) { return b.order > a.order || (b.order == a.order && b.index < a.index) ? b : a; }

inline Best simd_best(Best own) {
  uint order = simd_max(own.order);
  return Best{order, simd_min(own.order == order ? own.index : 0x7fffffff)};
}

inline Best group_best(Best own, threadgroup int* parts, uint member) {
  own = simd_best(own);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (member % LANES == 0) {
    parts[member / LANES] = int(own.order);
    parts[PARTS + member / LANES] = own.index;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int i = 0; i < PARTS; i++) own = better(own, Best{uint(parts[i]), parts[PARTS + i]});
  return own;
}
