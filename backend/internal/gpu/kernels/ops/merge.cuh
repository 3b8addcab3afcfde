// Merging a token's attention over parts of its keys.
#pragma once
#include "ops/flash.cuh"

// A head's result over some keys.
template <int Size>
struct __align__(16) Record {
  struct __align__(Size == 96 ? 4 : Size == 64 ? 8 : 16) Columns { float x[Size / WAVE]; };
  struct __align__(8) Weights { float greatest, total; };

  Columns sums[WAVE];
  Weights weights;
};

// A lane's share of the merger of records.
template <int Size>
struct Mixture {
  using Columns = typename Record<Size>::Columns;
  using Weights = typename Record<Size>::Weights;

  Columns sums = {};
  Weights weights = {NO_SCORE, 0};

  // Adds record(i) for each i below both count and Batch, on a whole wave.
  template <int Batch, class Locate>
  DEVICE void add(int count, float unit, Locate record) {
    const int mine = lane_index() % Batch;
    const Weights own = mine < count ? record(mine).weights : Weights{NO_SCORE, 0};
    Columns others[Batch];
#pragma unroll
    for (int i = 0; i < Batch; i++) others[i] = i < count ? record(i).sums[lane_index()] : Columns{};

    const float greatest = fmaxf(weights.greatest, wave_max<Batch>(own.greatest));
    const float fade = fast_exp2((weights.greatest - greatest) * unit), own_share = fast_exp2((own.greatest - greatest) * unit);
    weights = {greatest, weights.total * fade + wave_sum<Batch>(own.total * own_share)};
    scale(fade);
#pragma unroll
    for (int i = 0; i < Batch; i++) {
      const float share = shuffle(own_share, i);
#pragma unroll
      for (int c = 0; c < Size / WAVE; c++) sums.x[c] += others[i].x[c] * share;
    }
  }

  DEVICE void scale(float factor) {
#pragma unroll
    for (float& x : sums.x) x *= factor;
  }
};

// Takes one head's result for a piece, on one wave. The last of a token's pieces
// to get here merges them all and writes the output.
//
// The records of wide heads are too much for one multiprocessor to read. They are
// merged in groups of a batch, and then the groups' results likewise, each in the
// place of its first member. Round r of a group counts arrivals r places after that.
template <int Size>
DEVICE void finish_piece(const FlashParams& p, const Piece& piece, int head, float unit, Mixture<Size> m) {
  constexpr int BATCH = Size > 256 ? 8 : 16;  // pieces whose records are in flight at once
  constexpr bool GROUPED = Size > 256;
  const int first = head * p.piece_budget + piece.first_partial;
  Record<Size>* partials = reinterpret_cast<Record<Size>*>(p.partials) + first;
#pragma unroll 1
  for (int round = 0, apart = 1, own = piece.part; apart < piece.parts; round++, apart *= BATCH) {
    const int leader = GROUPED ? own - own % (apart * BATCH) : 0;
    const int members = GROUPED ? min(ceil_div(piece.parts - leader, apart), BATCH) : piece.parts;
    if (GROUPED && members == 1) continue;
    partials[own].sums[lane_index()] = m.sums;
    if (lane_index() == 0) partials[own].weights = m.weights;
    if (!wave_arrives_last(p.arrivals + first + leader + round, members)) return;
    m = {};
#pragma unroll 1
    for (int done = 0; done < members; done += BATCH)
      m.template add<BATCH>(members - done, unit, [&](int i) -> auto& { return partials[leader + (done + i) * apart]; });
    if (!GROUPED) break;
    own = leader;
  }
  m.scale(p.share(head, m.weights.total, m.weights.greatest, unit));
  if (lane_index() * (Size / WAVE) < p.cache.size) reinterpret_cast<decltype(m.sums)*>(p.out + p.row(piece.token, head))[lane_index()] = m.sums;
}
