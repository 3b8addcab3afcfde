// Turns a file's rows into the packed layout, and packed rows into F32.
#include "matrix/layout.cuh"

constexpr int THREADS = 256;

// One block of a file, which is aligned to two bytes only. Package block
// describes how each type arranges its bits.
template <class F>
struct FileBlock {
  static constexpr bool NESTED = F::SPAN_SLABS == 2;
  static constexpr int COLUMNS = !F::QUANTIZED ? 1 : NESTED ? 256 : 32;
  static constexpr int BYTES = F::SPAN_BYTES * COLUMNS / (TILE_ROWS * SLAB_COLUMNS * F::SPAN_SLABS);

  const u8* bytes;

  DEVICE u32 code(int i) const {
    if constexpr (!F::QUANTIZED) return load_as<u16>(bytes);
    else if constexpr (F::TYPE == Type::Q8_0) return bytes[2 + i] ^ 128;
    else if constexpr (F::TYPE == Type::Q6_K)
      return field(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4) | field(128 + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2) << 4;
    else if constexpr (NESTED)
      return field(BYTES - 128 + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4) | (F::BITS == 5 ? field(16 + i % 32, i / 32, 1) << 4 : 0);
    else return field(BYTES - 16 + i % 16, i / 16 * 4, 4) | (F::BITS == 5 ? field(BYTES - 20 + i / 8, i % 8, 1) << 4 : 0);
  }

  // The scales of the 32 columns from i on.
  DEVICE Fields fields(int i) const {
    if constexpr (F::TYPE == Type::Q6_K) return {load_as<u16>(bytes + 208), 0, {bytes[192 + i / 16], bytes[193 + i / 16]}, 0};
    Fields f = {load_as<u16>(bytes, 0), load_as<u16>(bytes, 1), {}, 0};
    if constexpr (NESTED) {
      const int group = i / 32;
      f.scales[0] = group < 4 ? field(4 + group, 0, 6) : field(8 + group, 0, 4) | field(group, 6, 2) << 4;
      f.min = group < 4 ? field(8 + group, 0, 6) : field(8 + group, 4, 4) | field(4 + group, 6, 2) << 4;
    }
    return f;
  }

 private:
  DEVICE u32 field(int byte, int shift, int bits) const { return bytes[byte] >> shift & (1 << bits) - 1; }
};

struct PackParams {
  const u8* file;  // whole rows, from the first of first_tile on
  Weight weight;
  i32 first_tile, columns, slabs;  // slabs in a tile
};

// Packs one slab. It raises each of the lane's two peaks to what the row's
// factor must bring within F16.
template <class F>
DEVICE void pack_slab(const PackParams& p, int slab, float (&peaks)[2]) {
  using Block = FileBlock<F>;
  const int lane = lane_index(), tile = p.first_tile + blockIdx.x, first = slab * SLAB_COLUMNS + lane % 4 * LANE_COLUMNS;
  typename F::LaneCodes codes = {};
  Fields fields[2] = {};
#pragma unroll
  for (int r = 0; r < 2; r++) {
    const int row = lane / 4 * 2 + r;
    if (tile * TILE_ROWS + row >= p.weight.rows || first >= p.columns) continue;
    const i64 element = (i64(blockIdx.x) * TILE_ROWS + row) * p.columns + first;
    const u8* block = p.file + element / Block::COLUMNS * Block::BYTES;
    if constexpr (F::QUANTIZED) fields[r] = Block{block}.fields(first % Block::COLUMNS);
#pragma unroll
    for (int c = 0; c < LANE_COLUMNS; c++) {
      if (!F::QUANTIZED && first + c >= p.columns) continue;
      const u32 code = Block{block + c / Block::COLUMNS * Block::BYTES}.code(first % Block::COLUMNS / 32 * 32 + c);
      codes.set(r, c, code);
      if constexpr (F::TYPE == Type::BF16) peaks[r] = fmaxf(peaks[r], fabsf(to_float(bf16{u16(code)})));
    }
  }

  u8* span = p.weight.spans + F::span_at(u32(tile) * p.slabs + slab);
  codes.store(span + F::codes_in_span(slab), lane);
  if constexpr (F::QUANTIZED) {
    // A wave packs a whole span, so it can read back what the first slab shares.
    u8 *own = span + F::own_in_span(slab), *shared = span + F::SHARED_IN_SPAN;
    F::Scales::write(own, slab % F::SPAN_SLABS == 0 && lane % 4 == 0 ? shared : nullptr, lane, fields);
    sync_wave();
#pragma unroll
    for (int i = 0; i < 2 * F::Scales::GROUPS; i++) {
      const Line line = F::Scales::read(own, shared, lane, i % 2, i / 2, {0x1p24f, 1});
      peaks[i % 2] = fmaxf(peaks[i % 2], fmaxf(fabsf(line.scale), fabsf(line.offset)));
    }
  }
}

