// gemm.cu for cards before Hopper and for AMD's. All four waves load, through a ring of stages,
// and each multiplies one or two fragments by the whole N tile.
//
// Shared memory has the ColumnTable and then the stages, each the input and then the weights.
#pragma once
#include "dense/pipeline.cuh"

constexpr int COLUMNS = 64, STAGES_AT = 1024;

#ifdef AMD_WAVE
#include "amd/core.cuh"

// The matrix cores read padded rows, and leave their sums in another order than tile.cuh's.
template <int Fragments>
struct Multiplier {
  static constexpr int PITCH = LINE_BYTES / 2 + CORE_PADDING, DOWN = Fragments * AMD_WAVE / WAVE, ACROSS = COLUMNS / Core::SIDE;
  static DEVICE int piece_in(int row, int piece) { return row * 2 * PITCH + 16 * piece; }

  const int first_row = threadIdx.x / AMD_WAVE * DOWN * Core::SIDE;
  Core cores[DOWN][ACROSS];

  DEVICE void add(Fragment<COLUMNS> (&)[Fragments], const u8* input, const u8* weights) {
#pragma unroll 1
    for (int k = 0; k < LINE_BYTES / 2; k += Core::SIDE)
#pragma unroll
      for (int n = 0; n < DOWN * ACROSS; n++) {
        const auto at = [&](const u8* rows, int row) { return reinterpret_cast<const f16*>(rows) + row * PITCH + k; };
        cores[n / ACROSS][n % ACROSS].template multiply<PITCH, PITCH>(at(input, first_row + n / ACROSS * Core::SIDE), at(weights, n % ACROSS * Core::SIDE));
      }
  }

  DEVICE void end(Fragment<COLUMNS> (&fragments)[Fragments], u8* memory) {
    auto* sums = reinterpret_cast<float (*)[COLUMNS + 2]>(memory);
#pragma unroll
    for (int n = 0; n < DOWN * ACROSS; n++)
#pragma unroll
      for (int i = 0; i < Core::OWN; i++) sums[first_row + n / ACROSS * Core::SIDE + Core::row(i)][n % ACROSS * Core::SIDE + Core::column()] = cores[n / ACROSS][n % ACROSS].sums[i];
    __syncthreads();
#pragma unroll
    for (int f = 0; f < Fragments; f++)
#pragma unroll
      for (int i = 0; i < COLUMNS / 2; i++)
        fragments[f].sums[i / 4][i % 4] = sums[(wave_index() * Fragments + f) * FRAGMENT_ROWS + i / 2 % 2 * 8 + lane_index() / 4][i / 4 * 8 + lane_index() % 4 * 2 + i % 2];
  }
};
#else
template <int Fragments>
struct Multiplier {
  static DEVICE int piece_in(int row, int piece) { return piece_at(row, piece); }

  DEVICE void add(Fragment<COLUMNS> (&fragments)[Fragments], const u8* input, const u8* weights) {
    const int lane = lane_index();
#pragma unroll
    for (int k = 0; k < LINE_PIECES; k += 2) {
      u32 a[Fragments][4], b[4];
#pragma unroll
      for (int f = 0; f < Fragments; f++) load_tiles(a[f], input + piece_at((wave_index() * Fragments + f) * FRAGMENT_ROWS + lane % 16, k + lane / 16));
#pragma unroll
      for (int group = 0; group < COLUMNS / 8; group += 2) {
        load_tiles(b, weights + piece_at(8 * (group + lane / 16) + lane % 8, k + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < 2 * Fragments; i++) mma_f16(fragments[i / 2].sums[group + i % 2], a[i / 2], {b[i % 2 * 2], b[i % 2 * 2 + 1]});
      }
    }
  }

  DEVICE void end(Fragment<COLUMNS> (&)[Fragments], u8*) {}
};
#endif

template <int Rows>
DEVICE void multiply_tiles(const ProductParams& p) {
  constexpr int WAVES = LOADERS / WAVE, FRAGMENTS = Rows / FRAGMENT_ROWS / WAVES;
  using Cores = Multiplier<FRAGMENTS>;
  begin_kernel();
  const Schedule<Rows, COLUMNS> schedule = {p};
  auto& table = *dynamic_shared<ColumnTable<COLUMNS>>();
  const auto input = [&](u32 stage) { return dynamic_shared<u8>() + STAGES_AT + stage * Cores::piece_in(Rows + COLUMNS, 0); };
  const auto weights = [&](u32 stage) { return input(stage) + Cores::piece_in(Rows, 0); };

  for (u32 item = blockIdx.x; item < schedule.items; item += gridDim.x) {
    const Tile tile = schedule[item];
    Gather<Rows> gather;
    gather.aim(p, tile, schedule.rows);
    const auto fetch = [&](u32 stage, u32 step) {
      const int line = threadIdx.x / LINE_PIECES, piece = threadIdx.x % LINE_PIECES;
      if (step < tile.end_step) {
        gather.copy(p, step, [&](int row, int piece) { return input(stage) + Cores::piece_in(row, piece); });
#pragma unroll
        for (int i = 0; i < COLUMNS / TILE_ROWS; i++)
          copy_async(weights(stage) + Cores::piece_in(i * TILE_ROWS + line, piece), weight_tile(p, tile, i) + step * TILE_STEP_BYTES + piece_at(line, piece));
      }
      commit_copies();
    };
#pragma unroll 1
    for (u32 i = 0; i + 1 < p.stages; i++) fetch(i, tile.first_step + i);
    if (threadIdx.x < COLUMNS) table.set(threadIdx.x, {p, tile, threadIdx.x});
    Fragment<COLUMNS> fragments[FRAGMENTS];
#pragma unroll
    for (int f = 0; f < FRAGMENTS; f++) fragments[f].begin(p, tile, wave_index() * FRAGMENTS + f, schedule.rows), fragments[f].read_ranges(p, tile);

    Cores cores;
#pragma unroll 1
    for (u32 step = tile.first_step, stage = 0, vacant = p.stages - 1; step < tile.end_step; step++) {
      if (p.stages == 2) await_copies<0>();
      else await_copies<1>();
      __syncthreads();
      fetch(vacant, step + p.stages - 1);
      cores.add(fragments, input(stage), weights(stage));
      vacant = stage, stage = stage + 1 == p.stages ? 0 : stage + 1;
    }
    await_copies<0>();
    __syncthreads();
    cores.end(fragments, input(0));

    if (FRAGMENTS > 1 || !p.parts || fragments[0].reduce(p, tile, wave_index(), WAVES)) finish_all(p, tile, fragments, table, bound_of(p, tile));
    __syncthreads();
  }
}
