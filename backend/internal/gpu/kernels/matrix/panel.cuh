// How the CPU arranges the bits of each type in its panels. Package packed describes them in words.
#pragma once
#include "matrix/scales.cuh"

// The panels of a stack of matrices, from one of them on.
struct Panels {
  i32 rows, bytes;  // of each
  i32 matrix_rows, first;
};

// One row of a panel. Offsets count the bytes of that row alone.
struct PanelRow {
  const u8* bytes;
  int rows, row;

  static DEVICE PanelRow find(const u8* data, Panels p, u32 row) {
    const u32 within = row % p.matrix_rows, panel = row / p.matrix_rows * ceil_div(p.matrix_rows, p.rows) + within / p.rows;
    return {data + i64(panel - p.first) * p.bytes, p.rows, int(within % p.rows)};
  }

  DEVICE PanelRow from(int offset) const { return {bytes + i64(offset) * rows, rows, row}; }
  template <class T> DEVICE T get(int index) const { return load_as<T>(bytes, index * rows + row); }

  // Quad q of those that a Split has put into planes, with a field in each byte.
  template <int Bits, int Quads>
  DEVICE u32 quad(int q) const {
    constexpr u32 ONES = 0x01010101;
    if constexpr (8 % Bits == 0) return get<u32>(q * Bits / 8) >> q * Bits % 8 & ONES * ((1 << Bits) - 1);
    else {
      constexpr int PLANES = Bits * Quads / 8, SPARE = 8 - Bits;
      if (q < PLANES) return get<u32>(q) & ONES * ((1 << Bits) - 1);
      u32 fields = 0;
#pragma unroll
      for (int bit = 0; bit < Bits; bit++) {
        const int at = (q - PLANES) * Bits + bit;
        fields |= (get<u32>(at / SPARE) >> (Bits + at % SPARE) & ONES) << bit;
      }
      return fields;
    }
  }

  template <int Bits, int Count>
  DEVICE u32 field(int i) const { return u8(quad<Bits, Count / 4>(i / 4) >> i % 4 * 8); }
};

// Reads 32 columns of a type without a codebook. The arguments are those of packed.Class.
template <int Size, int Bits, bool HasMin = false, int Groups = 1, int ScaleBits = 0, int DBytes = 2, class Put>
DEVICE Fields read_chunk(PanelRow row, u32 first, Put put) {
  constexpr int COUNT = Groups * (1 + HasMin), SCALES_AT = DBytes * (1 + HasMin), CHUNKS_AT = SCALES_AT + COUNT * ScaleBits / 8;
  constexpr int PER_CHUNK = Groups * LANE_COLUMNS / Size;
  const int chunk = first % Size / LANE_COLUMNS;
  const PanelRow block = row.from(first / Size * (CHUNKS_AT + Size * Bits / 8)), scales = block.from(SCALES_AT), codes = block.from(CHUNKS_AT + chunk * 4 * Bits);

  // The stores of put could alias the panel, so all loads come first.
  u32 quads[LANE_COLUMNS / 4];
#pragma unroll
  for (int q = 0; q < LANE_COLUMNS / 4; q++) quads[q] = codes.quad<Bits, LANE_COLUMNS / 4>(q);

  Fields f = {};
  if constexpr (DBytes == 1) f.scales[0] = block.get<u8>(0);
  if constexpr (DBytes == 2) f.d = block.get<u16>(0);
  if constexpr (HasMin) f.dmin = block.get<u16>(1);
  // Without these braces, nvcc 12.8 drops the last loop wherever this one is discarded.
  if constexpr (ScaleBits > 0) {
#pragma unroll
    for (int i = 0; i < PER_CHUNK; i++) {
      const int group = chunk * PER_CHUNK + i;
      // Floats8 says how an E4M3 lies in a half.
      if constexpr (ScaleBits == 16) f.scales[i] = u16(pack_f16(to_float(f16{scales.get<u16>(group)}) * 0x1p-8f, 0)) >> 7;
      else f.scales[i] = scales.field<ScaleBits, COUNT>(group);
      if constexpr (HasMin) f.min = scales.field<ScaleBits, COUNT>(Groups + group);
      if constexpr (ScaleBits == 4) f.scales[i] |= f.min << 4;
    }
  }
#pragma unroll
  for (int c = 0; c < LANE_COLUMNS; c++) put(c, u8(quads[c / 4] >> c % 4 * 8));
  return f;
}

