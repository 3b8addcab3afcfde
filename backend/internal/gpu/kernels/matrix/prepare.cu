// Makes the lines of lines.cuh from rows of F32.
#include "matrix/lines.cuh"
#include "matrix/row.cuh"

struct PrepareParams {
  Input in;
  u8* lines;
  float* scales;  // [tokens]: what a product of the lines must be multiplied by
  i32 k_tiles;
  Tilings tilings;
  i32 headroom;  // bits by which a token stays below the top of F16
};

// A block does one token. The norm's division and the power of two that brings the
// row within F16 both go into its scale.
template <int Kept, Use U>
DEVICE void prepare_token(const PrepareParams& p, const Input& in) {
  __shared__ float wave_peaks[WAVE], wave_squares[WAVE];
  release_next();
  const int lane = lane_index(), waves = blockDim.x / WAVE;
  const u32 tokens = in.tokens.get();
  const MTiles m_tiles(tokens, p.tilings.of(tokens));
  if (in.norm)
    for (int at = threadIdx.x * 8; at < in.columns; at += blockDim.x * 8) prefetch_l2(in.norm + at);
  await_inputs();
  if (blockIdx.x >= tokens) return;

  const RowShare<Kept, U> row(in, in.columns);
  const float peak = wave_max_magnitude(row.peak), squares = wave_sum(row.squares);
  if (lane == 0) wave_peaks[wave_index()] = peak, wave_squares[wave_index()] = squares;
  __syncthreads();
  const float power = power_for(wave_max_magnitude(lane < waves ? wave_peaks[lane] : 0)) * (1 << p.headroom);

  // Lane 8t+s has the four columns that lane t multiplies in step s.
  const int n = m_tiles.width, t = lane / 8, step = lane % 8;
  const int piece = step / LINE_STEPS * n * LINE_BYTES + piece_at(blockIdx.x % n, step % LINE_STEPS * 2) + 4 * t;
  row.for_each(p.k_tiles * K_TILE_COLUMNS, [&](float4 v, int at) {
    v = v * invert_power(power);
    u8* lines = p.lines + m_tiles.lines_at(p.k_tiles, blockIdx.x / n, at / K_TILE_COLUMNS);
    store_as(lines + piece, 0, pack_f16(v.x, v.y));
    store_as(lines + (piece ^ 16), 0, pack_f16(v.z, v.w));
  });

  if (wave_index() == 0) {
    const float all_squares = wave_sum(lane < waves ? wave_squares[lane] : 0);
    if (lane == 0) p.scales[blockIdx.x] = power * in.norm_factor(all_squares);
  }
}

KERNEL(prepare, PrepareParams, 1024) {
  with_length(p.in.columns, [&](int columns) { prepare_token<4, Use::AGAIN>(p, {p.in.data, p.in.norm, p.in.tokens, columns, p.in.epsilon}); });
}

// For many long rows of whole fours, with no norm. With fewer threads that each keep more,
// several blocks fit a multiprocessor, and one reads while another writes.
KERNEL(prepare_long, PrepareParams, 640, 1) { prepare_token<16, Use::ONCE>(p, {p.in.data, nullptr, p.in.tokens, p.in.columns & ~3}); }
