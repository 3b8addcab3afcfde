// A token's row, which a block measures in one pass and rounds in another.
#pragma once
#include "matrix/product.cuh"
#include "tile.cuh"

// Like load_four. Marking what was read as used up keeps in L2 the rest that the kernel ahead wrote.
template <Use U>
DEVICE float4 load_four(const float* row, int at, int length) {
#if PORT_CUDA
  if (U == Use::ONCE && length % 4 == 0) return at < length ? __ldcs(reinterpret_cast<const float4*>(row + at)) : float4{};
#endif
  return load_four(row, at, length);
}

// A thread's share of the row that blockIdx.x names, times the norm's weights. It keeps
// some fours of columns between the passes, and reads the rest again.
template <int Kept, Use U = Use::AGAIN>
struct RowShare {
  const Input in;
  const int first = 4 * threadIdx.x, stride = 4 * blockDim.x, rest = first + Kept * stride;
  float4 kept[Kept];
  float peak = 0, squares = 0;  // with the weights, and without

  DEVICE RowShare(const Input& whole, int columns) : in{whole.data + i64(blockIdx.x) * columns, whole.norm, {}, columns} {
    float4 weights[Kept];
#pragma unroll
    for (int i = 0; i < Kept; i++) kept[i] = read(first + i * stride), weights[i] = norm(first + i * stride);
#pragma unroll
    for (int i = 0; i < Kept; i++) kept[i] = measure(kept[i], weights[i]);
#pragma unroll Kept / 2
    for (int at = rest; at < columns; at += stride) measure(read(at), norm(at));
  }

  // Calls write with each four and its column, and with zeros up to a padded length.
  template <class Write>
  DEVICE void for_each(int padded, Write write) const {
#pragma unroll
    for (int i = 0; i < Kept; i++)
      if (first + i * stride < padded) write(kept[i], first + i * stride);
#pragma unroll Kept / 2
    for (int at = rest; at < padded; at += stride) write(read(at) * norm(at), at);
  }

 private:
  DEVICE float4 read(int at) const { return load_four<U>(in.data, at, in.columns); }
  DEVICE float4 norm(int at) const { return in.norm ? load_four(in.norm, at, in.columns) : float4{1, 1, 1, 1}; }

  DEVICE float4 measure(float4 v, float4 weights) {
    squares += sum_of_squares(v), peak = fmaxf(peak, magnitude(v * weights));
    return v * weights;
  }
};
