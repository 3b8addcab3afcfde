// What the forms of gemm.cu share: the loads of the input, and all that follows the products.
#pragma once
#include "dense/epilogue.cuh"
#include "tile.cuh"

constexpr int LOADERS = 128, FRAGMENT_ROWS = 16, CHUNK_COLUMNS = 32, PREFETCHED_BYTES = 64;

// Gathers the rows of an M tile (im2col). Eight neighbouring threads copy a line, and each keeps
// to one piece of it, so one tap and channel serve all of a thread's rows.
template <int Rows>
struct Gather {
  static constexpr int APART = LOADERS / LINE_PIECES, EACH = Rows / APART;

  Window windows[EACH];

  DEVICE void aim(const ProductParams& p, const Tile& tile, u32 rows) {
#pragma unroll
    for (int i = 0; i < EACH; i++) windows[i] = {p, tile, tile.first_row + threadIdx.x / LINE_PIECES + i * APART, rows};
  }

  // piece_in gives the address in shared memory of a row's piece.
  template <class Layout>
  DEVICE void copy(const ProductParams& p, u32 step, Layout piece_in) const {
    u32 tap = step * LINE_PIECES + threadIdx.x % LINE_PIECES;
    const u32 channels = p.pieces.peel(tap);
    const i32 across = p.across.taps.peel(tap) * p.across.dilation, down = tap < p.down.taps.value ? i32(tap) * p.down.dilation : Window::OUTSIDE;
    const u32 offset = (down * p.across.in + across) * (p.in.pitch / 8) + channels;
    u8* first = piece_in(threadIdx.x / LINE_PIECES, threadIdx.x % LINE_PIECES);
    const int apart = piece_in(APART, 0) - piece_in(0, 0);
#pragma unroll
    for (int i = 0; i < EACH; i++)
      copy_async(first + i * apart, reinterpret_cast<const uint4*>(p.in.data) + (windows[i].piece + offset), windows[i].covers(p, down, across));
  }
};

// Has a thread bring one row of an output tile's residual into L2, while the products are made.
template <int Columns>
DEVICE void prefetch_residual(const ProductParams& p, const Tile& tile, u32 row, u32 rows) {
  if (!p.half_residual.data && !(p.residual && p.area() == 1)) return;
  const ProductResult& r = p.results[0];
  const Destination to(p, tile, row, rows);
  if (to.pixel == to.NOWHERE) return;
  const u32 channel = tile.group * r.width + tile.first_column, columns = min(r.width - tile.first_column, u32(Columns));
  const void* first = p.half_residual.data ? static_cast<const void*>(p.half_residual.four(to.image * p.area() + to.pixel, channel)) : p.residual + (to.image * r.channels + channel);
#pragma unroll 1
  for (u32 at = 0; at < columns * (p.half_residual.data ? 2 : 4); at += PREFETCHED_BYTES) prefetch_l2(static_cast<const u8*>(first) + at);
}

// The Columns of an output tile, in shared memory.
template <int Columns>
struct ColumnTable {
  float factors[Columns], biases[Columns];

  DEVICE void set(int i, Column c) { factors[i] = c.multiplier(), biases[i] = c.addend(); }
};

// Sixteen rows of an output tile, whose sums a wave holds as C of tile.cuh. Since a weight's even
// rows come first, a lane has four neighbouring columns of every 16.
template <int Columns>
struct Fragment {
  static constexpr int GROUPS = Columns / 8, CHUNKS = Columns / CHUNK_COLUMNS;

  float sums[GROUPS][4];
  Row rows[2];

  DEVICE void begin(const ProductParams& p, const Tile& tile, int fragment, u32 all_rows) {
#pragma unroll
    for (int r = 0; r < 2; r++) rows[r] = {p, tile, tile.first_row + fragment * FRAGMENT_ROWS + 8 * r + lane_index() / 4, all_rows};
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) sums[i / 4][i % 4] = 0;
  }

  // Split-K. Reports whether this wave is the last to finish its part, and if so adds up all of them in their order.
  DEVICE bool reduce(const ProductParams& p, const Tile& tile, int fragment, int fragments) {
    const u32 splits = p.splits.value, apart = fragments * GROUPS * WAVE;
    float4* parts = p.parts + ((tile.index * splits * fragments + fragment) * GROUPS * WAVE + lane_index());
#pragma unroll
    for (int i = 0; i < GROUPS; i++) parts[tile.split * apart + i * WAVE] = make_float4(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
    if (!wave_arrives_last(p.counters + tile.index * fragments + fragment, splits)) return false;
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) sums[i / 4][i % 4] = 0;
#pragma unroll 2
    for (u32 split = 0; split < splits; split++)
#pragma unroll
      for (int i = 0; i < GROUPS; i++) {
        const float4 part = load_fresh(parts + split * apart + i * WAVE);
        sums[i][0] += part.x, sums[i][1] += part.y, sums[i][2] += part.z, sums[i][3] += part.w;
      }
    return true;
  }

  // The loop is not unrolled, or the epilogue would not fit the instruction cache.
  DEVICE void finish(const ProductParams& p, const Tile& tile, const ColumnTable<Columns>& table, float2 bound) const {
    const u32 own = lane_index() % 4 * 4;
    Epilogue<TILE_ROWS> epilogue(p, tile, rows, bound, tile.first_column + own);
    const u32 width = epilogue.result.width;
    const int chunks = min(ceil_div<u32>(width - tile.first_column, CHUNK_COLUMNS), u32(CHUNKS));
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk++) {
      const u32 at = chunk * CHUNK_COLUMNS + own, column = tile.first_column + at;
      const auto four = [&](const float* each, int j) { return *reinterpret_cast<const float4*>(each + at + j * TILE_ROWS); };
      Fours v;
      take<0, CHUNKS>(v, chunk, {four(table.factors, 0), four(table.factors, 1)});
      epilogue.finish(v, {four(table.biases, 0), four(table.biases, 1)}, column, chunk + 1 < chunks ? column + CHUNK_COLUMNS : width + 8);
    }
    epilogue.publish_peaks();
  }

 private:
  // Registers cannot be indexed, so this branches to the code for a chunk.
  template <int First, int End>
  DEVICE void take(Fours& v, int chunk, const float4 (&factors)[2]) const {
    if constexpr (constexpr int MIDDLE = (First + End) / 2; End - First > 1) {
      if (chunk < MIDDLE) take<First, MIDDLE>(v, chunk, factors);
      else take<MIDDLE, End>(v, chunk, factors);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const int r = i / 2, j = i % 2;
        const float (&even)[4] = sums[4 * First + 2 * j], (&odd)[4] = sums[4 * First + 2 * j + 1];
        v[r][j] = make_float4(even[2 * r], odd[2 * r], even[2 * r + 1], odd[2 * r + 1]) * factors[j];
#if PORT_CUDA
        asm volatile("" : "+f"(v[r][j].x), "+f"(v[r][j].y), "+f"(v[r][j].z), "+f"(v[r][j].w));  // or the branches become selects
#endif
      }
    }
  }
};