// A block packs one tile.
KERNEL(pack, PackParams, THREADS) {
  __shared__ u32 row_peaks[TILE_ROWS];
  await_inputs();
  if (threadIdx.x < TILE_ROWS) row_peaks[threadIdx.x] = 0;
  __syncthreads();

  float peaks[2] = {};
  with_format(p.weight.type, [&]<class F>(F) {
    for (int span = wave_index(); span * F::SPAN_SLABS < p.slabs; span += THREADS / WAVE)
#pragma unroll 1
      for (int i = 0; i < F::SPAN_SLABS; i++) pack_slab<F>(p, span * F::SPAN_SLABS + i, peaks);
  });
  for (int r = 0; r < 2; r++) atomicMax(&row_peaks[lane_index() / 4 * 2 + r], __float_as_uint(peaks[r]));
  __syncthreads();

  if (threadIdx.x < TILE_ROWS) {
    const float peak = __uint_as_float(row_peaks[threadIdx.x]);
    p.weight.factors[i64(p.first_tile + blockIdx.x) * TILE_ROWS + threadIdx.x] = peak == 0 ? 1 : power_for(peak);
  }
}

struct GatherParams {
  Weight weight;
  const i32* picks;
  float* out;
  Count count;
  Fault fault;
  i32 columns, slabs;
};

// A block writes one picked row, exactly as the file has it. A thread decodes what
// one lane owns of that row in a slab.
KERNEL(gather, GatherParams, THREADS) {
  release_next();
  await_inputs();
  if (blockIdx.x >= p.count.get()) return;
  const int row = checked_index(p.picks[blockIdx.x], p.weight.rows, p.fault);
  const bool odd = row % 2;
  float* out = p.out + i64(blockIdx.x) * p.columns;

  with_format(p.weight.type, [&]<class F>(F) {
    for (int first = threadIdx.x * LANE_COLUMNS; first < p.columns; first += THREADS * LANE_COLUMNS) {
      const int lane = row % TILE_ROWS / 2 * 4 + threadIdx.x % 4;
      const u32 slab = u32(row / TILE_ROWS) * p.slabs + first / SLAB_COLUMNS;
      const u8* span = p.weight.spans + F::span_at(slab);
      typename F::LaneCodes codes;
      codes.load(span + F::codes_in_span(slab), lane);
      Line lines[F::Scales::GROUPS];
      if constexpr (F::QUANTIZED)
#pragma unroll
        for (int group = 0; group < F::Scales::GROUPS; group++)
          lines[group] = F::Scales::read(span + F::own_in_span(slab), span + F::SHARED_IN_SPAN, lane, odd, group, {odd ? 1 / F::LaneCodes::ODD_ROW_WEIGHT : 1, 1});

      const auto value = [&](int c) {
        const u16 code = (odd ? codes.pair(c / 4, c % 4 / 2 * 2 + 1) : codes.pair(c / 4, c % 4 / 2 * 2)) >> c % 2 * 16;
        if constexpr (F::TYPE == Type::F16) return to_float(f16{code});
        else if constexpr (F::TYPE == Type::BF16) return to_float(bf16{code});
        else {
          const Line line = lines[c * F::Scales::GROUPS / LANE_COLUMNS];
          return line.scale * code + line.offset;
        }
      };
#pragma unroll
      for (int c = 0; c < LANE_COLUMNS; c += 4) {
        if constexpr (F::QUANTIZED) *reinterpret_cast<float4*>(out + first + c) = make_float4(value(c), value(c + 1), value(c + 2), value(c + 3));
        else
#pragma unroll
          for (int i = c; i < c + 4; i++)
            if (first + i < p.columns) out[first + i] = value(i);
      }
    }
  });
}
