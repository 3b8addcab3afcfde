// Flash attention's two products, each of a wave's 16 rows in registers with a
// panel of keys or values in shared memory. Operands and results are laid out as
// in tile.cuh. On Hopper four waves do a product together, in the background:
//
//   start_scores(scores, queries, keys)   scores = queries × keys'
//   start_mixing(sums, weights, values)   sums += weights × values
//   await_product<Later>(result)          waits for all products but the Later last
#pragma once
#include "tile.cuh"

constexpr int PANEL_STRIP = 64;                // columns, which fill the banks once
constexpr int PANEL_CHUNKS = PANEL_STRIP / 8;  // of 16 bytes

// A panel is stored a strip of columns at a time, with each row's chunks permuted
// by the row's number, so that one chunk of eight rows meets every bank.
template <int Rows, int Columns>
struct Panel {
  static constexpr int STRIP_CHUNKS = Rows * PANEL_CHUNKS;

  uint4 chunks[(Columns + PANEL_STRIP - 1) / PANEL_STRIP][Rows][PANEL_CHUNKS];

  DEVICE uint4* at(u32 row, u32 column) { return &chunks[column / PANEL_STRIP][row][(column / 8 ^ row) % PANEL_CHUNKS]; }
};

// Waits until every thread's copies into panels are there for the products.
DEVICE void await_panels() {
  commit_copies();
  await_copies<0>();
#if GPU_ARCH >= 90
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

#if GPU_ARCH >= 90

#define TILES_1(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define TILES_4(i) TILES_1(i), TILES_1(i + 1), TILES_1(i + 2), TILES_1(i + 3)
#define FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_32 FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FIRST_64 FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
                          "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define GROUP_MMA(n, results, a_and_b, add, transposed, ...)                                          \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " add ", 0; wgmma.mma_async.sync.aligned.m64n" #n  \
               "k16.f32.f16.f16 {" results "}, " a_and_b ", add, 1, 1, " transposed "; }"             \
               : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(add_to_c)), "n"(int(Transposed)))

// One step of 16 along the inner axis, for N columns of the result.
template <int N, bool Transposed>
DEVICE void group_mma(float (*c)[4], const u32 (&a)[4], u64 b, bool add_to_c) {
  if constexpr (N == 32) GROUP_MMA(32, FIRST_16, "{%16,%17,%18,%19}, %20", "%21", "%22", TILES_4(0));
  else if constexpr (N == 64) GROUP_MMA(64, FIRST_32, "{%32,%33,%34,%35}, %36", "%37", "%38", TILES_4(0), TILES_4(4));
  else GROUP_MMA(128, FIRST_64, "{%64,%65,%66,%67}, %68", "%69", "%70", TILES_4(0), TILES_4(4), TILES_4(8), TILES_4(12));
}

// Describes a panel to the tensor cores, from a row that is a multiple of 8. Fields count chunks.
template <int Rows, int Columns>
DEVICE u64 describe(Panel<Rows, Columns>& panel, int row, int column) {
  constexpr u64 NEXT_STRIP = Panel<Rows, Columns>::STRIP_CHUNKS, NEXT_EIGHT_ROWS = 8 * PANEL_CHUNKS, SWIZZLE_128 = 1;
  const u32 start = (shared_address(&panel) & 0x3ffff) / 16 + (panel.at(row, column) - panel.at(0, 0));
  return start | NEXT_STRIP << 16 | NEXT_EIGHT_ROWS << 32 | SWIZZLE_128 << 62;
}

// Keeps the compiler from moving uses of a result across a wait or a start.
template <int Tiles>
DEVICE void pin(float (&c)[Tiles][4]) {
#pragma unroll
  for (int i = 0; i < Tiles; i++) asm volatile("" : TILES_1(i) :: "memory");
}

template <int Keys, int Size>
DEVICE void start_scores(float (&scores)[Keys / 8][4], const u32 (&queries)[Size / 16][4], Panel<Keys, Size>& keys) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int k = 0; k < Size / 16; k++) group_mma<Keys, false>(scores, queries[k], describe(keys, 0, 16 * k), k > 0);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Keys, int Size>
DEVICE void start_mixing(float (&sums)[Size / 8][4], const u32 (&weights)[Keys / 16][4], Panel<Keys, Size>& values) {
  constexpr int N = Size < 128 ? 64 : 128, REST = Size % N;
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int k = 0; k < Keys / 16; k++) {
#pragma unroll
    for (int c = 0; c < Size - REST; c += N) group_mma<N, true>(sums + c / 8, weights[k], describe(values, 16 * k, c), true);
    if constexpr (REST > 0) group_mma<REST, true>(sums + (Size - REST) / 8, weights[k], describe(values, 16 * k, Size - REST), true);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Later, int Tiles>
DEVICE void await_product(float (&result)[Tiles][4]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Later) : "memory");
  pin(result);
}

#else

template <int Keys, int Size>
DEVICE void start_scores(float (&scores)[Keys / 8][4], const u32 (&queries)[Size / 16][4], Panel<Keys, Size>& keys) {
#pragma unroll
  for (int i = 0; i < Keys / 2; i++) scores[i / 4][i % 4] = 0;
#pragma unroll
  for (int k = 0; k < Size / 16; k++)
#pragma unroll
    for (int n = 0; n < Keys / 8; n += 2) {
      u32 b[4];
      load_tiles(b, keys.at(8 * n + lane_index() / 16 * 8 + lane_index() % 8, 16 * k + lane_index() / 8 % 2 * 8));
      mma_f16(scores[n], queries[k], {b[0], b[1]});
      mma_f16(scores[n + 1], queries[k], {b[2], b[3]});
    }
}

template <int Keys, int Size>
DEVICE void start_mixing(float (&sums)[Size / 8][4], const u32 (&weights)[Keys / 16][4], Panel<Keys, Size>& values) {
#pragma unroll
  for (int k = 0; k < Keys / 16; k++)
#pragma unroll
    for (int n = 0; n < Size / 8; n += 2) {
      u32 b[4];
      load_tiles_transposed(b, values.at(16 * k + lane_index() % 16, 8 * n + lane_index() / 16 * 8));
      mma_f16(sums[n], weights[k], {b[0], b[1]});
      mma_f16(sums[n + 1], weights[k], {b[2], b[3]});
    }
}

template <int Later, int Tiles>
DEVICE void await_product(float (&)[Tiles][4]) {}

#endif
