// Turns the rows of a file, or of the CPU's panels, into the packed layout, and packed rows into F32.
#include "matrix/file.cuh"
#include "matrix/panel.cuh"
#include "matrix/product.cuh"
#include "matrix/unpack.cuh"

constexpr int THREADS = 256;

struct PackParams {
  const u8* file;  // whole rows, from the first of first_tile on, or the panels that have them
  Weight weight;
  i32 first_tile, columns, k_tiles;  // K tiles in a tile
  i32 block_columns, block_bytes;    // in the file
  Panels panels;                     // or zeros, for a file
};

// What a file says of a lane's share of a K tile. The codes wait in shared memory, where a loop can
// index them: unrolled for every type, the reading would take most of the kernels' compile time.
struct Staging {
  u16 (*codes)[THREADS];
  Fields fields[2];

  DEVICE u16& code(int row, int column) const { return codes[row * LANE_COLUMNS + column][threadIdx.x]; }

  DEVICE void read(const PackParams& p, int k_tile) {
    const int first = k_tile * K_TILE_COLUMNS + lane_index() % 4 * LANE_COLUMNS;
#pragma unroll 1
    for (int r = 0; r < 2; r++) {
      const int row = blockIdx.x * TILE_ROWS + lane_index() / 4 * 2 + r;
      const int count = p.first_tile * TILE_ROWS + row < p.weight.rows ? min(p.columns - first, LANE_COLUMNS) : 0;
      fields[0] = fields[1], fields[1] = {};
      if (count > 0 && p.panels.rows > 0) {
        const PanelRow from = PanelRow::find(p.file, p.panels, p.first_tile * TILE_ROWS + row);
        fields[1] = read_panel(p.weight.type, from, first, count, [&](int c, u32 found) { code(r, c) = found; });
      } else if (count > 0) {
        const i64 block = i64(row) * (u32(p.columns) / p.block_columns) + u32(first) / p.block_columns;
        const int group = u32(first) % p.block_columns / LANE_COLUMNS;
        read_group(p.weight.type, {p.file + block * p.block_bytes}, group, [&](Fields found, auto code_of) {
          fields[1] = found;
#pragma unroll 2
          for (int c = 0; c < count; c++) code(r, c) = code_of(group * LANE_COLUMNS | c & LANE_COLUMNS - 1);
        });
      }
#pragma unroll 1
      for (int c = max(count, 0); c < LANE_COLUMNS; c++) code(r, c) = 0;
    }
  }
};

// Packs one K tile. It raises each of the lane's two peaks to what the row's
// factor must bring within F16.
template <class F>
DEVICE void pack_k_tile(const PackParams& p, const Staging& staging, int k_tile, float (&peaks)[2]) {
  // With less, the reciprocal of the factor would overflow when it is lifted.
  constexpr float LEAST_PEAK = 0x1p-96f;

  const int lane = lane_index();
  typename F::LaneCodes codes = {};
#pragma unroll
  for (int i = 0; i < 2 * LANE_COLUMNS; i++) {
    const u16 code = staging.code(i % 2, i / 2);
    codes.set(i % 2, i / 2, code);
    if constexpr (F::BF16) peaks[i % 2] = fmaxf(peaks[i % 2], fabsf(to_float(bf16{code})));
  }

  u8* span = p.weight.spans + F::span_at(u32(p.first_tile + blockIdx.x) * p.k_tiles + k_tile);
  codes.store(span + F::codes_in_span(k_tile), lane);
  if constexpr (F::QUANTIZED) {
    // A wave packs a whole span, so it can read back what the first K tile shares.
    u8 *own = span + F::own_in_span(k_tile), *shared = span + F::SHARED_IN_SPAN;
    F::Scales::write(own, k_tile % F::SPAN_K_TILES == 0 && lane % 4 == 0 ? shared : nullptr, lane, staging.fields);
    sync_wave();
#pragma unroll
    for (int i = 0; i < 2 * F::Scales::GROUPS; i++) {
      const ScaleOffset line = F::Scales::read(own, shared, lane, i % 2, i / 2, {F::LaneCodes::lift(0), 1});
      const float peak = fmaxf(fabsf(line.scale), fabsf(line.offset));
      if (peak > 0) peaks[i % 2] = fmaxf(peaks[i % 2], fmaxf(peak, LEAST_PEAK));
    }
  }
}

