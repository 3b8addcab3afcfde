// Depthwise convolution and pooling of halves, where each channel keeps to itself.
//
// A block takes 64 rows by 64 channels, and a lane eight channels of two rows, so that four lanes read
// two sectors. The windows of neighbouring rows overlap in L1.
#include "dense/epilogue.cuh"

constexpr int ROWS = 64, COLUMNS = 64;

using Finisher = Epilogue<2, 4>;
using Fours = Finisher::Fours;

// Calls add with each tap, the lane's row and the eight halves there, or with nothing in the padding.
template <class Add>
DEVICE void slide(const ProductParams& p, const Window (&windows)[2], u32 column, Add add) {
  for (u32 y = 0, tap = 0; y < p.down.taps.value; y++)
#pragma unroll 3
    for (u32 x = 0; x < p.across.taps.value; x++, tap++) {
      const i32 down = y * p.down.dilation, across = x * p.across.dilation;
      const u32 offset = (down * p.across.in + across) * (p.in.pitch / 8) + column / 8;
#pragma unroll
      for (int r = 0; r < 2; r++) {
        const bool inside = windows[r].covers(p, down, across) && column < p.in.pitch;
        add(tap, r, inside, inside ? reinterpret_cast<const uint4*>(p.in.data)[windows[r].piece + offset] : uint4{});
      }
    }
}

// prepare fills shared memory for an output tile's channels, and compute gives a lane its sums.
template <class Prepare, class Compute>
DEVICE void for_each_tile(const ProductParams& p, Prepare prepare, Compute compute) {
  __shared__ __align__(16) float factors[COLUMNS], biases[COLUMNS];
  begin_kernel();
  const u32 all_rows = p.rows.get(), own = wave_index() % 2 * 32 + lane_index() % 4 * 8;
  Tile tile = {};
  tile.first_column = blockIdx.y * COLUMNS;
  if (threadIdx.x < COLUMNS) {
    const Column c(p, tile, threadIdx.x);
    factors[threadIdx.x] = c.multiplier(), biases[threadIdx.x] = c.addend();
  }
  prepare(tile);
  __syncthreads();
  const float2 bound = bound_of(p, tile);
  const u32 column = tile.first_column + own;

  for (u32 first = blockIdx.x * ROWS; first < all_rows; first += gridDim.x * ROWS) {
    const u32 row = first + wave_index() / 2 * 16 + lane_index() / 4;
    Row rows[2] = {{p, tile, row, all_rows}, {p, tile, row + 8, all_rows}};
    rows[0].read(p, tile), rows[1].read(p, tile);
    Fours v;
    compute(v, {{p, tile, row, all_rows}, {p, tile, row + 8, all_rows}}, own, column);
    Finisher epilogue(p, tile, rows, bound, column);
    epilogue.finish(v, factors + own, biases + own, column);
    epilogue.publish_peaks();
  }
}

// A filter is a row of the weight, with a piece for each tap. Shared memory has the taps as F32 [taps][COLUMNS].
KERNEL(depthwise, ProductParams, BLOCK_THREADS) {
  float* filters = dynamic_shared<float>();
  const auto prepare = [&](const Tile& tile) {
    for (u32 i = threadIdx.x; i < p.down.taps.value * p.across.taps.value * COLUMNS; i += BLOCK_THREADS)
      filters[i] = to_float(load_as<f16>(weight_tile(p, tile, i % COLUMNS / TILE_ROWS) + f16_piece_at(i % TILE_ROWS, i / COLUMNS)));
  };
  for_each_tile(p, prepare, [&](Fours& v, const Window (&windows)[2], u32 own, u32 column) {
    v[0][0] = v[0][1] = v[1][0] = v[1][1] = {};
    slide(p, windows, column, [&](u32 tap, int r, bool, uint4 x) {
      const float4* w = reinterpret_cast<const float4*>(filters + tap * COLUMNS + own);
      v[r][0] = unpack_four(x.x, x.y) * w[0] + v[r][0], v[r][1] = unpack_four(x.z, x.w) * w[1] + v[r][1];
    });
  });
}

template <bool Mean>
DEVICE void pool(const ProductParams& p) {
  for_each_tile(p, [](const Tile&) {}, [&](Fours& v, const Window (&windows)[2], u32, u32 column) {
    const float start = Mean ? 0 : -INF, share = 1.0f / (p.down.taps.value * p.across.taps.value);
    const auto join = [&](float4 a, float4 b) {
      return Mean ? b * share + a : make_float4(strict_max(a.x, b.x), strict_max(a.y, b.y), strict_max(a.z, b.z), strict_max(a.w, b.w));
    };
    v[0][0] = v[0][1] = v[1][0] = v[1][1] = {start, start, start, start};
    slide(p, windows, column, [&](u32, int r, bool inside, uint4 x) {
      if (inside) v[r][0] = join(v[r][0], unpack_four(x.x, x.y)), v[r][1] = join(v[r][1], unpack_four(x.z, x.w));
    });
  });
}

KERNEL(max_pool, ProductParams, BLOCK_THREADS) { pool<false>(p); }
KERNEL(mean_pool, ProductParams, BLOCK_THREADS) { pool<true>(p); }
