// The kernels of ops/chunk.cuh on AMD's matrix cores.
//
// A wavefront holds 16 columns of S, and of R, U and Y, with all of a lane's elements in
// one column. To become an operand, they pass through shared memory as F16.
#include "amd/core.cuh"
#include "ops/chunk.cuh"

constexpr int SIDE = Core::SIDE, WAVEFRONTS = THREADS / AMD_WAVE, COLUMNS = WAVEFRONTS * SIDE;

// The wavefronts take turns at the quarters of the two products.
KERNEL(prepare_chunks, DeltaParams, THREADS) {
  prepare_all_chunks(p, [](const KeyHeadChunk& chunk, Overlaps& overlaps) {
    const int first = threadIdx.x / AMD_WAVE % 2 * SIDE;
    for (int i = threadIdx.x / AMD_WAVE / 2; i < 4; i += WAVEFRONTS / 2) {
      const int which = i / 2, column = i % 2 * SIDE;
      Core core;
#pragma unroll 2
      for (int k = 0; k < KEY_SIZE; k += SIDE)
        core.multiply<KEY_PITCH, KEY_PITCH>((which ? chunk.queries : chunk.keys)[first] + k, chunk.keys[column] + k);
#pragma unroll
      for (int r = 0; r < Core::OWN; r++) overlaps.of[which][first + Core::row(r)][column + Core::column()] = core.sums[r];
    }
  });
}

struct __align__(16) Shared {
  KeyHeadChunk key_head;
  HeadChunk gates;
  f16 transposed_keys[KEY_SIZE][CHUNK_PITCH];
  f16 operand[COLUMNS][KEY_PITCH];
  float largest[COLUMNS][Core::GROUPS];
};

// A lane's share of a column of Length keys' elements or tokens.
template <int Length>
struct Column {
  Core cores[Length / SIDE] = {};

  DEVICE float operator[](int i) const { return cores[i / Core::OWN].sums[i % Core::OWN]; }

  // Calls visit(i, index) with each element's number and its index along the column.
  template <class Visit>
  static DEVICE void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < Length / Core::GROUPS; i++) visit(i, i / Core::OWN * SIDE + Core::row(i % Core::OWN));
  }

  // Like each, and sets the element to the result.
  template <class Element>
  DEVICE void set(Element element) {
    each([&](int i, int index) { cores[i / Core::OWN].sums[i % Core::OWN] = element(i, index); });
  }
};

struct Carrier {
  const DeltaParams& p;
  const Stretch stretch;
  const int first_chunk, head, column;
  Shared& shared;
  const int first_own = threadIdx.x / AMD_WAVE * SIDE, own = first_own + Core::column();
  Column<KEY_SIZE> state = {};

  // Makes x the operand, and returns its unit.
  template <int Length>
  DEVICE float round(const Column<Length>& x) {
    float largest = 0;
    x.each([&](int i, int) { largest = fmaxf(largest, fabsf(x[i])); });
    shared.largest[own][Core::group()] = largest;
    __syncthreads();
    for (float other : shared.largest[own]) largest = fmaxf(largest, other);
    const float unit = column_unit(largest), factor = inverse_unit(unit);
    x.each([&](int i, int index) { shared.operand[own][index] = to_f16(x[i] * factor); });
    __syncthreads();
    return unit;
  }

  // Returns a matrix times the operand.
  template <int Rows, int Pitch>
  DEVICE Column<Rows> times(const f16 (&matrix)[Rows][Pitch]) const {
    Column<Rows> result;
#pragma unroll 2
    for (int k = 0; k < Pitch - CORE_PADDING; k += SIDE)
#pragma unroll
      for (int n = 0; n < Rows / SIDE; n++) result.cores[n].template multiply<Pitch, KEY_PITCH>(matrix[n * SIDE] + k, shared.operand[first_own] + k);
    return result;
  }

  DEVICE void fetch(int chunk) {
    __syncthreads();
    copy_prepared(shared.key_head, prepared_key_heads(p, chunk) + head % p.key_heads);
    copy_prepared(shared.gates, prepared_heads(p, chunk) + head);
    __syncthreads();
    static_assert(KEY_SIZE == THREADS);
    for (int t = 0; t < CHUNK; t++) shared.transposed_keys[threadIdx.x][t] = shared.key_head.keys[t][threadIdx.x];
  }

  DEVICE void advance(int first, int count) {
    const HeadChunk& gates = shared.gates;
    const float state_unit = round(state);
    const Column<CHUNK> recalled = times(shared.key_head.keys), read = times(shared.key_head.queries);
    Column<CHUNK> x;
    x.set([&](int i, int t) {
      return t < count ? gates.rates[t] * (p.value(first + t, head)[column] - recalled[i] * state_unit * gates.from_start[t]) : 0;
    });
    float unit = round(x);
    x = times(gates.solver);
    x.set([&](int i, int) { return x[i] * unit; });
    unit = round(x);
    const Column<CHUNK> mixed = times(gates.mixer);
    x.each([&](int i, int t) {
      if (t < count) p.result(first + t, head)[column] = (read[i] * state_unit * gates.from_start[t] + mixed[i] * unit) * p.result_scale();
    });
    x.set([&](int i, int t) { return x[i] * gates.to_end[t]; });
    unit = round(x);
    const Column<KEY_SIZE> added = times(shared.transposed_keys);
    state.set([&](int i, int) { return state[i] * gates.from_start[CHUNK - 1] + added[i] * unit; });
  }

  DEVICE void run() {
    if (stretch.from != Stretch::FRESH) state.set([&](int, int row) { return p.column(stretch.from, head, column)[row]; });
    for (int done = 0; done < stretch.count; done += CHUNK) {
      fetch(first_chunk + done / CHUNK);
      advance(stretch.first + done, stretch.count - done);
    }
    state.each([&](int i, int row) { p.column(stretch.to, head, column)[row] = state[i]; });
  }
};

// A block has some columns of a head, and takes turns at the long stretches.
KERNEL(carry_chunks, DeltaParams, THREADS) {
  __shared__ Shared shared;
  await_inputs();
  const int column = blockIdx.x * COLUMNS + threadIdx.x / AMD_WAVE * SIDE + Core::column();
  for (int i = blockIdx.y; i < p.division.counts->long_stretches; i += gridDim.y)
    Carrier{p, p.division.stretches[i], p.division.first_chunks[i], column / p.value_size, column % p.value_size, shared}.run();
}
