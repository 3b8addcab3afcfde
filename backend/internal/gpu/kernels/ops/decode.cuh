// Paged attention for a token, or a few of one sequence. A block takes one Piece for one Squad.
//
// Its waves take turns at steps of keys. Each has a Step of shared memory to itself, and
// refills the keys there while it works on the values, and the reverse. So the loop has
// no barrier, unless the rows need teams. Copies to shared memory keep three times as many
// bytes in flight as loads can, which wait in the little cache that shared memory leaves.
// With g = lane / 4 and t = lane % 4, a lane gets:
//
//   scores = queries × keys'   row g at keys 2t and 2t + 1 of every eight
//   sums = values' × weights   two of every 16 columns, for rows 2t and 2t + 1
//
// Queries and sums take Size / 4 registers each. The waves' results are merged
// through shared memory, and a split token's pieces by whichever finishes last.
//
// A Step knows the cache's type. It has
//
//   SIZE, KEYS, WAVES                  its columns and keys, and how many make a block
//   Query                              the QueryShare that suits its keys
//   prefetch(p, span, side, step, entry), copy(likewise)
//   score(scores, queries)
//   mix(sums, weights, span, step)     to which values outside the span add nothing
//   column(c, h)                       that of sums[c][2h] and sums[c][2h + 1]
#pragma once
#include "ops/merge.cuh"

// The steps of a block fill about 64 KB, and its threads half of the registers, which
// leaves the rest of a multiprocessor to the neighbouring kernel. Hopper has room
// to give the widest heads twice that.
template <int Size>
constexpr int DECODE_WAVES = Size > 256 && GPU_ARCH >= 90 ? 4 : 1024 / (Size == 96 ? 128 : Size);

template <class Step, bool MayCap>
struct Decoder {
  static constexpr int SIZE = Step::SIZE, KEYS = Step::KEYS, WAVES = Step::WAVES;
  static constexpr int STRIDE = WAVES * KEYS;  // from one of a wave's steps to its next

  // A wave's shared memory.
  union Room {
    Step step;
    Record<SIZE> records[WAVE_ROWS];
  };

  const FlashParams& p;
  const Piece& piece;
  const Rows<WAVES> rows = {piece, p.squad()};
  const int g = lane_index() / 4, t = lane_index() % 4, row = rows.member * WAVE_ROWS + g;
  const Span span = {piece.sequence, piece.begin, piece.end, rows.squad.kv_head}, seen = rows.seen(p, row);
  const int origin = u32(piece.begin) / KEYS * KEYS;
  const bool busy = origin + rows.team * KEYS < span.end && rows.member * WAVE_ROWS < rows.count;

  u32 queries[SIZE / 16][4] = {};
  float sums[SIZE / 16][4] = {};
  float unit, greatest = NO_SCORE, total = 0;

  static DEVICE Room& room(int wave = wave_index()) { return dynamic_shared<Room>()[wave]; }

  DEVICE void refill(Cache::Side side, int step, i32 entry) const {
    sync_wave();
    if (step < span.end) room().step.copy(p, span, side, step, entry);
    commit_copies();
  }

  // Waits for the older of the two refills.
  DEVICE void await_refill() const {
    await_copies<1>();
    sync_wave();
  }

