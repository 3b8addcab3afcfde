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
KERNEL(prepare_chunks, DeltaParams, THREADS, 4) {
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
  static DEVICE void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++) visit(i, i % 4 / 2, i / 4 * 8 + lane_index() % 4 * 2 + i % 2);
  }

  DEVICE float largest(int h) const {
    float x = 0;
#pragma unroll
    for (auto& tile : tiles) x = fmaxf(x, fmaxf(fabsf(tile[2 * h]), fabsf(tile[2 * h + 1])));
    return wave_max<4>(x);
  }

  DEVICE float sum_of_magnitudes(int h) const {
    float x = 0;
#pragma unroll
    for (auto& tile : tiles) x += fabsf(tile[2 * h]) + fabsf(tile[2 * h + 1]);
    return wave_sum<4>(x);
  }

  DEVICE void scale(float even, float odd) {
    each([&](int i, int h, int) { (*this)[i] *= h ? odd : even; });
  }

  DEVICE void round(u32 (&operand)[N / 2][4]) {
#pragma unroll
    for (int i = 0; i < 2 * N; i++) operand[i / 4][i % 4] = pack_f16((*this)[2 * i], (*this)[2 * i + 1]);
  }

  // Adds operand × b', where b is lower triangular if Lower.
  template <bool Lower, int Steps, int Pitch>
  DEVICE void add(const u32 (&operand)[Steps][4], const f16 (&b)[CHUNK][Pitch]) {
#pragma unroll
    for (int k = 0; k < Steps; k++)
#pragma unroll
      for (int n = Lower ? 2 * k : 0; n < N; n += 2) multiply(tiles + n, operand[k], b + 8 * n, 16 * k);
  }

  // Adds operand × keys.
  DEVICE void add_keys(const u32 (&operand)[CHUNK / 16][4], const f16 (&keys)[CHUNK][KEY_PITCH]) {
#pragma unroll
    for (int k = 0; k < CHUNK / 16; k++)
#pragma unroll
      for (int n = 0; n < N; n += 2) {
        u32 b[4];
        load_tiles_transposed(b, &keys[16 * k + lane_index() % 16][8 * n + lane_index() / 16 * 8]);
        mma_f16(tiles[n], operand[k], {b[0], b[1]});
        mma_f16(tiles[n + 1], operand[k], {b[2], b[3]});
      }
  }
};

// A scheduler has one of these waves at most, so the time goes by the count of
// instructions. S therefore stays in its unit, which follows a bound on its elements
// and not their maximum: F16's range has room for the slack.
struct Carrier {
  const DeltaParams& p;
  const Stretch stretch;
  const int first_chunk, head, column;  // the even one of this lane's two
  Stage* const stages;
  const KeyHeadChunk* const key_head = prepared_key_heads(p, first_chunk) + head % p.key_heads;
  const HeadChunk* const gates = prepared_heads(p, first_chunk) + head;

  Columns<KEY_SIZE / 8> state = {};
  Columns<TOKEN_TILES> values = {};  // of the next chunk
  float bounds[2], state_units[2];

  static DEVICE float state_unit(float bound) { return column_unit(bound * 0x1p-7f); }

  DEVICE float2& kept(i32 slot, int i) const { return reinterpret_cast<float2*>(p.column(slot, head, column + i % 2))[i / 2 * 4 + lane_index() % 4]; }

  // Calls visit(i, pair) for each of a lane's tokens of a chunk, with its pair of
  // columns in some rows. The even column is element i of the tiles, and the odd one i + 2.
  template <class Float, class Visit>
  DEVICE void each_token(int chunk, Float* rows, int row_size, Visit visit) const {
    const int first = chunk * CHUNK + lane_index() % 4 * 2, left = stretch.count - first;
    Float* const own = rows + first * row_size + column;
#pragma unroll
    for (int i = 0; i < 2 * TOKEN_TILES; i++)
      if (const int t = i / 2 * 8 + i % 2; t < left) visit(i / 2 * 4 + i % 2, own + t * row_size);
  }

