// grouped.cuh on tensor cores. A wave has two slots, whose tiles are A, and the M tile is B, in
// groups of eight assignments. A lane holds 8 sums for each group.
//
// Both pass through a ring in shared memory, a K tile at a time: all waves gather the M tile's
// rows into the lines of lines.cuh, and each copies its own tiles. A narrow M tile leaves room
// for a deeper ring. Where several blocks fit a multiprocessor, one's start and end hide
// behind the others.
#include "experts/grouped.cuh"
#include "matrix/staged.cuh"

// The ring has the lines of each stage, and then each wave's two K tiles for each stage.
template <class F>
struct Ring {
  static constexpr int K_TILE_BYTES = Staged<F>::BYTES;

  const int width, depth;
  u8* const k_tiles;

  DEVICE Ring(int bytes, int width, int waves, int wave)
      : width(width), depth(min(bytes / (2 * width * LINE_BYTES + 2 * waves * K_TILE_BYTES), MAX_STAGES)), k_tiles(lines(depth) + wave * depth * 2 * K_TILE_BYTES) {}

  DEVICE u8* lines(int stage) const { return dynamic_shared<u8>() + stage * 2 * width * LINE_BYTES; }
  DEVICE u8* k_tile(int stage, int i) const { return k_tiles + (2 * stage + i) * K_TILE_BYTES; }
  DEVICE KTile<F> load(int stage, int i, float2 gains) const { return Staged<F>::load(k_tile(stage, i), gains); }
};

// The ways to multiply a stage of the ring. Each rounds an M tile up to a width that it can do.

// With few sums, many waves fit a multiprocessor. The weights are unpacked as they are needed.
struct NarrowTiles {
  static constexpr int GROUPS = 2;

  static DEVICE int waves() { return 4; }
  static DEVICE int width(int assignments) { return ceil_div(assignments, 8) * 8; }
  static DEVICE void publish_lines() { __syncthreads(); }

  template <class F>
  static DEVICE void multiply(float (&sums)[2][GROUPS][4], const Ring<F>& ring, int stage, const float2 (&gains)[2]) {
    const KTile<F> k_tiles[2] = {ring.load(stage, 0, gains[0]), ring.load(stage, 1, gains[1])};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      // An M tile of one group has it twice.
      const int assignment = lane_index() % 8 + lane_index() / 16 * (ring.width - 8);
      u32 b[2 * GROUPS];
      load_tiles(b, ring.lines(stage) + step / LINE_STEPS * ring.width * LINE_BYTES + piece_at(assignment, step % LINE_STEPS * 2 + lane_index() / 8 % 2));
#pragma unroll
      for (int i = 0; i < 2; i++) {
        u32 a[4];
        k_tiles[i].unpack(a, step);
#pragma unroll
        for (int group = 0; group < GROUPS; group++) mma_f16(sums[i][group], a, {b[2 * group], b[2 * group + 1]});
      }
    }
  }
};

#if GPU_ARCH >= 90
#include "matrix/hopper.cuh"

// There are registers for one unpacked tile. While a warpgroup waits for its product, others unpack.
struct WideTiles {
  static constexpr int GROUPS = 8, RESIDENT_BLOCKS = 2;

  // An instruction for fewer groups than this takes just as long.
  static constexpr int LEAST_GROUPS = 4;

  static DEVICE int waves() { return 8; }
  static DEVICE int width(int assignments) { return max(ceil_div(assignments, 16) * 16, 8 * LEAST_GROUPS); }
  static DEVICE void publish_lines() { order_for_copy_engine(), __syncthreads(); }

  template <int Width = LEAST_GROUPS>
  static DEVICE void multiply_tile(float (&sums)[GROUPS][4], const u32 (&a)[STEPS][4], u64 lines, int width) {
    if constexpr (Width < GROUPS)
      if (width > 8 * Width) return multiply_tile<Width + 2>(sums, a, lines, width);
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < STEPS; step++) wgmma<Width>(sums, a[step], lines + (step / LINE_STEPS * 8 * Width * LINE_BYTES + step % LINE_STEPS * 32) / 16);
    commit_wgmmas();
    await_wgmmas<0>();
  }

  template <class F>
  static DEVICE void multiply(float (&sums)[2][GROUPS][4], const Ring<F>& ring, int stage, const float2 (&gains)[2]) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      u32 a[STEPS][4];
      ring.load(stage, i, gains[i]).unpack(a);
      pin(a), pin(sums[i]);
      multiply_tile(sums[i], a, describe_lines(ring.lines(stage)), ring.width);
      pin(sums[i]);
    }
  }
};
#else
struct WideTiles {
  static constexpr int GROUPS = 8, RESIDENT_BLOCKS = 1;

