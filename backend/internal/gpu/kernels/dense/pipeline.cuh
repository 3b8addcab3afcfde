// What the forms of gemm.cu share: the loads of the input, and all that follows the products.
#pragma once
#include "dense/epilogue.cuh"
#include "tile.cuh"

constexpr int LOADERS = 128, FRAGMENT_ROWS = 16, PREFETCHED_BYTES = 64;

// Gathers the rows of an M tile (im2col). Eight neighbouring threads copy a line, and each keeps
// to one piece of it, so one tap and channel serve all of a thread's rows.
template <int Rows>
struct Gather {
  static constexpr int APART = LOADERS / LINE_PIECES, EACH = Rows / APART;

  Window windows[EACH];
  const uint4* channels;  // the input, moved on to this thread's channels
  u32 tap_offset;         // which the windows' pieces include
  u32 covered;            // a bit for each window that has this tap inside the image
  u32 left;               // steps that stay in this tap

  DEVICE void aim(const ProductParams& p, const Tile& tile, u32 rows) {
#pragma unroll
    for (int i = 0; i < EACH; i++) windows[i] = {p, tile, tile.first_row + threadIdx.x / LINE_PIECES + i * APART, rows};
    tap_offset = left = 0;
  }

  // Takes the steps in their order. piece_in gives the address in shared memory of a row's piece.
  template <class Layout>
  DEVICE void copy(const ProductParams& p, u32 step, Layout piece_in) {
    if (left == 0) enter_tap(p, step);
    u8* first = piece_in(threadIdx.x / LINE_PIECES, threadIdx.x % LINE_PIECES);
    const int apart = piece_in(APART, 0) - piece_in(0, 0);
#pragma unroll
    for (int i = 0; i < EACH; i++) copy_async(first + i * apart, channels + windows[i].piece, covered >> i & 1);
    channels += LINE_PIECES, left--;
  }

 private:
  DEVICE void enter_tap(const ProductParams& p, u32 step) {
    u32 tap = step * LINE_PIECES + threadIdx.x % LINE_PIECES;
    const u32 piece = p.pieces.peel(tap);
    const i32 across = p.across.taps.peel(tap) * p.across.dilation, down = tap < p.down.taps.value ? i32(tap) * p.down.dilation : Window::OUTSIDE;
    const u32 offset = (down * p.across.in + across) * (p.in.pitch / 8);
    covered = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++) windows[i].piece += offset - tap_offset, covered |= windows[i].covers(p, down, across) << i;
    channels = reinterpret_cast<const uint4*>(p.in.data) + piece;
    tap_offset = offset, left = ceil_div<u32>(p.pieces.value - piece, LINE_PIECES);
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
  alignas(16) float factors[Columns], biases[Columns];

  DEVICE void set(int i, Column c) { factors[i] = c.multiplier(), biases[i] = c.addend(); }
};

// Sixteen rows of an output tile, whose sums a wave holds as C of tile.cuh. Since a weight's even
// rows come first, a lane has four neighbouring columns of every 16.
template <int Columns>
struct Fragment {
  static constexpr int GROUPS = Columns / 8;

  float sums[GROUPS][4];
  Row rows[2];

  DEVICE void begin(const ProductParams& p, const Tile& tile, int fragment, u32 all_rows) {
#pragma unroll
    for (int r = 0; r < 2; r++) rows[r] = {p, tile, tile.first_row + fragment * FRAGMENT_ROWS + 8 * r + lane_index() / 4, all_rows};
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) sums[i / 4][i % 4] = 0;
  }

  DEVICE void read_ranges(const ProductParams& p, const Tile& tile) { rows[0].read(p, tile), rows[1].read(p, tile); }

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

  // A wide tile goes in two halves through one copy of the code, to spare the instruction cache.
  DEVICE void finish(const ProductParams& p, const Tile& tile, const ColumnTable<Columns>& table, float2 bound) {
    constexpr int WIDTH = Columns > 128 ? Columns / 2 : Columns, COUNT = WIDTH / TILE_ROWS;
    const u32 own = lane_index() % 4 * 4;
    Epilogue<COUNT, TILE_ROWS> epilogue(p, tile, rows, bound, tile.first_column + own);
#pragma unroll 1
    for (u32 first = 0;; first = WIDTH) {
      float4 v[2][COUNT];
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++) {
        const int r = i % 2, j = i / 2;
        v[r][j] = make_float4(sums[2 * j][2 * r], sums[2 * j + 1][2 * r], sums[2 * j][2 * r + 1], sums[2 * j + 1][2 * r + 1]);
      }
      epilogue.finish(v, table.factors + first + own, table.biases + first + own, tile.first_column + first + own);
      if (WIDTH == Columns || first > 0 || tile.first_column + WIDTH >= epilogue.result.width) break;
      if constexpr (WIDTH < Columns)
#pragma unroll
        for (int i = 0; i < 8 * COUNT; i++) sums[i / 4][i % 4] = sums[2 * COUNT + i / 4][i % 4];
    }
    epilogue.publish_peaks();
  }
};

// Finishes a wave's one or two fragments, likewise through one copy of the code.
template <int Columns, int Count>
DEVICE void finish_all(const ProductParams& p, const Tile& tile, Fragment<Columns> (&fragments)[Count], const ColumnTable<Columns>& table, float2 bound) {
#pragma unroll 1
  for (int f = 1;; f++, fragments[0] = fragments[Count - 1]) {
    fragments[0].finish(p, tile, table, bound);
    if (f == Count) break;
  }
}