// The same for a packed.Codebook with vectors of a width. Where a vector has one flag, that is part of its entry.
template <class Put>
DEVICE Fields read_vectors(PanelRow row, u32 first, int groups, int entry_bits, int width, bool one_flag, Put put) {
  constexpr int SIZE = 256, CHUNKS = SIZE / LANE_COLUMNS;
  const int chunk = first % SIZE / LANE_COLUMNS, flags_at = groups / 8, entries_at = flags_at + (one_flag ? 0 : CHUNKS);
  const PanelRow block = row.from(first / SIZE * (2 + 4 * entries_at + SIZE / width * entry_bits / 8)), planes = block.from(2);
  const u32 flags = planes.get<u32>(flags_at + chunk);
#pragma unroll 1
  for (int c = 0, at = chunk * LANE_COLUMNS / width * entry_bits; c < LANE_COLUMNS; at += entry_bits) {
    const u64 both = planes.get<u32>(entries_at + at / 32) | u64(planes.get<u32>(entries_at + (at + entry_bits - 1) / 32)) << 32;
    const u32 entry = both >> at % 32 & (1 << entry_bits) - 1;
#pragma unroll 4
    for (const int end = c + width; c < end; c++) put(c, one_flag ? entry : entry << 1 | flags >> (c % 4 * 8 + (c & 4) + c / 8) & 1);
  }
  const int group = chunk * groups / CHUNKS;
  return {block.get<u16>(0), 0, {planes.field<4, 16>(group), planes.field<4, 16>(group + groups / 16)}};
}

// Gives put the codes of count columns from first on, as read_group does, and returns their fields.
// Only a row of floats can end before 32 of them.
template <class Put>
DEVICE Fields read_panel(Type type, PanelRow row, u32 first, int count, Put put) {
  int groups = 8, entry_bits = 8, width = 8;
  switch (type) {
    case Type::F16:
    case Type::BF16:
#pragma unroll 8
      for (int c = 0; c < count; c++) put(c, row.from(2 * first).get<u16>(c));
      return {};

    case Type::Q1_0: return read_chunk<128, 1>(row, first, put);
    case Type::Q2_0:
    case Type::TQ1_0:
    case Type::TQ2_0: return read_chunk<64, 2>(row, first, put);
    case Type::IQ4_NL:
    case Type::Q4_0: return read_chunk<32, 4>(row, first, put);
    case Type::Q4_1: return read_chunk<32, 4, true>(row, first, put);
    case Type::Q5_0: return read_chunk<32, 5>(row, first, put);
    case Type::Q5_1: return read_chunk<32, 5, true>(row, first, put);
    case Type::Q8_0: return read_chunk<32, 8>(row, first, put);

    case Type::Q2_K: return read_chunk<256, 2, true, 16, 4>(row, first, put);
    case Type::Q3_K: return read_chunk<256, 3, false, 16, 8>(row, first, put);
    case Type::Q4_K: return read_chunk<256, 4, true, 8, 6>(row, first, put);
    case Type::Q5_K: return read_chunk<256, 5, true, 8, 6>(row, first, put);
    case Type::Q6_K: return read_chunk<256, 6, false, 16, 8>(row, first, put);
    case Type::IQ4_XS: return read_chunk<256, 4, false, 8, 8>(row, first, put);
    case Type::MXFP4: return read_chunk<32, 4, false, 1, 0, 1>(row, first, put);
    case Type::NVFP4: return read_chunk<64, 4, false, 4, 16, 0>(row, first, put);

    case Type::IQ1_S: entry_bits = 12; break;
    case Type::IQ1_M: entry_bits = 12, groups = 16; break;
    case Type::IQ2_XXS: break;
    case Type::IQ2_XS: entry_bits = 9, groups = 16; break;
    case Type::IQ2_S: entry_bits = 10, groups = 16; break;
    case Type::IQ3_XXS: width = 4; break;
    case Type::IQ3_S: entry_bits = 9, width = 4; break;
  }
  return read_vectors(row, first, groups, entry_bits, width, type == Type::IQ1_S || type == Type::IQ1_M, put);
}
