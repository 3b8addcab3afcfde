// What the decode kernels share: the rows of a piece, and merging them over parts of their keys.
#pragma once
#include "ops/flash.cuh"

// The rows that a wave takes.
constexpr int WAVE_ROWS = 8;

// A piece's rows are its squad's heads, for one token after another. If they are too
// many for a wave, a team of waves takes the same keys and each member some of the
// rows. The teams take turns at the keys.
template <int Waves>
struct Rows {
  const Piece& piece;
  const Squad squad;
  const int count = piece.count * squad.heads;
  const int team_bits = team_bits_for(count), teams = 1 << team_bits;
  const int team = wave_index() & teams - 1, member = wave_index() >> team_bits;

  DEVICE int token(int row) const { return piece.count > 1 ? u32(row) / squad.heads : 0; }  // within the piece
  DEVICE int head(int row) const { return squad.first_head + row - token(row) * squad.heads; }
  DEVICE int wave(int member, int team) const { return (member << team_bits) + team; }

  // The part of the piece that a row sees, which may be empty.
  DEVICE Span seen(const FlashParams& p, int row) const {
    const int i = min(token(row), piece.count - 1), after = piece.position + i + 1, begin = max(piece.begin, after - p.window);
    return {piece.sequence, begin, max(min(piece.end, after + seen_ahead(p.ahead, piece.token + i)), begin), squad.kv_head};
  }

  static DEVICE int team_bits_for(int count) {
    int bits = 0;
#pragma unroll
    for (int teams = 2; teams <= Waves; teams *= 2) bits += count <= Waves / teams * WAVE_ROWS;
    return bits;
  }
};

// A row's result over some keys.
template <int Size>
struct __align__(16) Record {
  struct __align__(Size == 96 ? 4 : Size == 64 ? 8 : 16) Columns { float x[Size / WAVE]; };
  struct __align__(8) Weights { float greatest, total; };

  Columns sums[WAVE];
  Weights weights;
  float unit;  // of the scores; only in shared memory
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

// Finishes a piece, whose first `teams` teams have left record(wave, row) for their
// members' rows. Each wave merges some rows. Of the waves that do so for the same
// rows in all their pieces, the last to get here merges those and writes the output.
//
// The records of wide heads are too much for one multiprocessor to read. They are
// merged in groups of a batch, and then the groups' results likewise, each in the
// place of its first member. Round r of a group counts arrivals r places after that.
template <int Size, int Waves, class Locate>
DEVICE void finish_piece(const FlashParams& p, const Rows<Waves>& rows, int teams, Locate record) {
  constexpr int BATCH = Size > 256 ? 8 : 16;  // pieces whose records are in flight at once
  constexpr bool GROUPED = Size > 256;
  if (wave_index() >= rows.count) return;
  const Piece& piece = rows.piece;
  u32* arrivals = p.arrivals + (blockIdx.x * Waves + wave_index()) * p.piece_budget + piece.first_partial;
  int own = piece.part, arrived = 0, arrived_apart = 1;
#pragma unroll 1
  for (int round = 0, apart = 1;; round++, apart *= BATCH) {
    const bool last = GROUPED ? apart >= piece.parts : round > 0 || piece.parts == 1;
    const int leader = GROUPED ? own - own % (apart * BATCH) : 0;
    const int group = GROUPED ? min(ceil_div(piece.parts - leader, apart), BATCH) : piece.parts;
    if (GROUPED && !last && group == 1) continue;
#pragma unroll 1
    for (int row = wave_index(); row < rows.count; row += Waves) {
      Record<Size>* partials = reinterpret_cast<Record<Size>*>(p.partials) + ((blockIdx.x * p.piece_rows + row) * p.piece_budget + piece.first_partial + own);
      const auto of_team = [&](int team) -> auto& { return record(rows.wave(row / WAVE_ROWS, team), row % WAVE_ROWS); };
      const float unit = of_team(0).unit;
      Mixture<Size> m;
      if (arrived == 0) m.template add<Waves>(teams, unit, of_team);
#pragma unroll 1
      for (int done = 0; done < arrived; done += BATCH)
        m.template add<BATCH>(arrived - done, unit, [&](int i) -> auto& { return partials[(done + i) * (GROUPED ? arrived_apart : 1)]; });
      if (last) {
        m.scale(p.share(rows.head(row), m.weights.total, m.weights.greatest, unit));
        float* out = p.out + p.row(piece.token + rows.token(row), rows.head(row));
        if (lane_index() * (Size / WAVE) < p.cache.size) reinterpret_cast<decltype(m.sums)*>(out)[lane_index()] = m.sums;
      } else {
        partials->sums[lane_index()] = m.sums;
        if (lane_index() == 0) partials->weights = m.weights;
      }
    }
    if (last || !wave_arrives_last(arrivals + leader + round, group)) return;
    own = leader, arrived = group, arrived_apart = apart;
  }
}