  // Turns scores into weights, and fades the sums so far to match.
  DEVICE void soften(u32 (&weights)[KEYS / 8], const float (&scores)[KEYS / 8][4], int step) {
    const float earlier = greatest;
    float x[KEYS / 4];
#pragma unroll
    for (int i = 0; i < KEYS / 4; i++) x[i] = scores[i / 2][i % 2];
    if (MayCap && p.softcap != 0)
#pragma unroll
      for (float& score : x) score = p.capped(score, unit);
#pragma unroll
    for (int i = 0; i < KEYS / 4; i++) {
      if (!seen.sees(step + i / 2 * 8 + 2 * t + i % 2)) x[i] = -INF;
      greatest = fmaxf(greatest, x[i]);
    }
    greatest = wave_max<4>(greatest);
    const float fade = fast_exp2((earlier - greatest) * unit), fades[2] = {shuffle(fade, 8 * t), shuffle(fade, 8 * t + 4)};
    total *= fade;
#pragma unroll
    for (float& weight : x) total += weight = fast_exp2((weight - greatest) * unit);
#pragma unroll
    for (int i = 0; i < KEYS / 8; i++) weights[i] = pack_f16(x[2 * i], x[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < SIZE / 4; i++) sums[i / 4][i % 4] *= fades[i % 2];
  }

  DEVICE void attend_alone(int step) {
#pragma unroll 1
    for (; step < span.end; step += STRIDE) {
      float scores[KEYS / 8][4] = {};
      u32 weights[KEYS / 8];
      const i32 entry = span.entry(p, step + STRIDE);
      await_refill();
      room().step.score(scores, queries);
      refill(Cache::KEYS, step + STRIDE, entry);
      soften(weights, scores, step);
      await_refill();
      room().step.mix(sums, weights, span, step);
      refill(Cache::VALUES, step + STRIDE, entry);
    }
  }

  // Each wave copies the steps that it would alone, and its team visits one member's
  // room after another. The member whose room they have just left refills it.
  DEVICE void attend_in_teams(int own) {
    const int last_member = (WAVES >> rows.team_bits) - 1;
    i32 entry = span.entry(p, own + STRIDE);
#pragma unroll 1
    for (int turn = 0, first = origin; first < span.end; turn++, first += rows.teams * KEYS) {
      const int host = turn & last_member, step = first + rows.team * KEYS;
      if (rows.member == host) await_copies<0>();
      __syncthreads();
      if (turn > 0 && rows.member == (turn - 1 & last_member)) {
        own += STRIDE;
#pragma unroll 1
        for (int side = Cache::KEYS; side <= Cache::VALUES; side++) refill(Cache::Side(side), own, entry);
        entry = span.entry(p, own + STRIDE);
      }
      if (!busy || step >= span.end) continue;
      float scores[KEYS / 8][4] = {};
      u32 weights[KEYS / 8];
      Step& visited = room(rows.wave(host, rows.team)).step;
      visited.score(scores, queries);
      soften(weights, scores, step);
      visited.mix(sums, weights, span, step);
    }
    __syncthreads();
  }

  DEVICE void leave_records() {
    total = wave_sum<4>(total);
    if (t == 0) room().records[g].weights = {greatest, total}, room().records[g].unit = unit;
#pragma unroll
    for (int i = 0; i < SIZE / 4; i++)
      reinterpret_cast<float*>(room().records[2 * t + i % 2].sums)[Step::column(i / 4, i % 4 / 2)] = sums[i / 4][i % 4];
  }

  // Lane i has the piece's page i.
  DEVICE void run(i32 pages) {
    const int step = origin + wave_index() * KEYS, page = u32(step) / PAGE_TOKENS - u32(origin) / PAGE_TOKENS;
    i32 entry = shuffle(pages, page);
    if (STRIDE > (Piece::PAGES - 1) * PAGE_TOKENS && page >= Piece::PAGES) entry = span.entry(p, step);

    // The first steps come into the second-level cache while the previous kernel
    // runs. They cannot be read yet, since it may be writing to them.
    if (lane_index() < 2 && step < span.end) Step::prefetch(p, span, Cache::Side(lane_index()), step, entry);
    await_inputs();
    if (origin + rows.team * KEYS < span.end) {
      typename Step::Query query;
      query.load(p, piece.token + rows.token(row), rows.head(row), row < rows.count);
      refill(Cache::KEYS, step, entry);
      refill(Cache::VALUES, step, entry);
      unit = query.unit(p.scale);
      query.round(queries, 0, p.scale, unit);
    }
    if (rows.teams == WAVES) attend_alone(step);
    else attend_in_teams(step);
    if (busy) leave_records();
    __syncthreads();
    finish_piece<SIZE>(p, rows, min(ceil_div(span.end - origin, KEYS), rows.teams), [](int wave, int i) -> auto& { return room(wave).records[i]; });
  }
};

template <class Step, bool MayCap = false>
DEVICE void decode(const FlashParams& p) {
  release_next();
  for (const Piece* next = p.schedule.pieces + blockIdx.y; next->parts > 0; next += gridDim.y) {
    const Piece piece = *next;
    Decoder<Step, MayCap>{p, piece}.run(next->pages[min(lane_index(), Piece::PAGES - 1)]);
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}