  DEVICE void fetch(int chunk) {
    if (chunk * CHUNK >= stretch.count) return;
    const u64 offset = chunk * prepared_bytes(p);
    copy_prepared(stages[chunk % 2].key_head, reinterpret_cast<const u8*>(key_head) + offset);
    copy_prepared(stages[chunk % 2].head, reinterpret_cast<const u8*>(gates) + offset);
    commit_copies();
    values = {};
    each_token(chunk, p.value(stretch.first, head), p.row_size, [&](int i, const float* pair) {
      const float2 v = *reinterpret_cast<const float2*>(pair);
      values[i] = v.x, values[i + 2] = v.y;
    });
  }

  DEVICE void advance(int chunk, const Stage& stage) {
    const HeadChunk& g = stage.head;
    Columns<TOKEN_TILES> residuals, results, changes, mixed;
    u32 rounded_state[KEY_SIZE / 16][4], operand[CHUNK / 16][4];
    state.round(rounded_state);
    residuals.add<false>(rounded_state, stage.key_head.keys);
    results.add<false>(rounded_state, stage.key_head.queries);
    residuals.each([&](int i, int h, int t) { residuals[i] = g.rates[t] * (values[i] - residuals[i] * state_units[h] * g.from_start[t]); });
    fetch(chunk + 1);

    const float units[2] = {column_unit(residuals.largest(0)), column_unit(residuals.largest(1))};
    residuals.scale(inverse_unit(units[0]), inverse_unit(units[1]));
    residuals.round(operand);
    changes.add<true>(operand, g.solver);
    changes.round(operand);
    mixed.add<true>(operand, g.mixer);
    const float scale = p.result_scale();
    results.each([&](int i, int h, int t) { results[i] = results[i] * (state_units[h] * scale) * g.from_start[t] + mixed[i] * (units[h] * scale); });

    changes.each([&](int i, int, int t) { changes[i] *= g.to_end[t]; });
    float fades[2], shares[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const float decay = g.from_start[CHUNK - 1], faded_unit = state_units[h] * decay;
      bounds[h] = bounds[h] * decay + changes.sum_of_magnitudes(h) * units[h];
      state_units[h] = state_unit(bounds[h]);
      fades[h] = faded_unit * inverse_unit(state_units[h]);
      shares[h] = fminf(units[h] * inverse_unit(state_units[h]), 0x1p127f);
    }
    changes.scale(shares[0], shares[1]);
    changes.round(operand);
    state.scale(fades[0], fades[1]);
    state.add_keys(operand, stage.key_head.keys);
    each_token(chunk, p.result(stretch.first, head), p.heads * p.value_size,
               [&](int i, float* pair) { *reinterpret_cast<float2*>(pair) = make_float2(results[i], results[i + 2]); });
  }

  DEVICE void run() {
    if (!p.early) await_inputs();
    if (stretch.from != Stretch::FRESH)
#pragma unroll
      for (int i = 0; i < KEY_SIZE / 4; i++) {
        const float2 pair = kept(stretch.from, i);
        state[2 * i] = pair.x, state[2 * i + 1] = pair.y;
      }
#pragma unroll
    for (int h = 0; h < 2; h++) state_units[h] = state_unit(bounds[h] = state.largest(h));
    state.scale(inverse_unit(state_units[0]), inverse_unit(state_units[1]));
    await_inputs();
    fetch(0);
#pragma unroll 1
    for (int chunk = 0; chunk * CHUNK < stretch.count; chunk++) {
      await_copies<0>();
      __syncthreads();
      advance(chunk, stages[chunk % 2]);
    }
    state.scale(state_units[0], state_units[1]);
#pragma unroll
    for (int i = 0; i < KEY_SIZE / 4; i++) kept(stretch.to, i) = make_float2(state[2 * i], state[2 * i + 1]);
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
