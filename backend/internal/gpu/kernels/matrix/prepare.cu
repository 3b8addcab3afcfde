// Makes the lines of lines.cuh from rows of F32.
#include "matrix/lines.cuh"
#include "matrix/product.cuh"

constexpr int MAX_THREADS = 1024;

// What a thread keeps of a row between its two passes, in fours. It reads the rest again.
constexpr int KEPT = 4;

struct PrepareParams {
  Input in;
  u8* lines;
  float* scales;  // [tokens]: what a product of the lines must be multiplied by
  i32 slabs, widest;
};

// A block does one token. The norm's division and the power of two that brings the
// row within F16 both go into its scale.
KERNEL(prepare, PrepareParams, MAX_THREADS) {
  __shared__ float wave_peaks[WAVE], wave_squares[WAVE];
  release_next();
  const int lane = lane_index(), waves = blockDim.x / WAVE, stride = 4 * blockDim.x, padded = p.slabs * SLAB_COLUMNS;
  const Widths widths(p.in.tokens.get(), p.widest);
  if (p.in.norm)
    for (int at = threadIdx.x * 8; at < p.in.columns; at += blockDim.x * 8) prefetch_l2(p.in.norm + at);
  await_inputs();
  if (blockIdx.x >= widths.tokens) return;

  const float* x = p.in.data + i64(blockIdx.x) * p.in.columns;
  float peak = 0, squares = 0;
  const auto read = [&](int at) { return load_four(x, at, p.in.columns); };
  const auto weigh = [&](float4 v, int at) { return p.in.norm ? v * load_four(p.in.norm, at, p.in.columns) : v; };
  const auto measure = [&](float4 v, int at) {
    squares += sum_of_squares(v);
    v = weigh(v, at);
    peak = fmaxf(peak, magnitude(v));
    return v;
  };
  float4 kept[KEPT];
  const int first = 4 * threadIdx.x, rest = first + KEPT * stride;
#pragma unroll
  for (int i = 0; i < KEPT; i++) kept[i] = read(first + i * stride);
#pragma unroll
  for (int i = 0; i < KEPT; i++) kept[i] = measure(kept[i], first + i * stride);
  for (int at = rest; at < padded; at += stride) measure(read(at), at);

  peak = wave_max_magnitude(peak), squares = wave_sum(squares);
  if (lane == 0) wave_peaks[wave_index()] = peak, wave_squares[wave_index()] = squares;
  __syncthreads();
  const float power = power_for(wave_max_magnitude(lane < waves ? wave_peaks[lane] : 0));

  // Lane 8t+s has the four columns that lane t multiplies in step s.
  const int n = widths.width, t = lane / 8, step = lane % 8;
  const int piece = step / LINE_STEPS * n * LINE_BYTES + piece_at(blockIdx.x % n, step % LINE_STEPS * 2) + 4 * t;
  const auto write = [&](float4 v, int at) {
    v = v * invert_power(power);
    u8* lines = p.lines + widths.lines_at(p.slabs, blockIdx.x / n, at / SLAB_COLUMNS);
    store_as(lines + piece, 0, pack_f16(v.x, v.y));
    store_as(lines + (piece ^ 16), 0, pack_f16(v.z, v.w));
  };
#pragma unroll
  for (int i = 0; i < KEPT; i++)
    if (first + i * stride < padded) write(kept[i], first + i * stride);
  for (int at = rest; at < padded; at += stride) write(weigh(read(at), at), at);

  if (wave_index() == 0) {
    squares = wave_sum(lane < waves ? wave_squares[lane] : 0);
    if (lane == 0) p.scales[blockIdx.x] = power * p.in.norm_factor(squares);
  }
}
