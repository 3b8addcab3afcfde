// A stage for many tokens. Each expert has a list of its visits, which is cut into bands, and a
// block multiplies a band by a patch of the expert's rows. The lists are in no fixed order,
// but a visit's sums do not depend on its place in one.
#pragma once
#include "experts/stage.cuh"
#include "ops/block.cuh"

// matrix.lists in Go.
struct Lists {
  u32* lengths;  // [experts], and zero between one op and the next
  i32* visits;   // [experts][capacity]
  i32 experts, capacity;
};

struct BandParams {
  Stage stage;
  Lists lists;
  const u8* in;         // rows from narrow_row, or for F32 weights rows of F32
  const float* scales;  // from narrow_row
  i32 row_visits;       // consecutive visits that share a row of in
  i32 row_slabs;        // in a row from narrow_row
  i32 patches;          // in a band
  i32 shared_bytes;     // of a block
};

// The block's band. The grid has enough blocks for any choices, and the last get none.
struct Band {
  int expert, size = 0, patch;
  const i32* visits;

  DEVICE Band(const BandParams& p, int widest) : patch(blockIdx.x % p.patches) {
    const int own = ceil_div(p.lists.experts, WAVE), first = lane_index() * own, end = min(first + own, p.lists.experts);
    const auto bands_of = [&](int e) { return ceil_div<int>(p.lists.lengths[e], widest); };
    int bands = 0;
#pragma unroll 4
    for (int e = first; e < end; e++) bands += bands_of(e);
    int index = blockIdx.x / p.patches - wave_scan(bands).before;
    const bool mine = 0 <= index && index < bands;
    const u64 owner = wave_ballot(mine);
    if (!owner) return;
    expert = first;
    if (mine)
      for (; index >= bands_of(expert); expert++) index -= bands_of(expert);
    expert = shuffle(expert, __ffsll(owner) - 1), index = shuffle(index, __ffsll(owner) - 1);

    // The bands of an expert have one size, in whole groups of eight, but for the last.
    const int length = p.lists.lengths[expert], usual = ceil_div(length, 8 * bands_of(expert)) * 8;
    size = min(usual, length - index * usual);
    visits = p.lists.visits + i64(expert) * p.lists.capacity + index * usual;
  }
};

// The tiles of a block with packed weights, in slots: those of one side, and then any of the other.
struct Slots {
  const BandParams& p;
  const Band& band;
  const int count, side_tiles = count >> p.stage.both();

  // What the block keeps of each visit.
  struct Visit {
    const u8* row;  // of the input
    i32 number;
    float scale;
  };

  // A barrier must follow.
  DEVICE void list(Visit* visits) const {
    for (int i = threadIdx.x; i < band.size; i += blockDim.x) {
      const int number = band.visits[i], row = number / p.row_visits;
      visits[i] = {p.in + i64(row) * p.row_slabs * sizeof(f16[SLAB_COLUMNS]), number, p.scales[row]};
    }
  }

  DEVICE const Weight& weight(int slot) const { return p.stage.weights[slot >= side_tiles]; }
  DEVICE int tile(int slot) const { return band.expert * p.stage.rows / TILE_ROWS + band.patch * side_tiles + slot % side_tiles; }

  // A tile past the weight's end computes the last one again.
  DEVICE u32 read_tile(int slot) const { return min(tile(slot), (weight(slot).rows - 1) / TILE_ROWS); }
  DEVICE const u8* spans(int slot) const { return weight(slot).spans + u64(read_tile(slot)) * (p.stage.slabs / weight(slot).span_slabs) * weight(slot).span_bytes; }
  DEVICE const float* factors(int slot) const { return weight(slot).factors + read_tile(slot) * TILE_ROWS; }
  DEVICE float2 lane_factors(int slot) const { return reinterpret_cast<const float2*>(factors(slot))[lane_index() / 4]; }

  // Floats from one visit's sums to the next. The padding spreads them over the banks.
  DEVICE int pitch() const { return count * TILE_ROWS + 4; }

  // Writes the results of sums, which are [visits][pitch] in shared memory. A thread keeps to four rows.
  DEVICE void finish(const float* sums, const Visit* visits) const {
    const Stage& stage = p.stage;
    const int across = side_tiles * TILE_ROWS / 4, column = threadIdx.x % across * 4, slot = column / TILE_ROWS;
    const int row = tile(slot) * TILE_ROWS + column % TILE_ROWS - band.expert * stage.rows;
    const auto inside = [&](int i) { return u32(row + i) < u32(stage.rows); };
    const auto four = [](const float* x) { return *reinterpret_cast<const float4*>(x); };
    const auto each = [&](auto read) { return make_float4(inside(0) ? read(0) : 0, inside(1) ? read(1) : 0, inside(2) ? read(2) : 0, inside(3) ? read(3) : 0); };
    const int second = stage.both() ? side_tiles : 0;
    const float4 factor[2] = {four(factors(slot) + column % TILE_ROWS), four(factors(slot + second) + column % TILE_ROWS)};
    const float4 bias[2] = {each([&](int i) { return stage.bias(0, band.expert, row + i); }), each([&](int i) { return stage.bias(1, band.expert, row + i); })};

#pragma unroll 2
    for (int i = threadIdx.x / across; i < band.size; i += blockDim.x / across) {
      const auto product = [&](int side) { return four(sums + i * pitch() + side * second * TILE_ROWS + column) * factor[side] * visits[i].scale + bias[side]; };
      float* out = stage.out + i64(visits[i].number) * stage.rows + row;
      float4 y = product(0);
      if (stage.sides != Sides::PLAIN) {
        const float4 g = stage.both() ? y : each([&](int j) { return out[j]; }), u = stage.both() ? product(1) : y;
        y = make_float4(stage.gating.join(g.x, u.x), stage.gating.join(g.y, u.y), stage.gating.join(g.z, u.z), stage.gating.join(g.w, u.w));
      }
      if (stage.rows % 4 == 0) {
        if (inside(0)) *reinterpret_cast<float4*>(out) = y;
      } else
#pragma unroll 1
        for (int j = 0; j < 4; j++, y = make_float4(y.y, y.z, y.w, 0))
          if (inside(j)) out[j] = y.x;
    }
  }
};
