// The packed format of each type. matrix.formats in Go has their sizes.
#pragma once
#include "matrix/codes.cuh"
#include "matrix/scales.cuh"

template <class C, class S, bool Brain = false>
struct Format {
  using LaneCodes = C;
  using Scales = S;
  static constexpr bool QUANTIZED = S::OWN + S::SHARED > 0, BF16 = Brain;
  static constexpr int CODES = C::BYTES, SPAN_SLABS = S::SHARED ? 2 : 1;
  static constexpr int SPAN_BYTES = SPAN_SLABS * (CODES + S::OWN) + S::SHARED;

  // Where a slab's span lies, counting slabs from the weight's first, and its parts within that.
  static DEVICE u64 span_at(u32 slab) { return u64(slab / SPAN_SLABS) * SPAN_BYTES; }
  static DEVICE u32 codes_in_span(u32 slab) { return slab % SPAN_SLABS * CODES; }
  static DEVICE u32 own_in_span(u32 slab) { return SPAN_SLABS * CODES + slab % SPAN_SLABS * S::OWN; }
  static constexpr u32 SHARED_IN_SPAN = SPAN_BYTES - S::SHARED;
};

// A bit for each type that is compiled in. Go narrows it: see types.go.
constexpr u64 BUILT_TYPES = ~0ull;

template <Type T> constexpr u64 BIT = 1ull << i32(T);
template <Type T> constexpr bool BUILT = BUILT_TYPES & BIT<T>;

// Calls work with the format of a type. Each format compiles its own copy of work,
// so that should hold little besides the unpacking.
template <u64 Types = BUILT_TYPES, class Work>
DEVICE void with_format(Type type, Work work) {
#define FORMAT(name, ...) case Type::name: if constexpr ((Types & BIT<Type::name>) != 0) return work(Format<__VA_ARGS__>()); else break
  switch (type) {
    FORMAT(Q1_0, Signs, Symmetric<1, 128>);
    FORMAT(Q2_0, Narrow<2>, Symmetric<1, 64>);
    FORMAT(Q4_0, Narrow<4>, Symmetric<8>);
    FORMAT(Q4_1, Narrow<4>, Affine);
    FORMAT(Q5_0, Wide<5>, Symmetric<16>);
    FORMAT(Q5_1, Wide<5>, Affine);
    FORMAT(Q8_0, Wide<8>, Symmetric<128>);
    FORMAT(Q2_K, Narrow<2>, NestedNibbles);
    FORMAT(Q3_K, Narrow<3>, NestedBytes<2, 4>);
    FORMAT(Q4_K, Narrow<4>, NestedAffine);
    FORMAT(Q5_K, Wide<5>, NestedAffine);
    FORMAT(Q6_K, Wide<6>, NestedBytes<2, 32>);
    FORMAT(TQ1_0, Trits, SpanSymmetric<1>);
    FORMAT(TQ2_0, Narrow<2>, SpanSymmetric<1>);
    FORMAT(IQ1_S, TritVectors, NestedOdd<1, 8, 9>);
    FORMAT(IQ1_M, TritVectors, NestedOdd<2, 8, 9>);
    FORMAT(IQ2_XXS, Vectors<IQ2_XXS_VECTORS, 8>, NestedOdd<1, 8>);
    FORMAT(IQ2_XS, Vectors<IQ2_XS_VECTORS, 9>, NestedOdd<2, 8>);
    FORMAT(IQ2_S, Vectors<IQ2_S_VECTORS, 10>, NestedOdd<2, 8>);
    FORMAT(IQ3_XXS, Vectors<IQ3_XXS_VECTORS, 8>, NestedOdd<1, 4>);
    FORMAT(IQ3_S, Vectors<IQ3_S_VECTORS, 9>, NestedOdd<1, 1>);
    FORMAT(IQ4_NL, Nonlinear, Symmetric<128>);
    FORMAT(IQ4_XS, Nonlinear, NestedBytes<1, 128>);
    FORMAT(MXFP4, Floats4, Powers);
    FORMAT(NVFP4, Floats4, Floats8);
    FORMAT(F16, Floats16, Unscaled);
    FORMAT(BF16, Floats16, Unscaled, true);
  }
#undef FORMAT
  __trap();
}

// The same for a kernel of a few microseconds, in which a jump table is cold. The types
// of most models go around it.
template <class Work>
DEVICE void with_likely_format(Type type, Work work) {
  constexpr u64 LIKELY = BIT<Type::Q4_K> | BIT<Type::Q6_K>;
  if (LIKELY >> i32(type) & 1) with_format<BUILT_TYPES & LIKELY>(type, work);
  else with_format<BUILT_TYPES & ~LIKELY>(type, work);
}
