// The epilogue of gemm.cu, which stores results straight from registers.
//
// For each group a lane has a float4: two neighbouring rows for one token, and then
// for the next. The eight lanes that share those tokens write 64 adjacent bytes.
#pragma once
#include "matrix/work.cuh"

// The groups whose loads are under way at once.
constexpr int BATCH_GROUPS = 4;

DEVICE float4 weigh(const float (&c)[4], float2 factors) { return make_float4(c[0] * factors.x, c[2] * factors.y, c[1] * factors.x, c[3] * factors.y); }

// Takes the first sums and moves the others down, so that a loop over registers need
// not be unrolled. Unrolled, the activations would not fit the instruction cache.
template <int Groups>
DEVICE void take_batch(float4 (&batch)[BATCH_GROUPS], float (&sums)[Groups][4], float2 factors) {
#pragma unroll
  for (int j = 0; j < BATCH_GROUPS; j++) batch[j] = weigh(sums[j], factors);
#pragma unroll
  for (int j = 0; j < 4 * (Groups - BATCH_GROUPS); j++) sums[j / 4][j % 4] = sums[j / 4 + BATCH_GROUPS][j % 4];
}

template <int Groups>
DEVICE void store_part(float4* part, const OutTile& out_tile, const float (&sums)[Groups][4], float2 factors) {
#pragma unroll
  for (int group = 0; group < Groups; group++)
    if (group < out_tile.groups()) part[group * WAVE] = weigh(sums[group], factors);
}

// Turns a lane's sums for one tile of a pair into results.
struct Epilogue {
  const GemmParams& p;
  const int rows, row, first_token, end_token;
  float* const out;
  float4 bias = {};

  DEVICE Epilogue(const GemmParams& p, const OutTile& out_tile, int i)
      : p(p), rows(out_tile.side(p, 0).weight.rows), row(out_tile.tile(p, i) * TILE_ROWS + lane_index() / 4 * 2),
        first_token(out_tile.first_token + lane_index() % 4 * 2), end_token(row < rows ? out_tile.first_token + out_tile.tokens : 0), out(out_tile.side(p, 0).out) {
    if (const float* from = out_tile.side(p, i).bias; from && row < rows) bias.x = bias.z = from[row], bias.y = bias.w = from[min(row + 1, rows - 1)];
  }

  // What N groups need from memory is read apart, so that the loads can start early.
  template <int N> struct Scales { float2 each[N]; };
  template <int N> struct Residuals { float2 each[N][2]; };

  template <int N>
  DEVICE Scales<N> scales(int first) const {
    Scales<N> scales = {};
#pragma unroll
    for (int j = 0; j < N; j++)
      if (token(first + j) < end_token) scales.each[j] = *reinterpret_cast<const float2*>(p.scales + token(first + j));
    return scales;
  }

  template <int N>
  DEVICE Residuals<N> residuals(int first) const {
    Residuals<N> residuals = {};
    if (!p.products.residual) return residuals;
    if (rows % 2 == 0) for_each_pair<N>(p.products.residual, first, [&](const float* at, int j, int k) { residuals.each[j][k] = *reinterpret_cast<const float2*>(at); });
    else for_each_pair<N>(p.products.residual, first, [&](const float* at, int j, int k) { residuals.each[j][k] = make_float2(at[0], at[row + 1 < rows]); });
    return residuals;
  }

  // Applies the tokens' scales and the bias, which comes before any writing.
  template <int N>
  DEVICE void complete(float4 (&sums)[N], const Scales<N>& scales) const {
#pragma unroll
    for (int j = 0; j < N; j++) sums[j] = sums[j] * make_float4(scales.each[j].x, scales.each[j].x, scales.each[j].y, scales.each[j].y) + bias;
  }

  template <int N>
  DEVICE void write(int first, float4 (&sums)[N], const Residuals<N>& residuals) const {
    activate_all(sums);
#pragma unroll
    for (int j = 0; j < N; j++) {
      const float2* r = residuals.each[j];
      sums[j] = sums[j] + make_float4(r[0].x, r[0].y, r[1].x, r[1].y);
    }
    store(first, sums);
  }

  template <int N>
  DEVICE void write_gated(int first, float4 (&gates)[N], const float4 (&ups)[N]) const {
    activate_all(gates);
#pragma unroll
    for (int j = 0; j < N; j++) gates[j] = gates[j] * ups[j];
    store(first, gates);
  }

 private:
  DEVICE int token(int group) const { return first_token + group * GROUP_TOKENS; }

  // Calls move with the lane's first row in a matrix, for token k of group j.
  template <int N, class T, class Move>
  DEVICE void for_each_pair(T* matrix, int first, Move move) const {
    // With a signed row the assembler spills its 64 bits, which costs a gated product 5%.
    T* at = matrix + u32(row) + u64(u32(token(first))) * u32(rows);
#pragma unroll
    for (int j = 0; j < N; j++, at += i64(GROUP_TOKENS) * rows)
#pragma unroll
      for (int k = 0; k < 2; k++)
        if (j * GROUP_TOKENS + k < end_token - token(first)) move(at + k * rows, j, k);
  }

  template <int N>
  DEVICE void store(int first, const float4 (&y)[N]) const {
    const auto two = [&](int j, int k) { return k ? make_float2(y[j].z, y[j].w) : make_float2(y[j].x, y[j].y); };
    if (rows % 2 == 0) return for_each_pair<N>(out, first, [&](float* at, int j, int k) { *reinterpret_cast<float2*>(at) = two(j, k); });
    for_each_pair<N>(out, first, [&](float* at, int j, int k) {
      at[0] = two(j, k).x;
      if (row + 1 < rows) at[1] = two(j, k).y;
    });
  }

  template <int N>
  DEVICE void activate_all(float4 (&sums)[N]) const {
    if (p.products.activation == Func::Identity) return;
#pragma unroll
    for (int j = 0; j < N; j++) sums[j] = activate(p.products.activation, sums[j]);
  }
};
