// The kernels of chunk.cuh on NVIDIA's tensor cores.
//
// Every product is transposed, so that a wave holds 16 columns of S, and of R, U and Y,
// as the rows of tiles, and a result becomes the next operand without leaving its
// registers. S takes 64 of them. Row g of a tile is column 2g, and row g + 8 its neighbour.
// A block's waves share only the prepared data, which arrives a chunk ahead.
#include "ops/chunk.cuh"

constexpr int WAVE_COLUMNS = 16, TOKEN_TILES = CHUNK / 8;

// Adds a × b' to two tiles, for 16 rows of b and its 16 columns from the given one.
template <int Pitch>
DEVICE void multiply(float (*sums)[4], const u32 (&a)[4], const f16 (*b)[Pitch], int column) {
  u32 tiles[4];
  load_tiles(tiles, &b[lane_index() / 16 * 8 + lane_index() % 8][column + lane_index() / 8 % 2 * 8]);
  mma_f16(sums[0], a, {tiles[0], tiles[1]});
  mma_f16(sums[1], a, {tiles[2], tiles[3]});
}

// Each wave does 16 rows of one of the two products.
KERNEL(prepare_chunks, DeltaParams, THREADS) {
  prepare_all_chunks(p, [](const KeyHeadChunk& chunk, Overlaps& overlaps) {
    const int which = wave_index() / 2, first = wave_index() % 2 * 16;
    float sums[TOKEN_TILES][4] = {};
#pragma unroll
    for (int k = 0; k < KEY_SIZE; k += 16) {
      u32 a[4];
      load_tiles(a, &(which ? chunk.queries : chunk.keys)[first + lane_index() % 16][k + lane_index() / 16 * 8]);
#pragma unroll
      for (int n = 0; n < TOKEN_TILES; n += 2) multiply(sums + n, a, chunk.keys + 8 * n, k);
    }
#pragma unroll
    for (int i = 0; i < 4 * TOKEN_TILES; i++)
      overlaps.of[which][first + lane_index() / 4 + i % 4 / 2 * 8][i / 4 * 8 + lane_index() % 4 * 2 + i % 2] = sums[i / 4][i % 4];
  });
}

struct Stage {
  KeyHeadChunk key_head;
  HeadChunk head;
};

// A wave's columns, along N tiles of keys' elements or of tokens.
template <int N>
struct Columns {
  float tiles[N][4] = {};

  DEVICE float& operator[](int i) { return tiles[i / 4][i % 4]; }

  // Calls visit(i, h, index) with each element's number, its column's parity and its index along the tiles.
  template <class Visit>
  DEVICE void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++) visit(i, i % 4 / 2, i / 4 * 8 + lane_index() % 4 * 2 + i % 2);
  }

  DEVICE void find_units(float (&units)[2]) {
    float largest[2] = {};
    each([&](int i, int h, int) { largest[h] = fmaxf(largest[h], fabsf((*this)[i])); });
#pragma unroll
    for (int h = 0; h < 2; h++) units[h] = column_unit(wave_max<4>(largest[h]));
  }

  DEVICE void round(u32 (&operand)[N / 2][4], float even = 1, float odd = 1) const {
#pragma unroll
    for (int i = 0; i < 2 * N; i++) {
      const float* pair = tiles[i / 2] + i % 2 * 2;
      operand[i / 4][i % 4] = pack_f16(pair[0] * (i % 2 ? odd : even), pair[1] * (i % 2 ? odd : even));
    }
  }

  // Adds operand × b', where b is lower triangular if Lower.
  template <bool Lower, int Steps, int Pitch>
  DEVICE void add(const u32 (&operand)[Steps][4], const f16 (&b)[CHUNK][Pitch]) {
#pragma unroll
    for (int k = 0; k < Steps; k++)
#pragma unroll
      for (int n = Lower ? 2 * k : 0; n < N; n += 2) multiply(tiles + n, operand[k], b + 8 * n, 16 * k);
  }
};

struct Carrier {
  const DeltaParams& p;
  const Stretch stretch;
  const int first_chunk, head, column;  // the even one of this lane's two
  Stage* const stages;
  Columns<KEY_SIZE / 8> state = {};
  Columns<TOKEN_TILES> values = {};  // of the next chunk

  // The token of a tile's element, counted from the start of the stretch.
  static DEVICE int token(int chunk, int tile, int parity) { return chunk * CHUNK + 8 * tile + lane_index() % 4 * 2 + parity; }

  DEVICE float2& kept(i32 slot, int tile, int h) const {
    return reinterpret_cast<float2*>(p.column(slot, head, column + h))[4 * tile + lane_index() % 4];
  }

