// The vocabulary that every kernel is written in. What differs between
// platforms is defined once for each, under port/:
//
//   WAVE                  lanes that shuffle and vote together: 32 everywhere
//   GPU_ARCH              75, 80 or 90: NVIDIA's instructions that may be used; 0 for AMD
//   PORT_CUDA, PORT_STANDIN
//                         1 on that platform and 0 elsewhere
//   KERNEL(name, Params, threads[, blocks on a multiprocessor]) { ... p ... }
//                         an entry point, whose one argument is `const Params p`
//   DEVICE                a function that kernels call
//   dynamic_shared<T>()   the launch's shared memory, aligned to 1,024 bytes
//
// along with shuffles, packed dot products and half precision. Every lane of a
// wave must reach a shuffle, a vote or a matrix instruction.
//
// A kernel may start while the ones before it still run. Until it has called
// await_inputs() it may read weights, constants, counts, the program's inputs and
// a state that the run has not yet written, and it may write nothing. At least one thread of
// every launch must make that call, even when there is no work, because later
// kernels wait only for this one. release_next() lets the next kernel start,
// once every block has called it or has ended.
// The compiler may move a read through __restrict__ or __ldg ahead of the wait,
// so those are for weights only.
#pragma once

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;

// Sixteen-bit floats are storage formats. A pair of them travels as a u32, with
// the first in the low bits.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#if defined(__CUDACC__)
#include "port/cuda.cuh"
#elif defined(__HIP__)
#include "port/hip.cuh"
#else
#include "port/standin.cuh"
#endif

constexpr float F16_MAX = 65504.0f;

// A size that may follow one of the program's dimensions: launch.Count in Go.
struct Count {
  const i32* dimension;  // null when the size is fixed
  i64 factor;

  DEVICE i64 get() const { return dimension ? *dimension * factor : factor; }
};

// A word in host memory that makes the run fail: launch.Builder.Fault in Go.
struct Fault {
  volatile u32* word;

  DEVICE void raise() const { *word = 1; }
};

// Returns an index that is safe to use, and raises the fault unless it is the given one.
DEVICE i32 checked_index(i32 index, i32 size, Fault fault) {
  if (u32(index) < u32(size)) return index;
  fault.raise();
  return 0;
}

template <class T>
DEVICE constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

// Blocks that use these are one-dimensional.
DEVICE int lane_index() { return threadIdx.x % WAVE; }
DEVICE int wave_index() { return threadIdx.x / WAVE; }

DEVICE float to_float(float x) { return x; }
DEVICE float to_float(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

// Gives each lane the sum over its aligned group of Width lanes.
template <int Width = WAVE, class T>
DEVICE T wave_sum(T x) {
#pragma unroll
  for (int step = Width / 2; step > 0; step /= 2) x += shuffle_xor(x, step);
  return x;
}

// Like wave_sum, for the maximum. A NaN loses to any number.
template <int Width = WAVE>
DEVICE float wave_max(float x) {
#pragma unroll
  for (int step = Width / 2; step > 0; step /= 2) x = fmaxf(x, shuffle_xor(x, step));
  return x;
}
