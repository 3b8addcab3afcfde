// Writes rows of F32 into a packed matrix of F16, BF16 or Q8_0, rounded as op.RoundRow does.
#include "matrix/codes.cuh"
#include "ops/block.cuh"
#include "ops/fours.cuh"

constexpr int THREADS = 128;

struct WriteParams {
  Weight weight;
  const i32* picks;
  const u64* winners;  // for each row that is picked, the last pick of it
  const float* rows;
  Count count;
  Fault fault;
  i32 columns, k_tiles;
};

// The columns of one row that a lane owns in a K tile. In these three formats a word of codes
// belongs to one row, so rows that share a lane can be written at the same time.
struct Group {
  u8* span;
  u32 row, quarter;  // within the tile, and of the K tile
  float x[LANE_COLUMNS];
  float peak = 0;  // that the row's factor must bring within F16

  DEVICE u32 lane() const { return row / 2 * 4 + quarter; }

  // Stores the row's nth word of a LaneBytes.
  DEVICE void store_word(int n, u32 word) const { store_as(span + (n / 2 * WAVE + lane()) * 16, n % 2 * 2 + row % 2, word); }

  DEVICE void saturate(float limit) {
#pragma unroll
    for (float& v : x) v = strict_min(strict_max(v, -limit), limit);
  }

  DEVICE void write_f16() {
    saturate(F16_MAX);
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c += 2) store_as(span + f16_piece_at(row, quarter * 4 + c / 8), c / 2 % 4, pack_f16(x[c], x[c + 1]));
  }

  DEVICE void write_bf16() {
    const auto round = [&](float v) {
      const u32 bits = __float_as_uint(v), code = v != v ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
      peak = fmaxf(peak, fabsf(to_float(bf16{u16(code)})));
      return code;
    };
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c += 2) store_word(c / 2, round(x[c]) | round(x[c + 1]) << 16);
  }

  DEVICE void write_q8_0() {
    using Codes = Wide<8>;
    saturate(F16_MAX * 127);
    float step = 0;
#pragma unroll
    for (float& v : x) v = v != v ? 0 : v, step = fmaxf(step, fabsf(v));
    step /= 127;
    const f16 d = to_f16(step);
    const float inverse = d.bits ? 1 / step : 0;
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c += 4) {
      u32 word = 0;
#pragma unroll
      for (int i = 0; i < 4; i++) word |= u32(i32(roundf(x[c + i] * inverse)) + 128) << 8 * i;
      store_word(c / 4, word);
    }
    store_as(span + Codes::BYTES, 2 * lane() + row % 2, d);
    peak = to_float(d) * Codes::lift(0);
  }
};

// A block writes one row, with its factor and its L1 norm.
KERNEL(write_rows, WriteParams, THREADS) {
  await_inputs();
  if (blockIdx.x >= p.count.get()) return;
  const u32 row = p.picks[blockIdx.x];
  if (row >= u32(p.weight.rows)) return p.fault.raise();
  if (p.winners[row] != blockIdx.x) return;

  float peak = 0, norm = 0;
#pragma unroll 1
  for (int first = threadIdx.x * LANE_COLUMNS; first < p.columns; first += THREADS * LANE_COLUMNS) {
    Group g = {p.weight.spans + (u64(row / TILE_ROWS) * p.k_tiles + first / K_TILE_COLUMNS) * p.weight.span_bytes, row % TILE_ROWS, threadIdx.x % 4};
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c += 4) {
      const float4 v = load_four(p.rows + i64(blockIdx.x) * p.columns, first + c, p.columns);
      g.x[c] = v.x, g.x[c + 1] = v.y, g.x[c + 2] = v.z, g.x[c + 3] = v.w;
    }
    if (p.weight.type == Type::F16) g.write_f16();
    else if (p.weight.type == Type::BF16) g.write_bf16();
    else g.write_q8_0();
    peak = fmaxf(peak, g.peak);
#pragma unroll
    for (const float v : g.x) norm += fabsf(v);
  }
  peak = block_max(peak), norm = block_sum(norm);
  if (threadIdx.x > 0) return;
  p.weight.factors[row] = peak == 0 ? 1 : power_for(peak);
  p.weight.factors[ceil_div(p.weight.rows, TILE_ROWS) * TILE_ROWS + row] = norm;
}