  DEVICE void fetch(int chunk) {
    if (chunk * CHUNK >= stretch.count) return;
    copy_prepared(stages[chunk % 2].key_head, prepared_key_heads(p, first_chunk + chunk)[head % p.key_heads]);
    copy_prepared(stages[chunk % 2].head, prepared_heads(p, first_chunk + chunk)[head]);
    commit_copies();
#pragma unroll
    for (int i = 0; i < 2 * TOKEN_TILES; i++) {
      const int t = token(chunk, i / 2, i % 2);
      const float2 v = t < stretch.count ? *reinterpret_cast<const float2*>(p.value(stretch.first + t, head) + column) : float2{};
      values.tiles[i / 2][i % 2] = v.x;
      values.tiles[i / 2][i % 2 + 2] = v.y;
    }
  }

  DEVICE void advance(int chunk) {
    const KeyHeadChunk& key_head = stages[chunk % 2].key_head;
    const HeadChunk& gates = stages[chunk % 2].head;
    Columns<TOKEN_TILES> residuals = values, recalled, results, changes;
    fetch(chunk + 1);

    float state_units[2], units[2];
    u32 rounded_state[KEY_SIZE / 16][4], operand[CHUNK / 16][4];
    state.find_units(state_units);
    state.round(rounded_state, __fdividef(1, state_units[0]), __fdividef(1, state_units[1]));
    recalled.add<false>(rounded_state, key_head.keys);
    results.add<false>(rounded_state, key_head.queries);
    residuals.each([&](int i, int h, int t) { residuals[i] = gates.rates[t] * (residuals[i] - recalled[i] * state_units[h] * gates.from_start[t]); });

    residuals.find_units(units);
    residuals.round(operand, __fdividef(1, units[0]), __fdividef(1, units[1]));
    changes.add<true>(operand, gates.solver);
    changes.round(operand);
    Columns<TOKEN_TILES> mixed;
    mixed.add<true>(operand, gates.mixer);
    results.each([&](int i, int h, int t) { results[i] = (results[i] * state_units[h] * gates.from_start[t] + mixed[i] * units[h]) * p.result_scale(); });
#pragma unroll
    for (int i = 0; i < 2 * TOKEN_TILES; i++)
      if (const int t = token(chunk, i / 2, i % 2); t < stretch.count)
        *reinterpret_cast<float2*>(p.result(stretch.first + t, head) + column) = make_float2(results.tiles[i / 2][i % 2], results.tiles[i / 2][i % 2 + 2]);

    // After a strong decay the changes that last may be far smaller than the others.
    changes.each([&](int i, int h, int t) { changes[i] *= gates.to_end[t] * units[h]; });
    changes.find_units(units);
    changes.round(operand, __fdividef(1, units[0]), __fdividef(1, units[1]));
    const float decay = gates.from_start[CHUNK - 1];
#pragma unroll
    for (int n = 0; n < KEY_SIZE / 8; n += 2) {
      float added[2][4] = {};
#pragma unroll
      for (int k = 0; k < CHUNK / 16; k++) {
        u32 keys[4];
        load_tiles_transposed(keys, &key_head.keys[16 * k + lane_index() % 16][8 * n + lane_index() / 16 * 8]);
        mma_f16(added[0], operand[k], {keys[0], keys[1]});
        mma_f16(added[1], operand[k], {keys[2], keys[3]});
      }
#pragma unroll
      for (int i = 0; i < 8; i++) state[4 * n + i] = state[4 * n + i] * decay + added[i / 4][i % 4] * units[i % 4 / 2];
    }
  }

  DEVICE void run() {
    if (!p.state.untouched) await_inputs();
    if (stretch.from != Stretch::FRESH)
#pragma unroll
      for (int i = 0; i < KEY_SIZE / 4; i++) {
        const float2 pair = kept(stretch.from, i / 2, i % 2);
        state[2 * i] = pair.x;
        state[2 * i + 1] = pair.y;
      }
    await_inputs();
    fetch(0);
#pragma unroll 1
    for (int chunk = 0; chunk * CHUNK < stretch.count; chunk++) {
      await_copies<0>();
      __syncthreads();
      advance(chunk);
    }
#pragma unroll
    for (int i = 0; i < KEY_SIZE / 4; i++) kept(stretch.to, i / 2, i % 2) = make_float2(state[2 * i], state[2 * i + 1]);
    __syncthreads();
  }
};

// A block has 64 columns of a head, and takes turns at the long stretches.
KERNEL(carry_chunks, DeltaParams, THREADS, 2) {
  __shared__ Stage stages[2];
  release_next();
  const int column = (blockIdx.x * (THREADS / WAVE) + wave_index()) * WAVE_COLUMNS + lane_index() / 4 * 2;
  for (int i = blockIdx.y; i < p.division.counts->long_stretches; i += gridDim.y)
    Carrier{p, p.division.stretches[i], p.division.first_chunks[i], column / p.value_size, column % p.value_size, stages}.run();
  if (blockIdx.y == 0) await_inputs();
}
