// Ops that move four-byte elements without looking at them.
#include "ops/indexing.cuh"

struct CopyParams {
  const u32* from;
  u32* to;
  Count elements;
  Walk walk;  // of from, and then of to
};

// The _by_4 kernels move four elements at once, and count in fours along the innermost axis.
template <class T>
DEVICE void copy(const CopyParams& p) {
  begin_kernel();
  for (u32 i : grid_range(p.elements.get())) {
    const Walk::Offsets offsets = p.walk.offsets(i);
    reinterpret_cast<T*>(p.to)[offsets.of[1]] = reinterpret_cast<const T*>(p.from)[offsets.of[0]];
  }
}

KERNEL(copy_strided, CopyParams, BLOCK_THREADS) { copy<u32>(p); }
KERNEL(copy_strided_by_4, CopyParams, BLOCK_THREADS) { copy<uint4>(p); }

// Transposes matrices whose columns are adjacent in the source, and whose rows are in the result.
struct TransposeParams {
  const u32* from;
  u32* to;
  Count matrices;
  Walk walk;  // over the matrices
  Divisor row_tiles, column_tiles;
  u32 rows, columns;
  u32 row_stride, column_stride;  // in the source, and in the result
  u32 width_bits;                 // of a tile, which takes the shape of a narrow matrix
};

KERNEL(transpose, TransposeParams, BLOCK_THREADS) {
  constexpr u32 TILE_BITS = 11, TILE = 1 << TILE_BITS, OWN = TILE / BLOCK_THREADS;
  __shared__ u32 tile[TILE + TILE / 2];  // a row has one more element than its width
  begin_kernel();
  const u32 height_bits = TILE_BITS - p.width_bits, width = 1 << p.width_bits, height = 1 << height_bits;
  for (u32 t = blockIdx.x; t < p.matrices.get() * p.row_tiles.value * p.column_tiles.value; t += gridDim.x) {
    u32 matrix = t, loaded[OWN];
    const u32 top = p.row_tiles.peel(matrix) * height, left = p.column_tiles.peel(matrix) * width;
    const Walk::Offsets offsets = p.walk.offsets(matrix);
#pragma unroll
    for (u32 i = 0; i < OWN; i++) {
      const u32 e = i * BLOCK_THREADS + threadIdx.x, y = top + (e >> p.width_bits), x = left + (e & (width - 1));
      loaded[i] = y < p.rows && x < p.columns ? p.from[offsets.of[0] + y * p.row_stride + x] : 0;
    }
    __syncthreads();
#pragma unroll
    for (u32 i = 0, e = threadIdx.x; i < OWN; i++, e += BLOCK_THREADS) tile[e + (e >> p.width_bits)] = loaded[i];
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < OWN; i++) {
      const u32 e = i * BLOCK_THREADS + threadIdx.x, y = e & (height - 1), x = e >> height_bits;
      if (top + y < p.rows && left + x < p.columns) p.to[offsets.of[1] + (left + x) * p.column_stride + top + y] = tile[y * (width + 1) + x];
    }
  }
}
