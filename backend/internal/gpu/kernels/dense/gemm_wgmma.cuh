// gemm.cu on Hopper. The first warpgroup loads: it has TMA bring the weights, and the input too
// unless that must be gathered with cp.async. The others multiply, with both operands in shared memory. Either each takes 64
// rows of every output tile, or two take whole tiles in turn (ping-pong), so that the epilogue of one
// overlaps the products of the other. The loader runs ahead into the next output tile.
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
#define NAMES_OF_96 NAMES_OF_64 SUM_NAMES_2
#define NAMES_OF_128 NAMES_OF_96 SUM_NAMES_3
#define NAMES_OF_192 NAMES_OF_128 SUM_NAMES_4 SUM_NAMES_5
#define NAMES_OF_256 NAMES_OF_192 SUM_NAMES_6 SUM_NAMES_7
#define EIGHT_SUMS(i) SUMS(i), SUMS(i + 1), SUMS(i + 2), SUMS(i + 3), SUMS(i + 4), SUMS(i + 5), SUMS(i + 6), SUMS(i + 7)
#define WGMMA_SHARED(columns, operands, ...)                                                                                  \
  if constexpr (8 * Groups == columns)                                                                                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 {" NAMES_OF_##columns "}, " operands ", 1, 1, 1, 0, 0;" \
                 : __VA_ARGS__ : "l"(a), "l"(b))
  WGMMA_SHARED(64, "%32, %33", EIGHT_SUMS(0));
  WGMMA_SHARED(96, "%48, %49", EIGHT_SUMS(0), SUMS(8), SUMS(9), SUMS(10), SUMS(11));
  WGMMA_SHARED(128, "%64, %65", EIGHT_SUMS(0), EIGHT_SUMS(8));
  WGMMA_SHARED(192, "%96, %97", EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16));
  WGMMA_SHARED(256, "%128, %129", EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24));
}

