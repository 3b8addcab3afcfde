// The packed format of each type. kernels.Formats in Go lists them.
#pragma once
#include "matrix/codes.cuh"
#include "matrix/scales.cuh"

template <class C, class S, bool Brain = false>
struct Format {
  using LaneCodes = C;
  using Scales = S;
  static constexpr bool QUANTIZED = S::OWN + S::SHARED > 0, BF16 = Brain;
  static constexpr int CODES = C::BYTES, SPAN_K_TILES = S::SHARED ? 2 : 1;
  static constexpr int SPAN_BYTES = SPAN_K_TILES * (CODES + S::OWN) + S::SHARED;

  // Where a K tile's span lies, counting K tiles from the weight's first, and its parts within that.
  static DEVICE u64 span_at(u32 k_tile) { return u64(k_tile / SPAN_K_TILES) * SPAN_BYTES; }
  static DEVICE u32 codes_in_span(u32 k_tile) { return k_tile % SPAN_K_TILES * CODES; }
  static DEVICE u32 own_in_span(u32 k_tile) { return SPAN_K_TILES * CODES + k_tile % SPAN_K_TILES * S::OWN; }
  static constexpr u32 SHARED_IN_SPAN = SPAN_BYTES - S::SHARED;
};

template <Type> struct FormatOf;
#define FORMAT(name, span_bytes, book_bytes, ...)                   \
  template <> struct FormatOf<Type::name> : Format<__VA_ARGS__> {   \
    static_assert(SPAN_BYTES == span_bytes && LaneCodes::BOOK_BYTES == book_bytes); \
  };
EACH_FORMAT(FORMAT)
#undef FORMAT

// A bit for each type that is compiled in. Go narrows it: see types.go.
constexpr u64 BUILT_TYPES = ~0ull;

template <Type T> constexpr u64 BIT = 1ull << i32(T);
template <Type T> constexpr bool BUILT = BUILT_TYPES & BIT<T>;

// Calls work with the format of a type. Each format compiles its own copy of work,
// so that should hold little besides the unpacking.
template <u64 Types = BUILT_TYPES, class Work>
DEVICE void with_format(Type type, Work work) {
#define FORMAT(name, ...) case Type::name: if constexpr ((Types & BIT<Type::name>) != 0) return work(FormatOf<Type::name>()); else break;
  switch (type) { EACH_FORMAT(FORMAT) }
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
