// A projection for many tokens. Each expert has a bucket of its assignments, which is cut into M tiles, and a
// block multiplies an M tile by an N tile of the expert's rows. The buckets are in no fixed order,
// but an assignment's sums do not depend on its place in one.
#pragma once
#include "experts/projection.cuh"
#include "ops/block.cuh"

struct Buckets {
  u32* lengths;      // [experts], and zero between one op and the next
  i32* assignments;  // [experts][capacity]
  i32 experts, capacity;
};

struct GroupedParams {
  Projection projection;
  Buckets buckets;
  const u8* in;         // rows from narrow_row, or for F32 weights rows of F32
  const float* scales;  // from narrow_row
  i32 row_assignments;  // consecutive assignments that share a row of in
  i32 row_k_tiles;      // in a row from narrow_row
  i32 n_tiles;          // in an M tile
  i32 shared_bytes;     // of a block
};

// The block's M tile. The grid has enough blocks for any choices, and the last get none.
struct MTile {
  int expert, size = 0, n_tile;
  const i32* assignments;

  DEVICE MTile(const GroupedParams& p, int widest) : n_tile(blockIdx.x % p.n_tiles) {
    const int own = ceil_div(p.buckets.experts, WAVE), first = lane_index() * own, end = min(first + own, p.buckets.experts);
    const auto m_tiles_of = [&](int e) { return ceil_div<int>(p.buckets.lengths[e], widest); };
    int m_tiles = 0;
#pragma unroll 4
    for (int e = first; e < end; e++) m_tiles += m_tiles_of(e);
    int index = blockIdx.x / p.n_tiles - wave_scan(m_tiles).before;
    const bool mine = 0 <= index && index < m_tiles;
    const u64 owner = wave_ballot(mine);
    if (!owner) return;
    expert = first;
    if (mine)
      for (; index >= m_tiles_of(expert); expert++) index -= m_tiles_of(expert);
    expert = shuffle(expert, __ffsll(owner) - 1), index = shuffle(index, __ffsll(owner) - 1);

    // The M tiles of an expert have one size, in whole groups of eight, but for the last.
    const int length = p.buckets.lengths[expert], usual = ceil_div(length, 8 * m_tiles_of(expert)) * 8;
    size = min(usual, length - index * usual);
    assignments = p.buckets.assignments + i64(expert) * p.buckets.capacity + index * usual;
  }
};

// The tiles of a block with packed weights, in slots: those of one side, and then any of the other.
struct Slots {
  const GroupedParams& p;
  const MTile& m_tile;
  const int count, side_tiles = count >> p.projection.both();

  // What the block keeps of each assignment.
  struct Assignment {
    const u8* row;  // of the input
    i32 number;
    float scale;
  };

  // A barrier must follow.
  DEVICE void describe(Assignment* assignments) const {
    for (int i = threadIdx.x; i < m_tile.size; i += blockDim.x) {
      const int number = m_tile.assignments[i], row = number / p.row_assignments;
      assignments[i] = {p.in + i64(row) * p.row_k_tiles * sizeof(f16[K_TILE_COLUMNS]), number, p.scales[row]};
    }
  }

  DEVICE const Weight& weight(int slot) const { return p.projection.weights[slot >= side_tiles]; }
  DEVICE int tile(int slot) const { return m_tile.expert * p.projection.rows / TILE_ROWS + m_tile.n_tile * side_tiles + slot % side_tiles; }

  // A tile past the weight's end computes the last one again.
  DEVICE u32 read_tile(int slot) const { return min(tile(slot), (weight(slot).rows - 1) / TILE_ROWS); }
  DEVICE const u8* spans(int slot) const { return weight(slot).spans + u64(read_tile(slot)) * (p.projection.k_tiles / weight(slot).span_k_tiles) * weight(slot).span_bytes; }
  DEVICE const float* factors(int slot) const { return weight(slot).factors + read_tile(slot) * TILE_ROWS; }
  DEVICE float2 lane_factors(int slot) const { return reinterpret_cast<const float2*>(factors(slot))[lane_index() / 4]; }

  // Floats from one assignment's sums to the next. The padding spreads them over the banks.
  DEVICE int pitch() const { return count * TILE_ROWS + 4; }

  // Writes the results of sums, which are [assignments][pitch] in shared memory. A thread keeps to four rows.
  DEVICE void finish(const float* sums, const Assignment* assignments) const {
    const Projection& projection = p.projection;
    const int across = side_tiles * TILE_ROWS / 4, column = threadIdx.x % across * 4, slot = column / TILE_ROWS;
    const int row = tile(slot) * TILE_ROWS + column % TILE_ROWS - m_tile.expert * projection.rows;
    const auto inside = [&](int i) { return u32(row + i) < u32(projection.rows); };
    const auto four = [](const float* x) { return *reinterpret_cast<const float4*>(x); };
    const auto each = [&](auto read) { return make_float4(inside(0) ? read(0) : 0, inside(1) ? read(1) : 0, inside(2) ? read(2) : 0, inside(3) ? read(3) : 0); };
    const int second = projection.both() ? side_tiles : 0;
    const float4 factor[2] = {four(factors(slot) + column % TILE_ROWS), four(factors(slot + second) + column % TILE_ROWS)};
    const float4 bias[2] = {each([&](int i) { return projection.bias(0, m_tile.expert, row + i); }), each([&](int i) { return projection.bias(1, m_tile.expert, row + i); })};

#pragma unroll 2
    for (int i = threadIdx.x / across; i < m_tile.size; i += blockDim.x / across) {
      const auto product = [&](int side) { return four(sums + i * pitch() + side * second * TILE_ROWS + column) * factor[side] * assignments[i].scale + bias[side]; };
      float* out = projection.out + i64(assignments[i].number) * projection.rows + row;
      float4 y = product(0);
      if (projection.sides != Sides::PLAIN) {
        const float4 g = projection.sides == Sides::UP ? each([&](int j) { return out[j]; }) : y, u = projection.both() ? product(1) : y;
        y = make_float4(projection.gating.join(g.x, u.x), projection.gating.join(g.y, u.y), projection.gating.join(g.z, u.z), projection.gating.join(g.w, u.w));
      }
      if (projection.rows % 4 == 0) {
        if (inside(0)) *reinterpret_cast<float4*>(out) = y;
      } else
#pragma unroll 1
        for (int j = 0; j < 4; j++, y = make_float4(y.y, y.z, y.w, 0))
          if (inside(j)) out[j] = y.x;
    }
  }
};