// Arrives once all of this thread's earlier cp.async have landed. A wgmma that follows the
// barrier's wait sees them, as in NVIDIA's own kernels, without a proxy fence.
DEVICE void arrive_after_copies(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory"); }

// Readies a tensor map that the host wrote.
DEVICE void open_tensor_map(const u8* map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128; prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Like copy_bulk, for the tile of a launch.Tiled at a row and a column.
DEVICE void copy_tile(void* shared, const u8* map, u32 row, u32 column, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(shared_address(shared)), "l"(map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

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

  DEVICE void skip(const ProductParams& p, u32 steps) { phase ^= (index + steps) / p.stages & 1, index = (index + steps) % p.stages; }
};

// With a tensor map the last wave has TMA bring the input too.
template <bool Mapped, int Rows, int Columns>
DEVICE void load(const ProductParams& p, const Schedule<Rows, Columns>& schedule, u32 wave) {
  constexpr int ALL_TILES = Columns / TILE_ROWS, TILES = ceil_div(ALL_TILES, LOADER_WAVES);  // of the weight, that a wave brings
  const bool brings_weights = ALL_TILES % LOADER_WAVES == 0 || wave * TILES < ALL_TILES, brings_input = Mapped && wave == LOADER_WAVES - 1;
  Stage<Rows, Columns> stage;
  const u32 bytes = (brings_weights ? TILES * TILE_STEP_BYTES : 0) + (brings_input ? stage.INPUT_BYTES : 0);
  if (brings_input) open_tensor_map(p.tensor_map);
  for (u32 item = blockIdx.x; item < schedule.items; item += gridDim.x) {
    const Tile tile = schedule[item];
    const u8* tiles[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) tiles[i] = weight_tile(p, tile, wave * TILES + i);
    const auto copy_weights = [&](Stage<Rows, Columns> to, u32 step) {
      if (!is_elected()) return;
      expect_bytes(to.full(), bytes);
      if (!brings_weights) return;
#pragma unroll
      for (int i = 0; i < TILES; i++) copy_bulk(to.weights() + (wave * TILES + i) * TILE_STEP_BYTES, tiles[i] + step * TILE_STEP_BYTES, TILE_STEP_BYTES, to.full());
    };
    Gather<Rows> gather;
    if (!Mapped) gather.aim(p, tile, schedule.rows);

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
      if (!Mapped) gather.copy(p, step, [&](int row, int piece) { return stage.input() + piece_at(row, piece); }), arrive_after_copies(stage.full());
      else if (brings_input && is_elected()) copy_tile(stage.input(), p.tensor_map, tile.first_image + tile.first_row, step * LINE_BYTES / 2, stage.full());
      if (step == max(tile.end_step, tile.first_step + 8) - 8 && threadIdx.x < Rows) prefetch_residual<Columns>(p, tile, tile.first_row + threadIdx.x, schedule.rows);
    }
  }
  commit_copies(), await_copies<0>();
}

// Named barriers. With ping-pong each warpgroup has one of each.
constexpr int TABLE_WRITTEN = 1, TURN = 3;

template <int Rows, int Columns, bool PingPong>
DEVICE void multiply(const ProductParams& p, const Schedule<Rows, Columns>& schedule, u32 wave) {
  constexpr int TURNS = PingPong ? 2 : 1, FRAGMENTS = PingPong ? Rows / WARPGROUP_ROWS : 1;
  constexpr int WAVES = Rows / FRAGMENT_ROWS / FRAGMENTS;  // that share an output tile
  const u32 side = PingPong ? wave / WAVES : 0, thread = (threadIdx.x - LOADERS) % (WAVES * WAVE);
  wave %= WAVES;
  Stage<Rows, Columns> stage;
  for (u32 turn = side, item; (item = blockIdx.x + turn * gridDim.x) < schedule.items; turn += TURNS) {
    const Tile tile = schedule[item];
    const Column column(p, tile, thread);
    const float2 bound = bound_of(p, tile);
    Fragment<Columns> fragments[FRAGMENTS];
#pragma unroll
    for (int f = 0; f < FRAGMENTS; f++) fragments[f].begin(p, tile, f * WAVES + wave, schedule.rows), pin(fragments[f].sums);
    if (turn < TURNS) await_inputs();
#pragma unroll
    for (auto& fragment : fragments) fragment.read_ranges(p, tile);
    if (PingPong && turn > 0) stage.skip(p, p.steps), meet_waves(TURN + side, 2 * WAVES);

    // A stage is released when the wgmmas of the next are under way.
    u32 used = 0;
#pragma unroll 1
    for (u32 step = tile.first_step; step < tile.end_step; step++, stage.advance(p)) {
      const u64 a = describe_lines(stage.input() + wave / 4 * WARPGROUP_ROWS * LINE_BYTES), b = describe_lines(stage.weights());
      await_barrier(stage.full(), stage.phase);
      begin_wgmmas();
#pragma unroll
      for (int i = 0; i < LINE_STEPS * FRAGMENTS; i++) {
        const int f = i % FRAGMENTS, k = i / FRAGMENTS;
        wgmma_shared(fragments[f].sums, move_lines(a, f * WARPGROUP_ROWS * LINE_BYTES + 32 * k), move_lines(b, 32 * k));
      }
      commit_wgmmas();
      await_wgmmas<1>();
      arrive_if(used && lane_index() == 0, used);
      used = stage.empty();
    }
    if (PingPong && item + gridDim.x < schedule.items) pass_waves(TURN + 1 - side, 2 * WAVES);
    auto& table = reinterpret_cast<ColumnTable<Columns>*>(dynamic_shared<u8>() + TABLES_AT)[turn % 2];
    if (thread < Columns) table.set(thread, column);
    meet_waves(TABLE_WRITTEN + side, WAVES);
    await_wgmmas<0>();
#pragma unroll
    for (auto& fragment : fragments) pin(fragment.sums);
    arrive_if(lane_index() == 0, used);

    if constexpr (Rows == WARPGROUP_ROWS)
      if (p.parts && !fragments[0].reduce(p, tile, wave, WAVES)) continue;
    finish_all(p, tile, fragments, table, bound);
  }
  await_inputs();
}

// Where the sums need more registers than an even share, the loader gives up some of its own.
template <int Rows, int Columns, int LoaderRegisters = 0, int Registers = 0, bool PingPong = false>
DEVICE void multiply_tiles(const ProductParams& p) {
  release_next();
  if (threadIdx.x < MOST_STAGES) {
    const Stage<Rows, Columns> stage = {threadIdx.x};
    init_barrier(stage.full(), (p.tensor_map ? 0 : LOADERS) + LOADER_WAVES);
    init_barrier(stage.empty(), PingPong ? WARPGROUP / WAVE : Rows / FRAGMENT_ROWS);
    order_for_copy_engine();
  }
  const Schedule<Rows, Columns> schedule = {p};
  if (!p.constant) await_inputs();
  __syncthreads();
  const u32 wave = shuffle(wave_index(), 0);
  if (wave < LOADER_WAVES) {
    if constexpr (Registers > 0) yield_registers<LoaderRegisters>();
    if (p.tensor_map) load<true>(p, schedule, wave);
    else load<false>(p, schedule, wave);
  } else {
    if constexpr (Registers > 0) take_registers<Registers>();
    multiply<Rows, Columns, PingPong>(p, schedule, wave - LOADER_WAVES);
  }
}
