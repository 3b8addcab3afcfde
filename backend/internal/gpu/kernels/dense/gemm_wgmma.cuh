// gemm.cu on Hopper. The first warpgroup loads: it gathers the input with cp.async, and has TMA
// bring the weights. Each of the others multiplies 64 rows by the whole N tile, with both operands in
// shared memory. The loader runs ahead into the next output tile during their epilogue.
//
// Shared memory has the mbarriers, two ColumnTables and then the stages, each the input and then the weights.
#pragma once
#include "dense/pipeline.cuh"
#include "matrix/hopper.cuh"

constexpr int WARPGROUP = 128, WARPGROUP_ROWS = 64, LOADER_WAVES = LOADERS / WAVE;
constexpr int MOST_STAGES = 8, TABLES_AT = 1024, STAGES_AT = 5120;

// Adds 16 columns of K to the sums. Both operands are described by describe_lines.
template <int Groups>
DEVICE void wgmma_shared(float (&c)[Groups][4], u64 a, u64 b) {
#define SUM_NAMES_0 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define SUM_NAMES_1 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SUM_NAMES_2 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SUM_NAMES_3 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUM_NAMES_4 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define SUM_NAMES_5 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define SUM_NAMES_6 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define SUM_NAMES_7 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define NAMES_OF_64 SUM_NAMES_0 SUM_NAMES_1
#define NAMES_OF_128 NAMES_OF_64 SUM_NAMES_2 SUM_NAMES_3
#define NAMES_OF_192 NAMES_OF_128 SUM_NAMES_4 SUM_NAMES_5
#define NAMES_OF_256 NAMES_OF_192 SUM_NAMES_6 SUM_NAMES_7
#define EIGHT_SUMS(i) SUMS(i), SUMS(i + 1), SUMS(i + 2), SUMS(i + 3), SUMS(i + 4), SUMS(i + 5), SUMS(i + 6), SUMS(i + 7)
#define WGMMA_SHARED(columns, operands, ...)                                                                                  \
  if constexpr (8 * Groups == columns)                                                                                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 {" NAMES_OF_##columns "}, " operands ", 1, 1, 1, 0, 0;" \
                 : __VA_ARGS__ : "l"(a), "l"(b))
  WGMMA_SHARED(64, "%32, %33", EIGHT_SUMS(0));
  WGMMA_SHARED(128, "%64, %65", EIGHT_SUMS(0), EIGHT_SUMS(8));
  WGMMA_SHARED(192, "%96, %97", EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16));
  WGMMA_SHARED(256, "%128, %129", EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24));
}