// A block packs one tile.
KERNEL(pack, PackParams, THREADS) {
  __shared__ u32 row_peaks[TILE_ROWS];
  __shared__ u16 codes[2 * LANE_COLUMNS][THREADS];
  await_inputs();
  if (threadIdx.x < TILE_ROWS) row_peaks[threadIdx.x] = 0;
  __syncthreads();

  float peaks[2] = {};
  Staging staging = {codes};
  for (int first = wave_index() * p.weight.span_k_tiles; first < p.k_tiles; first += THREADS / WAVE * p.weight.span_k_tiles)
#pragma unroll 1
    for (int k_tile = first; k_tile < first + p.weight.span_k_tiles; k_tile++) {
      staging.read(p, k_tile);
      with_format(p.weight.type, [&]<class F>(F) { pack_k_tile<F>(p, staging, k_tile, peaks); });
    }
  for (int r = 0; r < 2; r++) atomicMax(&row_peaks[lane_index() / 4 * 2 + r], __float_as_uint(peaks[r]));
  __syncthreads();

  if (threadIdx.x < TILE_ROWS) {
    const float peak = __uint_as_float(row_peaks[threadIdx.x]);
    p.weight.factors[i64(p.first_tile + blockIdx.x) * TILE_ROWS + threadIdx.x] = peak == 0 ? 1 : power_for(peak);
  }
}

struct TransposeParams {
  const u8* data;
  float* out;
  Panels panels;
  i32 first_row, columns;
};

// A block copies one row of an F32 weight from its panel.
KERNEL(transpose, TransposeParams, THREADS) {
  await_inputs();
  const int row = p.first_row + blockIdx.x;
  const PanelRow from = PanelRow::find(p.data, p.panels, row);
  for (int c = threadIdx.x; c < p.columns; c += THREADS) p.out[i64(row) * p.columns + c] = from.get<float>(c);
}

struct UnpackParams {
  Weight weight;
  u8* halves;  // for widen: the spans of an F16 weight with the same factors
  i32 first_tile, k_tiles;
};

// Gives a wave one K tile of the block's tile.
DEVICE SwizzledHalves unpack_k_tile(const UnpackParams& p, int k_tile, float2 factors) {
  SwizzledHalves halves;
  const u32 index = u32(p.first_tile + blockIdx.x) * p.k_tiles + k_tile;
  with_format(p.weight.type, [&]<class F>(F) {
    const u8* span = p.weight.spans + F::span_at(index);
    KTile<F> codes;
    codes.load(span + F::codes_in_span(index), span + F::own_in_span(index), span + F::SHARED_IN_SPAN, invert_powers(factors));
    codes.unpack(reinterpret_cast<u32 (&)[STEPS][4]>(halves.words));
  });
  return halves;
}

DEVICE float2 lane_factors(const UnpackParams& p) {
  return reinterpret_cast<const float2*>(p.weight.factors)[i64(p.first_tile + blockIdx.x) * (TILE_ROWS / 2) + lane_index() / 4];
}

