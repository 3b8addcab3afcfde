// tile.cuh without matrix instructions: a lane fetches the registers that its
// results need from the other lanes. The hot products use core.cuh instead.
#pragma once

DEVICE void mma_f16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  const int t = lane_index() % 4;
#pragma unroll
  for (int k = 0; k < 8; k++) {
    const int row = lane_index() - t + k % 4, column = 8 * t + k % 4;
    const u32 rows[2] = {shuffle(a[k / 4 * 2], row), shuffle(a[k / 4 * 2 + 1], row)};
    const u32 columns[2] = {shuffle(b[k / 4], column), shuffle(b[k / 4], column + 4)};
#pragma unroll
    for (int i = 0; i < 4; i++) c[i] = dot_f16(rows[i / 2], columns[i % 2], c[i]);
  }
}

// The row of a tile that another lane points to. Tiles lie in the launch's shared memory.
DEVICE const u16* tile_row_of(const void* own, int lane) {
  const u16* shared = dynamic_shared<u16>();
  return shared + shuffle(i32(static_cast<const u16*>(own) - shared), lane);
}

template <int N>
DEVICE void load_tiles(u32 (&r)[N], const void* row) {
#pragma unroll
  for (int i = 0; i < N; i++) r[i] = reinterpret_cast<const u32*>(tile_row_of(row, 8 * i + lane_index() / 4))[lane_index() % 4];
}

template <int N>
DEVICE void load_tiles_transposed(u32 (&r)[N], const void* row) {
  const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll
  for (int i = 0; i < N; i++) r[i] = tile_row_of(row, 8 * i + 2 * t)[g] | u32(tile_row_of(row, 8 * i + 2 * t + 1)[g]) << 16;
}

DEVICE void copy_async(void* shared, const void* global, bool valid = true) {
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{};
}

DEVICE void commit_copies() {}
template <int Pending> DEVICE void await_copies() {}
