// Paged attention for single tokens. A block takes one Piece for one Squad.
//
// Its waves take turns at steps of keys. Each has a Step of shared memory to itself,
// and refills the keys there while it works on the values, and the reverse, so the loop
// has no barrier. Copies to shared memory keep three times as many bytes in flight as
// loads can, which wait in the little cache that shared memory leaves.
// With g = lane / 4 and t = lane % 4, a lane gets:
//
//   scores = queries × keys'   head g at keys 2t and 2t + 1 of every eight
//   sums = values' × weights   two of every 16 columns, for heads 2t and 2t + 1
//
// Queries and sums take Size / 4 registers each. The waves' results are merged
// through shared memory, and a split token's pieces by whichever finishes last.
//
// A Step knows the cache's type, and begins with its keys. It has
//
//   SIZE, KEYS, WAVES             its columns and keys, and how many make a block
//   Query                         the QueryShare that suits its keys
//   prefetch(p, span, side, step, entry), copy(likewise)
//   clear_unseen(span, step)      makes zeros of the values outside the span, once they are there
//   score(scores, queries)
//   load_values(operands, c)      columns 16c to 16c + 15, transposed, for each 16 keys
//   column(c, h)                  that of row g + 8h in such an operand
#pragma once
#include "ops/decode_run.cuh"

// The steps of a block fill about 64 KB, and its threads half of the registers, which
// leaves the rest of a multiprocessor to the neighbouring kernel. Hopper has room
// to give the widest heads twice that, and Turing only for half.
template <int Size>
constexpr int DECODE_WAVES = Size > 256 && GPU_ARCH >= 90 ? 4 : (GPU_ARCH >= 80 ? 1024 : 512) / (Size == 96 ? 128 : Size);

template <class Step, bool MayCap>
struct Decoder {
  static constexpr int SIZE = Step::SIZE, KEYS = Step::KEYS, WAVES = Step::WAVES;
  static constexpr int STRIDE = WAVES * KEYS;  // from one of a wave's steps to its next
  static_assert(STRIDE <= (Piece::PAGES - 1) * PAGE_TOKENS);

  // A wave's shared memory.
  union Room {
    Step step;
    Record<SIZE> records[8];
  };

  const FlashParams& p;
  const Squad squad;
  const Piece& piece;
  const Span span = {piece.sequence, piece.begin, piece.end, squad.kv_head};
  const int origin = u32(piece.begin) / KEYS * KEYS;
  Room& room = dynamic_shared<Room>()[wave_index()];
  const int g = lane_index() / 4, t = lane_index() % 4;

  u32 queries[SIZE / 16][4] = {};
  float sums[SIZE / 16][4] = {};
  float unit, greatest = NO_SCORE, total = 0;

  DEVICE void refill(Cache::Side side, int step, i32 entry) const {
    sync_wave();
    if (step < span.end) room.step.copy(p, span, side, step, entry);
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
      if (!span.sees(step + i / 2 * 8 + 2 * t + i % 2)) x[i] = -INF;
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

  DEVICE void mix(const u32 (&weights)[KEYS / 8]) {
#pragma unroll
    for (int c = 0; c < SIZE / 16; c++) {
      u32 values[KEYS / 16][4];
      room.step.load_values(values, c);
#pragma unroll
      for (int k = 0; k < KEYS / 16; k++) mma_f16(sums[c], values[k], {weights[2 * k], weights[2 * k + 1]});
    }
  }

  DEVICE void leave_records() {
    total = wave_sum<4>(total);
    if (t == 0) room.records[g].weights = {greatest, total};
#pragma unroll
    for (int i = 0; i < SIZE / 4; i++)
      reinterpret_cast<float*>(room.records[2 * t + i % 2].sums)[Step::column(i / 4, i % 4 / 2)] = sums[i / 4][i % 4];
  }

  // Merges one head's records on one wave.
  DEVICE void finish(int head) const {
    const float head_unit = shuffle(unit, 4 * head);
    Mixture<SIZE> m;
    m.template add<WAVES>(ceil_div(span.end - origin, KEYS), head_unit, [&](int wave) -> auto& { return dynamic_shared<Room>()[wave].records[head]; });
    finish_piece(p, piece, head, piece.token, squad.first_head + head, head_unit, m);
  }

  // Lane i has the piece's page i.
  DEVICE void run(i32 pages) {
    int step = origin + wave_index() * KEYS;
    const bool busy = step < span.end;
    i32 entry = shuffle(pages, u32(step) / PAGE_TOKENS - u32(origin) / PAGE_TOKENS);

    // The first steps come into the second-level cache while the previous kernel
    // runs. They cannot be read yet, since it may be writing to them.
    if (lane_index() < 2 && busy) Step::prefetch(p, span, Cache::Side(lane_index()), step, entry);
    await_inputs();
    if (busy || wave_index() < squad.heads) {
      typename Step::Query query;
      query.load(p, piece.token, squad.first_head + g, g < squad.heads);
      refill(Cache::KEYS, step, entry);
      refill(Cache::VALUES, step, entry);
      unit = query.unit(p.scale);
      query.round(queries, 0, p.scale, unit);
    }
#pragma unroll 1
    for (; step < span.end; step += STRIDE) {
      float scores[KEYS / 8][4] = {};
      u32 weights[KEYS / 8];
      entry = span.entry(p, step + STRIDE);
      await_refill();
      room.step.score(scores, queries);
      refill(Cache::KEYS, step + STRIDE, entry);
      soften(weights, scores, step);
      await_refill();
      room.step.clear_unseen(span, step);
      mix(weights);
      refill(Cache::VALUES, step + STRIDE, entry);
    }
    if (busy) leave_records();
    __syncthreads();
#pragma unroll 1
    for (int head = wave_index(); head < squad.heads; head += WAVES) finish(head);
  }
};

// Kernels that take runs are kept apart, so that they cost a plain step no register.
template <class Step, bool MayCap = false, bool Runs = false>
DEVICE void decode(const FlashParams& p) {
  release_next();
  for (const Piece* next = p.schedule.pieces + blockIdx.y; next->parts > 0; next += gridDim.y) {
    const Piece piece = *next;
    if (!Runs || piece.count == 1) {
      Decoder<Step, MayCap>{p, p.squad(), piece}.run(next->pages[min(lane_index(), Piece::PAGES - 1)]);
    } else if constexpr (Runs) {
      const Rows rows = {piece, p.squad()};
      RunDecoder<Step>{p, rows}.run();
    }
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}

template <class Step>
DEVICE void decode_runs(const FlashParams& p) { decode<Step, true, true>(p); }
