// A tile of a matrix product, for a threadgroup of four SIMD-groups.
//
// For each step along k, the threads put a[TILE_M][TILE_K] and b[TILE_K][TILE_N]
// in threadgroup memory and call tile_step. tile_finish then leaves the sums in
// b, as [TILE_M][TILE_N]. Operands stay F32, which keeps their range and which
// Apple's GPUs multiply nearly as fast as F16.
constant constexpr int TILE_M = 32;
constant constexpr int TILE_N = 64;
constant constexpr int TILE_K = 32;
constant constexpr int TILE_THREADS = 128;

#if MATRIX_CORES

// A SIMD-group holds 16 rows by 32 columns, as 2 by 4 matrices.
struct Tile { simdgroup_float8x8 sums[2][4]; };

inline int first_row(uint member) { return int(member) / LANES % 2 * 16; }
inline int first_column(uint member) { return int(member) / LANES / 2 * 32; }

inline void tile_clear(thread Tile& t) {
  for (int i = 0; i < 8; i++) t.sums[i / 4][i % 4] = make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
}

inline void tile_multiply(thread Tile& t, threadgroup const float* a, threadgroup const float* b, uint member) {
  for (int k = 0; k < TILE_K; k += 8) {
    simdgroup_float8x8 left[2], right[4];
    for (int i = 0; i < 2; i++) simdgroup_load(left[i], a + (first_row(member) + 8 * i) * TILE_K + k, TILE_K);
    for (int j = 0; j < 4; j++) simdgroup_load(right[j], b + k * TILE_N + first_column(member) + 8 * j, TILE_N);
    for (int i = 0; i < 2; i++)
      for (int j = 0; j < 4; j++) simdgroup_multiply_accumulate(t.sums[i][j], left[i], right[j], t.sums[i][j]);
  }
}

inline void tile_store(thread Tile& t, threadgroup float* sums, uint member) {
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 4; j++)
      simdgroup_store(t.sums[i][j], sums + (first_row(member) + 8 * i) * TILE_N + first_column(member) + 8 * j, TILE_N);
}

#else

// A thread holds 16 rows of one column.
struct Tile { float sums[16]; };

inline int first_row(uint member) { return int(member) / TILE_N * 16; }

inline void tile_clear(thread Tile& t) {
  for (int i = 0; i < 16; i++) t.sums[i] = 0.0f;
}

inline void tile_multiply(thread Tile& t, threadgroup const float* a, threadgroup const float* b, uint member) {
  for (int k = 0; k < TILE_K; k++)
    for (int i = 0; i < 16; i++) t.sums[i] += a[(first_row(member) + i) * TILE_K + k] * b[k * TILE_N + member % TILE_N];
}

inline void tile_store(thread Tile& t, threadgroup float* sums, uint member) {
  for (int i = 0; i < 16; i++) sums[(first_row(member) + i) * TILE_N + member % TILE_N] = t.sums[i];
}

#endif

inline void tile_step(thread Tile& t, threadgroup const float* a, threadgroup const float* b, uint member) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  tile_multiply(t, a, b, member);
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

inline void tile_finish(thread Tile& t, threadgroup float* b, uint member) {
  tile_store(t, b, member);
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
