// The gated delta rule, token by token in F32.
//
// A team of lanes holds two columns of a head's state for a whole stretch, 16 rows of
// each on every lane, so the state crosses the bus once each way. With S already
// decayed and u = rate (v - k·S), the result is q·S + (q·k) u: all of a token's sums
// over the team are independent of each other.
#include "ops/delta.cuh"

constexpr int THREADS = 128, COLUMNS = 2, ROWS = 16;

// Unless Whole, the keys may be shorter than the team's rows.
template <int Team, bool Whole>
struct Stepper {
  static constexpr int WAVE_COLUMNS = WAVE / Team * COLUMNS;

  // A lane's share of a column, a query or a key.
  struct Share {
    float4 quads[ROWS / 4];

    static DEVICE int row(int quad) { return 4 * (quad * Team + lane_index() % Team); }
    DEVICE float& operator[](int i) { return (&quads[i / 4].x)[i % 4]; }

    DEVICE void load(const float* from, int size) {
#pragma unroll
      for (int i = 0; i < ROWS; i++)
        if (!Whole) (*this)[i] = row(i / 4) + i % 4 < size ? from[row(i / 4) + i % 4] : 0;
        else if (i % 4 == 0) quads[i / 4] = *reinterpret_cast<const float4*>(from + row(i / 4));
    }

    DEVICE void store(float* to, int size) {
#pragma unroll
      for (int i = 0; i < ROWS; i++)
        if (Whole && i % 4 == 0) *reinterpret_cast<float4*>(to + row(i / 4)) = quads[i / 4];
        else if (!Whole && row(i / 4) + i % 4 < size) to[row(i / 4) + i % 4] = (*this)[i];
    }

    DEVICE float dot(Share& other) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < ROWS; i++) sum += (*this)[i] * other[i];
      return wave_sum<Team>(sum);
    }
  };

  const DeltaParams& p;
  const Stretch stretch;
  const int head, first_column;
  Share columns[COLUMNS] = {};

  DEVICE int column(int c) const { return first_column + lane_index() / Team * COLUMNS + c; }
  DEVICE bool has(int c) const { return Whole || column(c) < p.value_size; }

  DEVICE void step(int token) {
    Share q, k;
    q.load(p.query(token, head % p.key_heads), p.key_size);
    k.load(p.key(token, head % p.key_heads), p.key_size);
    float values[COLUMNS];
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) values[c] = has(c) ? p.value(token, head)[column(c)] : 0;
    const DeltaParams::Gates gates = p.gates(token, head);
    const float decay = expf(gates.log_decay);
    const float q_scale = p.normalizer(q.dot(q)) * p.result_scale(), k_scale = p.normalizer(k.dot(k)), overlap = q.dot(k);
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
      const float recalled = k.dot(columns[c]), read = q.dot(columns[c]);
      const float change = gates.rate * (values[c] - recalled * (decay * k_scale)) * k_scale;
#pragma unroll
      for (int i = 0; i < ROWS; i++) columns[c][i] = columns[c][i] * decay + k[i] * change;
      if (has(c) && lane_index() % Team == 0) p.result(token, head)[column(c)] = (read * decay + overlap * change) * q_scale;
    }
  }

  DEVICE void run() {
    if (!p.early) await_inputs();
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
      if (has(c) && stretch.from != Stretch::FRESH) columns[c].load(p.column(stretch.from, head, column(c)), p.key_size);
    await_inputs();
#pragma unroll 1
    for (int i = 0; i < stretch.count; i++) step(stretch.first + i);
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
      if (has(c)) columns[c].store(p.column(stretch.to, head, column(c)), p.key_size);
  }
};

// Each wave keeps its head and columns, and takes turns at the stretches.
template <int Team, bool Whole>
DEVICE void step_delta(const DeltaParams& p) {
  using Wave = Stepper<Team, Whole>;
  release_next();
  const Division::Counts counts = *p.division.counts;
  const int waves = ceil_div(p.value_size, Wave::WAVE_COLUMNS), wave = blockIdx.x * (THREADS / WAVE) + wave_index();
  if (wave < p.heads * waves)
    for (int i = (p.prepared ? counts.long_stretches : 0) + blockIdx.y; i < counts.stretches; i += gridDim.y)
      if (const Stretch stretch = p.division.stretches[i]; stretch.count > 0) Wave{p, stretch, wave / waves, wave % waves * Wave::WAVE_COLUMNS}.run();
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(step_delta_128, DeltaParams, THREADS, 4) { step_delta<8, true>(p); }
KERNEL(step_delta, DeltaParams, THREADS) { step_delta<WAVE, false>(p); }
