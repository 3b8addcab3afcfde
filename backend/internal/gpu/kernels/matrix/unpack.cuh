// Unpacks a K tile into matrix operands.
#pragma once
#include "matrix/formats.cuh"
#include "tile.cuh"

// The most stages in a ring of copies: maxStages in Go.
constexpr int MAX_STAGES = 4;

// Waits until at most the given number of groups of copies are pending.
template <int Most = MAX_STAGES - 1>
DEVICE void await_copies_but(int pending) {
  if (Most == 0 || pending >= Most) await_copies<Most>();
  else if constexpr (Most > 0) await_copies_but<Most - 1>(pending);
}

// A lane's share of a K tile, in registers.
template <class F>
struct KTile {
  using Scales = typename F::Scales;

  // gain has the reciprocals of the factors of the lane's two rows. A codebook is read through
  // the first-level cache, unless the caller has a copy.
  DEVICE void load(const u8* code_bytes, const u8* own, const u8* shared, float2 gain, const u8* book = F::LaneCodes::book(), int lane = lane_index()) {
    codes.load(code_bytes, lane);
    codes.consult(book);
    gains[0] = gain.x, gains[1] = gain.y;
    if constexpr (F::QUANTIZED)
#pragma unroll
      for (int i = 0; i < 2 * Scales::GROUPS; i++) {
        const int row = i % 2, group = i / 2;
        const ScaleOffset line = Scales::read(own, shared, lane, row, group, {gains[row] * F::LaneCodes::lift(row), gains[row]});
        scales[row][group] = pack_f16(line.scale, line.scale);
        offsets[row][group] = pack_f16(line.offset, line.offset);
      }
  }

  // Gives a step's weights, each divided by its row's factor.
  DEVICE void unpack(u32 (&a)[4], int step) const {
    const int group = step * Scales::GROUPS / STEPS;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const u32 pair = codes.pair(step, i);
      if constexpr (F::QUANTIZED) a[i] = fma_f16x2(pair, scales[i % 2][group], offsets[i % 2][group]);
      else if constexpr (!F::BF16) a[i] = pair;
      else a[i] = pack_f16(__uint_as_float(pair << 16) * gains[i % 2], __uint_as_float(pair & 0xffff0000) * gains[i % 2]);
    }
  }

  DEVICE void unpack(u32 (&a)[STEPS][4]) const {
#pragma unroll
    for (int step = 0; step < STEPS; step++) unpack(a[step], step);
  }

 private:
  typename F::LaneCodes codes;
  u32 scales[2][Scales::GROUPS], offsets[2][Scales::GROUPS];
  float gains[2];
};

// A factor is zero in a row of a matrix that has not been written.
DEVICE float2 invert_powers(float2 powers) { return make_float2(powers.x ? invert_power(powers.x) : 0, powers.y ? invert_power(powers.y) : 0); }
