// Makes weights for product.cuh from F32, and bounds the results that they give.
#include "dense/epilogue.cuh"

// Tap u of a phase is tap (phase + u × step) / dilation of the filter, if that is whole.
struct FilterAxis {
  Divisor taps, phases, dilation;
  u32 step, size;

  // It is at least size if there is none.
  DEVICE u32 source(u32 phase, u32 tap) const {
    u32 at = phase + tap * step;
    return dilation.peel(at) == 0 ? at : size;
  }
};

// A matrix may merge several small groups of a convolution, which then lie along its diagonal.
struct FloatsParams {
  const float* x;
  u8* tiles;
  float* factors;  // and then the L1 norms
  Count matrices;  // the phases of one group are neighbours
  FilterAxis down, across;
  Divisor pieces;          // in a tap, before any split
  Divisor rows, channels;  // of one group
  u32 merged, tile_count, tile_steps;
  u32 group_stride, row_stride, channel_stride;
  u32 all_rows;  // of all matrices, with their padding
  i32 split;     // see Scaled
};

// A block packs one tile, in two passes. A thread keeps to one row, and takes eight channels at a time.
KERNEL(pack_floats, FloatsParams, BLOCK_THREADS) {
  constexpr int APART = BLOCK_THREADS / TILE_ROWS;
  __shared__ float2 posted[APART][TILE_ROWS];
  begin_kernel();
  u32 matrix = blockIdx.x / p.tile_count;
  if (matrix >= p.matrices.get()) return;
  const u32 own = threadIdx.x % TILE_ROWS, phase_across = p.across.phases.peel(matrix), phase_down = p.down.phases.peel(matrix);
  u32 group = blockIdx.x % p.tile_count * TILE_ROWS + own;
  const u32 row = p.rows.peel(group);
  const float* x = p.x + (matrix * p.merged + group) * p.group_stride + row * p.row_stride;
  const auto read = [&](u32 piece, float (&v)[8]) {
    const u32 first = 8 * p.pieces.peel(piece) - group * p.channels.value;
    const u32 across = p.across.source(phase_across, p.across.taps.peel(piece)), down = p.down.source(phase_down, piece);
    const bool found = group < p.merged && across < p.across.size && down < p.down.size;
#pragma unroll
    for (u32 i = 0; i < 8; i++) v[i] = found && first + i < p.channels.value ? x[(first + i) * p.channel_stride + down * p.across.size + across] : 0;
  };
  const u32 terms = p.split ? 3 : 1, padded = p.tile_steps * LINE_PIECES, pieces = ceil_div(padded, terms);

  float peak = 0, norm = 0, v[8];
#pragma unroll 2
  for (u32 piece = threadIdx.x / TILE_ROWS; piece < pieces; piece += APART) {
    read(piece, v);
#pragma unroll
    for (const float w : v) peak = fmaxf(peak, fabsf(w)), norm += fabsf(w);
  }
  posted[threadIdx.x / TILE_ROWS][own] = make_float2(peak, norm);
  __syncthreads();
  norm = 0;
  for (const auto& part : posted) peak = fmaxf(peak, part[own].x), norm += part[own].y;
  const float power = power_for(peak);
  if (threadIdx.x < TILE_ROWS) p.factors[blockIdx.x * TILE_ROWS + own] = power, p.factors[p.all_rows + blockIdx.x * TILE_ROWS + own] = norm;

  u8* tile = p.tiles + u64(blockIdx.x) * p.tile_steps * TILE_STEP_BYTES;
#pragma unroll 2
  for (u32 piece = threadIdx.x / TILE_ROWS; piece < pieces; piece += APART) {
    read(piece, v);
#pragma unroll
    for (float& w : v) w *= invert_power(power);
    const auto store = [&](u32 term, auto pack) {
      if (piece * terms + term < padded) store_as(tile + f16_piece_at(own, piece * terms + term), 0, make_uint4(pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])));
    };
    const auto high = [](float a, float b) { return pack_f16(a, b); };
    store(0, high);
    if (p.split) store(1, high), store(2, [](float a, float b) { return low_halves(a, b); });
  }
}

// What bounds one ProductResult. Without norms it is a pool, whose results are no greater than its input.
struct BoundSource {
  const float* norms;  // [groups][phases][padded]
  PerChannel affine;
  u32 groups, phases, width, padded;
};

struct BoundsParams {
  static constexpr int MOST_SOURCES = 80;

  BoundSource sources[MOST_SOURCES];
  float2* bounds;
  Range* ranges;
  u32 count, range_count;
};

// Opens a run. The first blocks each find a bound, and all of them clear the ranges.
KERNEL(bounds, BoundsParams, MAX_THREADS) {
  await_inputs();
  for (u32 i : grid_range(p.range_count)) p.ranges[i] = {};
  if (blockIdx.x >= p.count) return;
  const BoundSource& s = p.sources[blockIdx.x];
  float gain = s.norms ? 0 : 1, offset = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < s.groups * s.phases * s.padded; i += blockDim.x) {
    const u32 column = min(i % s.padded, s.width - 1), channel = i / s.padded / s.phases * s.width + column;
    const Column c(s.affine, channel);
    gain = fmaxf(gain, s.norms[i - i % s.padded + column] * fabsf(c.scale)), offset = fmaxf(offset, fabsf(c.addend()));
  }
  gain = block_max(gain), offset = block_max(offset);
  if (threadIdx.x == 0) p.bounds[blockIdx.x] = make_float2(gain, offset);
}
