// Products of computed matrices. group.z walks the batch.
struct MatMul {
  int m, n, k, rank;
  int sizes[MAX_RANK], left_strides[MAX_RANK], right_strides[MAX_RANK];
};

kernel void multiply_matrices(constant MatMul& p [[buffer(0)]], device const float* left [[buffer(1)]],
                              device const float* right [[buffer(2)]], device float* out [[buffer(3)]], POSITION) {
  threadgroup float a[TILE_M * TILE_K];
  threadgroup float b[TILE_K * TILE_N];
  int rows = int(group.x) * TILE_M, column = int(group.y) * TILE_N + int(member) % TILE_N, batch = int(group.z);
  left += walk(batch, p.rank, p.sizes, p.left_strides);
  right += walk(batch, p.rank, p.sizes, p.right_strides);

  Tile tile;
  tile_clear(tile);
  for (int k = 0; k < p.k; k += TILE_K) {
    for (int i = int(member); i < TILE_M * TILE_K; i += TILE_THREADS)
      a[i] = rows + i / TILE_K < p.m && k + i % TILE_K < p.k ? left[(rows + i / TILE_K) * p.k + k + i % TILE_K] : 0.0f;
    for (int i = int(member); i < TILE_K * TILE_N; i += TILE_THREADS)
      b[i] = k + i / TILE_N < p.k && column < p.n ? right[(k + i / TILE_N) * p.n + column] : 0.0f;
    tile_step(tile, a, b, member);
  }
  tile_finish(tile, b, member);
  for (int i = int(member); i < TILE_M * TILE_N; i += TILE_THREADS)
    if (rows + i / TILE_N < p.m && column < p.n) out[(batch * p.m + rows + i / TILE_N) * p.n + column] = b[i];
}