  static DEVICE int waves() { return blockDim.x / WAVE; }
  static DEVICE int width(int assignments) { return ceil_div(assignments, 8) * 8; }
  static DEVICE void publish_lines() { __syncthreads(); }

  template <class F>
  static DEVICE void multiply(float (&sums)[2][GROUPS][4], const Ring<F>& ring, int stage, const float2 (&gains)[2]) {
    u32 a[2][STEPS][4];
#pragma unroll
    for (int i = 0; i < 2; i++) ring.load(stage, i, gains[i]).unpack(a[i]);
    multiply_k_tile(sums, a, ring.lines(stage), ring.width);
  }
};
#endif

// Starts to copy a K tile of each assignment's row. A thread has one piece of both lines, of every so many assignments.
template <class Tiles>
DEVICE void gather(u8* lines, int width, const Slots::Assignment* assignments, u32 size, u32 k_tile) {
  constexpr int PIECES = LINE_BYTES / 16;
  const u32 piece = threadIdx.x % PIECES, first = threadIdx.x / PIECES, stride = Tiles::waves() * WAVE / PIECES;
  lines += piece_at(first, piece);
#pragma unroll
  for (u32 skip = 0; skip < 8 * Tiles::GROUPS; skip += stride)
    if (first + skip < size) {
      const u8* from = assignments[first + skip].row + (2 * k_tile * LINE_BYTES + 16 * piece);
      copy_async(lines + skip * LINE_BYTES, from), copy_async(lines + (width + skip) * LINE_BYTES, from + LINE_BYTES);
    }
}

template <class Tiles>
DEVICE void multiply_m_tile(const GroupedParams& p) {
  __shared__ Slots::Assignment assignments[8 * Tiles::GROUPS];
  release_next();
  await_inputs();
  const MTile m_tile(p, 8 * Tiles::GROUPS);

  // The shuffles tell the compiler that no branch on these diverges.
  const int size = shuffle(m_tile.size, 0), wave = shuffle(wave_index(), 0), waves = Tiles::waves(), k_tiles = p.projection.k_tiles;
  if (size == 0) return;
  const Slots slots = {p, m_tile, 2 * waves};
  const u8* spans[2] = {slots.spans(wave), slots.spans(wave + waves)};
  const float2 gains[2] = {invert_powers(slots.lane_factors(wave)), invert_powers(slots.lane_factors(wave + waves))};
  slots.describe(assignments);
  __syncthreads();

  float sums[2][Tiles::GROUPS][4] = {};
  with_format(p.projection.weights[0].type, [&]<class F>(F) {
    const Ring<F> ring(p.shared_bytes, Tiles::width(size), waves, wave);

    // The first turns only fill the ring.
#pragma unroll 1
    for (int k_tile = 0, stage = 0; k_tile < k_tiles + ring.depth - 1; k_tile++) {
      const bool filled = k_tile >= ring.depth - 1;
      if (filled) await_copies_but<MAX_STAGES - 2>(ring.depth - 2), Tiles::publish_lines();
      if (k_tile < k_tiles) {
        const u32 half = u32(k_tile) % F::SPAN_K_TILES;
#pragma unroll
        for (int i = 0; i < 2; i++) {
          Staged<F>::template fetch<Use::ONCE>(ring.k_tile(stage, i), spans[i], half);
          if (half == F::SPAN_K_TILES - 1) spans[i] += F::SPAN_BYTES;
        }
        gather<Tiles>(ring.lines(stage), ring.width, assignments, size, k_tile);
      }
      commit_copies();
      stage = stage + 1 == ring.depth ? 0 : stage + 1;
      if (filled) Tiles::multiply(sums, ring, stage, gains);
    }
  });

  __syncthreads();
  float* turned = dynamic_shared<float>();
  float* mine = turned + lane_index() % 4 * 2 * slots.pitch() + wave * TILE_ROWS + lane_index() / 4 * 2;
#pragma unroll
  for (int group = 0; group < Tiles::GROUPS; group++)
    if (8 * group < size)
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const float (&c)[4] = sums[j / 2][group];
        *reinterpret_cast<float2*>(mine + (8 * group + j % 2) * slots.pitch() + j / 2 * waves * TILE_ROWS) = make_float2(c[j % 2], c[2 + j % 2]);
      }
  __syncthreads();
  slots.finish(turned, assignments);
}

KERNEL(grouped, GroupedParams, 256, WideTiles::RESIDENT_BLOCKS) { multiply_m_tile<WideTiles>(p); }
KERNEL(grouped_narrow, GroupedParams, 128, 4) { multiply_m_tile<NarrowTiles>(p); }
