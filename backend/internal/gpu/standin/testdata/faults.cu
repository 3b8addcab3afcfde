// A kernel that reverses 64 numbers, with one of the faults that the stand-in should expose.
#include "tile.cuh"

enum Planted { NONE, NO_BARRIER, NO_COPY_WAIT, OUT_OF_BOUNDS, MISALIGNED, DIVERGENT, NO_AWAIT };

struct Params {
  float* numbers;
  i64 planted;
};

KERNEL(reverse, Params, 64) {
  if (p.planted != NO_AWAIT) await_inputs();
  float* shared = dynamic_shared<float>();
  const int i = threadIdx.x;
  if (i % 4 == 0) copy_async(shared + i, p.numbers + i);
  commit_copies();
  if (p.planted != NO_COPY_WAIT) await_copies<0>();
  if (p.planted == DIVERGENT && i == 3) shuffle(i, 0);
  if (p.planted != NO_BARRIER) __syncthreads();
  p.numbers[p.planted == OUT_OF_BOUNDS ? i + 1 : i] = shared[63 - i];
  if (p.planted == MISALIGNED) reinterpret_cast<float4*>(p.numbers + 1)->x = 0;
}
