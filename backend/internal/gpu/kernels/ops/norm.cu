// Normalizations. A block takes a row at a time, and finds it in the cache on
// each pass after the first.
#include "ops/block.cuh"
#include "ops/functions.cuh"
#include "ops/indexing.cuh"

struct NormParams {
  const float* x;
  const float* scale;
  const float* shift;  // null for RMSNorm, which keeps the mean as well
  float* out;
  Count rows;
  u32 length;
  u32 groups;    // consecutive rows that have scales of their own
  Divisor area;  // consecutive elements that share a scale
  float epsilon;
};

template <class Term>
DEVICE float row_sum(const float* x, u32 length, Term term) {
  float sum = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < length; i += blockDim.x) sum += term(x[i]);
  return block_sum(sum);
}

KERNEL(normalize, NormParams, MAX_THREADS) {
  begin_kernel();
  const u32 rows = p.rows.get();
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) {
    const float* x = p.x + row * p.length;
    const float mean = p.shift ? row_sum(x, p.length, [](float v) { return v; }) / p.length : 0;
    const float variance = row_sum(x, p.length, [&](float v) { return (v - mean) * (v - mean); }) / p.length;
    const float factor = rsqrtf(variance + p.epsilon);
    const u32 first_channel = row % p.groups * p.area.quotient(p.length);
#pragma unroll 4
    for (u32 i = threadIdx.x; i < p.length; i += blockDim.x) {
      const u32 channel = first_channel + p.area.quotient(i);
      p.out[row * p.length + i] = (x[i] - mean) * factor * p.scale[channel] + (p.shift ? p.shift[channel] : 0);
    }
  }
}

// As fuse.PostNorm. What is absent is null.
struct PostNormParams {
  const float* x;
  const float* scale;
  const float* gate;
  const float* residual;
  const float* factor;
  float* out;
  Count rows;
  u32 length;
  float epsilon;
  Func activation;
};

// A thread fetches all the operands of its first few elements at once, since the
// loads' latency is most of the time that a single token takes.
KERNEL(post_norm, PostNormParams, MAX_THREADS) {
  constexpr int HELD = 6;
  struct Element { float x, scale, gate, residual; };
  begin_kernel();
  const u32 rows = p.rows.get();
  const float factor = p.factor ? *p.factor : 1;
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) {
    const u32 start = row * p.length, rest = threadIdx.x + HELD * blockDim.x;
    const auto load = [&](u32 i) -> Element {
      return {p.x[start + i], p.scale[i], p.gate ? p.gate[start + i] : 1, p.residual ? p.residual[start + i] : 0};
    };
    Element held[HELD];
    float squares = 0;
#pragma unroll
    for (int h = 0; h < HELD; h++) held[h] = threadIdx.x + h * blockDim.x < p.length ? load(threadIdx.x + h * blockDim.x) : Element{};
#pragma unroll
    for (const Element& e : held) squares += e.x * e.x;
    for (u32 i = rest; i < p.length; i += blockDim.x) squares += p.x[start + i] * p.x[start + i];

    const float normalizer = rsqrtf(block_sum(squares) / p.length + p.epsilon);
    const auto store = [&](u32 i, const Element& e) {
      p.out[start + i] = (e.x * normalizer * e.scale * activate(p.activation, e.gate) + e.residual) * factor;
    };
#pragma unroll
    for (int h = 0; h < HELD; h++)
      if (threadIdx.x + h * blockDim.x < p.length) store(threadIdx.x + h * blockDim.x, held[h]);
    for (u32 i = rest; i < p.length; i += blockDim.x) store(i, load(i));
  }
}
