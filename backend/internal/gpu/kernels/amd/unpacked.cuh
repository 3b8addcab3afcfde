// Lays a wave's unpacked K tile out as the rows that core.cuh reads.
#pragma once
#include "matrix/unpack.cuh"

template <int Pitch>
DEVICE void store_k_tile(f16 (&rows)[TILE_ROWS][Pitch], const u32 (&a)[STEPS][4]) {
#pragma unroll
  for (int i = 0; i < STEPS; i++) {
    const int r = i % 2, step = i - r;
    *reinterpret_cast<uint4*>(&rows[lane_index() / 4 * 2 + r][lane_index() % 4 * LANE_COLUMNS + 4 * step]) =
        make_uint4(a[step][r], a[step][2 + r], a[step + 1][r], a[step + 1][2 + r]);
  }
}
