// A matrix product in full F32, over operands that functions supply.
#pragma once
#include "port.cuh"

constexpr int PRODUCT_TILE = 64, PRODUCT_THREADS = 256;

// Computes the tile at (row, column) of the m by n product of a(i, k) and b(j, k),
// and hands each element to store(i, j, x). Neighbouring threads read a along k,
// and b along j or, if BAlongK, along k.
//
// Sixteen steps of k at a time pass through shared memory as [k][i] and [k][j],
// while the next sixteen wait in registers. A thread holds 4 by 4 sums, which it
// adds to its totals every RUN steps, so that their error hardly grows with the depth.
template <bool BAlongK = false, class A, class B, class Store>
DEVICE void product_tile(u32 row, u32 column, u32 m, u32 n, u32 depth, A a, B b, Store store) {
  constexpr int STEP = 16, RUN = 512, OWN = 4, ACROSS = PRODUCT_TILE / OWN, LOADS = PRODUCT_TILE * STEP / PRODUCT_THREADS;
  constexpr int PITCH = PRODUCT_TILE + OWN;  // spreads the stores along k over the banks
  __shared__ __align__(16) float tile_a[STEP][PITCH], tile_b[STEP][PITCH];

  // Where a thread's load goes in a tile: x is its k, and y its i or j.
  const auto place = [](bool along_k, int load) {
    const u32 e = load * PRODUCT_THREADS + threadIdx.x;
    return along_k ? make_uint2(e % STEP, e / STEP) : make_uint2(e / PRODUCT_TILE, e % PRODUCT_TILE);
  };
  float next_a[LOADS], next_b[LOADS];
  const auto fetch = [&](u32 k) {
#pragma unroll
    for (int l = 0; l < LOADS; l++) {
      const uint2 in_a = place(true, l), in_b = place(BAlongK, l);
      next_a[l] = k + in_a.x < depth && row + in_a.y < m ? a(row + in_a.y, k + in_a.x) : 0;
      next_b[l] = k + in_b.x < depth && column + in_b.y < n ? b(column + in_b.y, k + in_b.x) : 0;
    }
  };

  const u32 own_i = threadIdx.x / ACROSS * OWN, own_j = threadIdx.x % ACROSS * OWN;
  float sums[OWN][OWN] = {}, totals[OWN][OWN] = {};
  fetch(0);
  for (u32 k = 0; k < depth; k += STEP) {
    __syncthreads();
#pragma unroll
    for (int l = 0; l < LOADS; l++) {
      const uint2 in_a = place(true, l), in_b = place(BAlongK, l);
      tile_a[in_a.x][in_a.y] = next_a[l];
      tile_b[in_b.x][in_b.y] = next_b[l];
    }
    __syncthreads();
    fetch(k + STEP);
#pragma unroll
    for (int s = 0; s < STEP; s++)
#pragma unroll
      for (int i = 0; i < OWN; i++)
#pragma unroll
        for (int j = 0; j < OWN; j++) sums[i][j] += tile_a[s][own_i + i] * tile_b[s][own_j + j];
    if (k % RUN == RUN - STEP)
#pragma unroll
      for (int i = 0; i < OWN * OWN; i++) totals[i / OWN][i % OWN] += sums[i / OWN][i % OWN], sums[i / OWN][i % OWN] = 0;
  }
#pragma unroll
  for (int i = 0; i < OWN; i++)
#pragma unroll
    for (int j = 0; j < OWN; j++)
      if (row + own_i + i < m && column + own_j + j < n) store(row + own_i + i, column + own_j + j, totals[i][j] + sums[i][j]);
}

// Calls tile(matrix, row, column) for this block's share of the tiles of some m by n matrices.
template <class Tile>
DEVICE void for_product_tiles(u32 matrices, u32 m, u32 n, Tile tile) {
  const u32 down = ceil_div<u32>(m, PRODUCT_TILE), across = ceil_div<u32>(n, PRODUCT_TILE);
  for (u32 t = blockIdx.x; t < matrices * down * across; t += gridDim.x)
    tile(t / down / across, t % down * PRODUCT_TILE, t / down % across * PRODUCT_TILE);
}
