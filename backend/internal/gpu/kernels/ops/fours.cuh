// Arithmetic, loads and stores on four floats at a time.
#pragma once
#include "ops/functions.cuh"

DEVICE float4 operator+(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }
DEVICE float4 operator*(float4 a, float4 b) { return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w); }
DEVICE float4 operator*(float4 a, float b) { return make_float4(a.x * b, a.y * b, a.z * b, a.w * b); }
DEVICE float sum_of_squares(float4 v) { return v.x * v.x + v.y * v.y + (v.z * v.z + v.w * v.w); }
DEVICE float magnitude(float4 v) { return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))); }

// The common cases are spelt out, and the others share one copy of their code.
DEVICE float4 activate(Func f, float4 v) {
  if (f == Func::Identity) return v;
  if (f == Func::SiLU) return v * make_float4(sigmoid(v.x), sigmoid(v.y), sigmoid(v.z), sigmoid(v.w));
#pragma unroll 1
  for (int i = 0; i < 4; i++) v = make_float4(v.y, v.z, v.w, activate(f, v.x));
  return v;
}

// Reads four elements of a row of a dense matrix, with zeros past the row's end.
// at is a multiple of 4.
DEVICE float4 load_four(const float* row, int at, int length) {
  if (at >= length) return {};
  if ((length & 3) == 0) return *reinterpret_cast<const float4*>(row + at);
  return make_float4(row[at], at + 1 < length ? row[at + 1] : 0, at + 2 < length ? row[at + 2] : 0, at + 3 < length ? row[at + 3] : 0);
}

DEVICE void store_four(float* row, int at, int length, float4 v) {
  if (at >= length) return;
  if ((length & 3) == 0) return void(*reinterpret_cast<float4*>(row + at) = v);
  row[at] = v.x;
  if (at + 1 < length) row[at + 1] = v.y;
  if (at + 2 < length) row[at + 2] = v.z;
  if (at + 3 < length) row[at + 3] = v.w;
}

// Calls work with a row's length. Where that is a multiple of four, as it is in real models,
// the compiler knows so. Then load_four has no branch, and loads overlap.
template <class Work>
DEVICE auto with_length(int length, Work work) { return length % 4 == 0 ? work(length & ~3) : work(length); }

DEVICE float4 unpack_four(u32 first, u32 second) {
  const float2 a = unpack_f16(first), b = unpack_f16(second);
  return make_float4(a.x, a.y, b.x, b.y);
}

// Bounds what an activation makes of numbers up to a given magnitude.
DEVICE float activated_peak(Func f, float peak) { return f == Func::Sigmoid ? 1 : f == Func::Tanh ? fminf(peak, 1) : peak; }