// Arrives once all of this thread's earlier cp.async have landed.
DEVICE void arrive_after_copies(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory"); }

// A position in the ring of stages.
template <int Rows, int Columns>
struct Stage {
  static constexpr int INPUT_BYTES = Rows * LINE_BYTES, BYTES = INPUT_BYTES + Columns * LINE_BYTES;

  u32 index = 0, phase = 0;

  DEVICE u8* input() const { return dynamic_shared<u8>() + STAGES_AT + index * BYTES; }
  DEVICE u8* weights() const { return input() + INPUT_BYTES; }
  DEVICE u32 full() const { return shared_address(dynamic_shared<u64>()) + 8 * index; }
  DEVICE u32 empty() const { return full() + 8 * MOST_STAGES; }

  DEVICE void advance(const ProductParams& p) {
    if (++index == p.stages) index = 0, phase ^= 1;
  }
};

template <int Rows, int Columns>
DEVICE void load(const ProductParams& p, const Schedule<Rows, Columns>& schedule, u32 wave) {
  constexpr int TILES = Columns / TILE_ROWS / LOADER_WAVES;  // that a wave brings
  Stage<Rows, Columns> stage;
  for (u32 item = blockIdx.x; item < schedule.items; item += gridDim.x) {
    const Tile tile = schedule[item];
    const u8* tiles[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) tiles[i] = weight_tile(p, tile, wave * TILES + i);
    const auto copy_weights = [&](Stage<Rows, Columns> to, u32 step) {
      if (!is_elected()) return;
      expect_bytes(to.full(), TILES * TILE_STEP_BYTES);
#pragma unroll
      for (int i = 0; i < TILES; i++) copy_bulk(to.weights() + (wave * TILES + i) * TILE_STEP_BYTES, tiles[i] + step * TILE_STEP_BYTES, TILE_STEP_BYTES, to.full());
    };
    Gather<Rows> gather;
    gather.aim(p, tile, schedule.rows);

    // The first weights come while the kernel ahead still runs. If a block has no other
    // output tile, the rest of its weights come as far as L2.
    u32 primed = tile.first_step;
    if (item == blockIdx.x) {
#pragma unroll 1
      for (u32 i = 0; i < p.stages && primed < tile.end_step; i++) copy_weights({i}, primed++);
      if (schedule.items <= gridDim.x && tile.first_row == 0 && primed < tile.end_step && is_elected())
#pragma unroll
        for (const u8* each : tiles) prefetch_l2(each + primed * TILE_STEP_BYTES, min(tile.end_step - primed, 48u) * TILE_STEP_BYTES);
      await_inputs();
    }
#pragma unroll 1
    for (u32 step = tile.first_step; step < tile.end_step; step++, stage.advance(p)) {
      if (step >= primed) await_barrier(stage.empty(), stage.phase ^ 1), copy_weights(stage, step);
      gather.copy(p, step, [&](int row, int piece) { return stage.input() + piece_at(row, piece); });
      arrive_after_copies(stage.full());
      if (step == max(tile.end_step, tile.first_step + 8) - 8 && threadIdx.x < Rows) prefetch_residual<Columns>(p, tile, tile.first_row + threadIdx.x, schedule.rows);
    }
  }
  commit_copies(), await_copies<0>();
}

template <int Rows, int Columns>
DEVICE void multiply(const ProductParams& p, const Schedule<Rows, Columns>& schedule, u32 wave) {
  constexpr int WAVES = Rows / FRAGMENT_ROWS;
  const u32 thread = threadIdx.x - LOADERS;
  Stage<Rows, Columns> stage;
  await_inputs();
  for (u32 item = blockIdx.x, turn = 0; item < schedule.items; item += gridDim.x, turn ^= 1) {
    const Tile tile = schedule[item];
    const Column column(p, tile, thread);
    const float2 bound = Epilogue<0>::bound(p, tile);
    Fragment<Columns> fragment;
    fragment.begin(p, tile, wave, schedule.rows);

    // A stage is released when the wgmmas of the next are under way.
    u32 used = 0;
    pin(fragment.sums);
#pragma unroll 1
    for (u32 step = tile.first_step; step < tile.end_step; step++, stage.advance(p)) {
      const u64 a = describe_lines(stage.input() + wave / 4 * WARPGROUP_ROWS * LINE_BYTES), b = describe_lines(stage.weights());
      await_barrier(stage.full(), stage.phase);
#ifndef NO_FENCE
      order_for_copy_engine();
#endif
      begin_wgmmas();
#pragma unroll
      for (int k = 0; k < LINE_STEPS; k++) wgmma_shared(fragment.sums, move_lines(a, 32 * k), move_lines(b, 32 * k));
      commit_wgmmas();
      await_wgmmas<1>();
      arrive_if(used && lane_index() == 0, used);
      used = stage.empty();
    }
    auto& table = reinterpret_cast<ColumnTable<Columns>*>(dynamic_shared<u8>() + TABLES_AT)[turn];
    if (thread < Columns) table.set(thread, column);
    meet_waves(1, WAVES);
    await_wgmmas<0>();
    pin(fragment.sums);
    arrive_if(lane_index() == 0, used);

    if constexpr (Rows == WARPGROUP_ROWS)
      if (p.parts && !fragment.reduce(p, tile, wave, WAVES)) continue;
    fragment.finish(p, tile, table, bound);
  }
}

// Where the sums need more registers than an even share, the loader gives up some of its own.
template <int Rows, int Columns, int LoaderRegisters = 0, int Registers = 0>
DEVICE void multiply_tiles(const ProductParams& p) {
  release_next();
  if (threadIdx.x < MOST_STAGES) {
    const Stage<Rows, Columns> stage = {threadIdx.x};
    init_barrier(stage.full(), LOADERS + LOADER_WAVES), init_barrier(stage.empty(), Rows / FRAGMENT_ROWS);
    order_for_copy_engine();
  }
  const Schedule<Rows, Columns> schedule = {p};
  if (!p.constant) await_inputs();
  __syncthreads();
  const u32 wave = shuffle(wave_index(), 0);
  if (wave < LOADER_WAVES) {
    if constexpr (Registers > 0) yield_registers<LoaderRegisters>();
    load(p, schedule, wave);
  } else {
    if constexpr (Registers > 0) take_registers<Registers>();
    multiply(p, schedule, wave - LOADER_WAVES);
  }
}
