// What the decode kernels share: the rows of a piece, and merging them over parts of their keys.
#pragma once
#include "ops/flash.cuh"

// A piece's rows are its squad's heads, for one token after another.
struct Rows {
  const Piece& piece;
  const Squad squad;
  const int count = piece.count * squad.heads;

  DEVICE int token(int row) const { return piece.token + u32(row) / squad.heads; }
  DEVICE int head(int row) const { return squad.first_head + u32(row) % squad.heads; }

  // The part of the piece that a row sees, which may be empty.
  DEVICE Span seen(const FlashParams& p, int row) const {
    const int own = token(min(row, count - 1)), after = piece.position + (own - piece.token) + 1, begin = max(piece.begin, after - p.window);
    return {piece.sequence, begin, max(min(piece.end, after + seen_ahead(p.ahead, own)), begin), squad.kv_head};
  }
};

// A row's result over some keys.
template <int Size>
struct __align__(16) Record {
  struct __align__(Size == 96 ? 4 : Size == 64 ? 8 : 16) Columns { float x[Size / WAVE]; };
  struct __align__(8) Weights { float greatest, total; };

  Columns sums[WAVE];
  Weights weights;
  float unit;  // of the scores, for a merger in another launch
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

// The pieces whose records are in flight at once.
template <int Size>
constexpr int MERGE_BATCH = Size > 256 ? 8 : 16;

// The place of a row's first partial result, and of its count of arrivals.
DEVICE int first_partial(const FlashParams& p, const Piece& piece, int row) {
  return (blockIdx.x * p.piece_rows + row) * p.piece_budget + piece.first_partial;
}

// Writes a head's result over all its keys, on one wave.
template <int Size>
DEVICE void write_head(const FlashParams& p, int token, int head, float unit, Mixture<Size> m) {
  m.scale(p.share(head, m.weights.total, m.weights.greatest, unit));
  if (lane_index() * (Size / WAVE) < p.cache.size) reinterpret_cast<decltype(m.sums)*>(p.out + p.row(token, head))[lane_index()] = m.sums;
}

// Takes one row's result for a piece, on one wave. The last of the row's pieces
// to get here merges them all and writes the output.
//
// The records of wide heads are too much for one multiprocessor to read. They are
// merged in groups of a batch, and then the groups' results likewise, each in the
// place of its first member. Round r of a group counts arrivals r places after that.
template <int Size>
DEVICE void finish_piece(const FlashParams& p, const Piece& piece, int row, int token, int head, float unit, Mixture<Size> m) {
  constexpr int BATCH = MERGE_BATCH<Size>;
  constexpr bool GROUPED = Size > 256;
  const int first = first_partial(p, piece, row);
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
  write_head(p, token, head, unit, m);
}
