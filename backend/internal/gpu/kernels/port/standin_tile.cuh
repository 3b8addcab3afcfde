// tile.cuh on the stand-in driver: the lanes show each other their registers,
// and each works out its own share of the result.
#pragma once

namespace standin {

struct Operands { u32 a[4], b[2]; };

// dot adds the products within one register of A and one of B to a sum.
template <class Sum, class Dot>
__attribute__((noinline)) void mma(const char* call, Sum (&c)[4], const u32 (&a)[4], const u32 (&b)[2], Dot dot) {
  auto lanes = exchange(call, Operands{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  int g = self->lane / 4, t = self->lane % 4;
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 8; k++)
      c[i] = dot(lanes[4 * g + k % 4].a[i / 2 + k / 4 * 2], lanes[4 * (2 * t + i % 2) + k % 4].b[k / 4], c[i]);
}

template <bool Transposed, int N>
__attribute__((noinline)) void load_tiles(u32 (&r)[N], const void* row) {
  if (self->lane < 8 * N && reinterpret_cast<u64>(row) % 16) trap("a tile's row is not aligned to 16 bytes");
  auto rows = exchange("load_tiles", static_cast<const u16*>(row));
  int g = self->lane / 4, t = self->lane % 4;
  for (int i = 0; i < N; i++) {
    auto at = [&](int column) -> u32 { return Transposed ? rows[8 * i + column][g] : rows[8 * i + g][column]; };
    r[i] = at(2 * t) | at(2 * t + 1) << 16;
  }
  meet_wave("load_tiles");  // no lane may overwrite a tile before all have read it
}

}  // namespace standin

inline void mma_f16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  standin::mma("mma_f16", c, a, b, [](u32 a, u32 b, float sum) {
    float2 x = unpack_f16(a), y = unpack_f16(b);
    return sum + (x.x * y.x + x.y * y.y);
  });
}

inline void mma_i8(i32 (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  standin::mma("mma_i8", c, a, b, [](u32 a, u32 b, i32 sum) { return dot_i8(a, b, sum); });
}

inline void mma_u8_i8(i32 (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  standin::mma("mma_u8_i8", c, a, b, [](u32 a, u32 b, i32 sum) { return dot_u8_i8(a, b, sum); });
}

template <int N> inline void load_tiles(u32 (&r)[N], const void* row) { standin::load_tiles<false>(r, row); }
template <int N> inline void load_tiles_transposed(u32 (&r)[N], const void* row) { standin::load_tiles<true>(r, row); }

// The destination holds NaNs until the copy is awaited, so a missing wait shows.
template <Use = Use::AGAIN>
inline void copy_async(void* shared, const void* global, bool valid = true) {
  standin::start_copy(shared, valid ? global : nullptr);
}

inline void commit_copies() { standin::commit_copies(); }
template <int Pending> inline void await_copies() { standin::await_copies(Pending); }