// A block finds the L1 norms of a packed tile's rows.
KERNEL(measure, UnpackParams, THREADS) {
  __shared__ float2 posted[THREADS / WAVE][TILE_ROWS / 2];
  await_inputs();
  const float2 factors = lane_factors(p);
  float sums[2] = {};
  for (int k_tile = wave_index(); k_tile < p.k_tiles; k_tile += THREADS / WAVE) {
    const SwizzledHalves halves = unpack_k_tile(p, k_tile, factors);
#pragma unroll
    for (int i = 0; i < 4 * STEPS; i++) sums[i % 2] += fabsf(unpack_f16(halves.words[i]).x) + fabsf(unpack_f16(halves.words[i]).y);
  }
  const float2 norms = make_float2(wave_sum<4>(sums[0]) * factors.x, wave_sum<4>(sums[1]) * factors.y);
  if (lane_index() % 4 == 0) posted[wave_index()][lane_index() / 4] = norms;
  __syncthreads();
  if (threadIdx.x >= TILE_ROWS) return;
  float norm = 0;
  for (const auto& wave : posted) norm += threadIdx.x % 2 ? wave[threadIdx.x / 2].y : wave[threadIdx.x / 2].x;
  p.weight.factors[i64(ceil_div(p.weight.rows, TILE_ROWS) + p.first_tile + blockIdx.x) * TILE_ROWS + threadIdx.x] = norm;
}

// Copies a weight of another type as F16, for dense/. blockIdx.x is the tile, and a wave takes one K tile.
KERNEL(widen, UnpackParams, THREADS) {
  release_next();
  const int k_tile = blockIdx.y * (THREADS / WAVE) + wave_index();
  const SwizzledHalves halves = unpack_k_tile(p, min(k_tile, p.k_tiles - 1), lane_factors(p));
  await_inputs();
  if (k_tile < p.k_tiles) halves.store(p.halves + (u64(blockIdx.x) * p.k_tiles + k_tile) * halves.BYTES, lane_index());
}

struct GatherParams {
  Weight weight;
  const i32* picks;
  float* out;
  Count count;
  Fault fault;
  i32 columns, k_tiles;
};

// What one lane owns of one row in a K tile, in terms that no longer depend on the format.
struct RowPart {
  u32 pairs[LANE_COLUMNS / 2];
  ScaleOffset lines[2];
  float lift;
  bool brain;

  template <class F>
  DEVICE void load(const u8* span, u32 k_tile, int lane, bool odd) {
    typename F::LaneCodes codes;
    codes.load(span + F::codes_in_span(k_tile), lane);
    codes.consult(codes.book());
#pragma unroll
    for (int n = 0; n < LANE_COLUMNS / 2; n++) pairs[n] = odd ? codes.pair(n / 2, n % 2 * 2 + 1) : codes.pair(n / 2, n % 2 * 2);
    lift = F::LaneCodes::lift(odd), brain = F::BF16;
#pragma unroll
    for (int i = 0; i < 2; i++)
      if constexpr (F::QUANTIZED) lines[i] = F::Scales::read(span + F::own_in_span(k_tile), span + F::SHARED_IN_SPAN, lane, odd, i % F::Scales::GROUPS, {1, 1});
      else lines[i] = {1, -0.0f};
  }

  DEVICE float operator[](int column) const {
    const u16 half = pairs[column / 2] >> column % 2 * 16;
    const ScaleOffset line = lines[2 * column / LANE_COLUMNS];
    return brain ? to_float(bf16{half}) : fmaf(line.scale, to_float(f16{half}) * lift, line.offset);
  }
};

// A block writes one picked row, exactly as the file has it, and a thread a RowPart at a time.
KERNEL(gather, GatherParams, THREADS) {
  release_next();
  await_inputs();
  if (blockIdx.x >= p.count.get()) return;
  const int row = checked_index(p.picks[blockIdx.x], p.weight.rows, p.fault);
  float* out = p.out + i64(blockIdx.x) * p.columns;

#pragma unroll 1
  for (int first = threadIdx.x * LANE_COLUMNS; first < p.columns; first += THREADS * LANE_COLUMNS) {
    const int lane = row % TILE_ROWS / 2 * 4 + threadIdx.x % 4;
    const u32 k_tile = u32(row / TILE_ROWS) * p.k_tiles + first / K_TILE_COLUMNS;
    RowPart e;
    with_format(p.weight.type, [&]<class F>(F) { e.load<F>(p.weight.spans + F::span_at(k_tile), k_tile, lane, row % 2); });
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c += 4) store_four(out, first + c, p.columns, make_float4(e[c], e[c + 1], e[c + 2], e[c + 3]));
  }
}
