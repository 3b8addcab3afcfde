// Paged attention for single tokens. A block takes one Piece for one Squad.
//
// Its waves take turns at steps of 16 keys. Each has a panel of keys and one of
// values to itself, and refills one while it works on the other, so the loop has no
// barrier. Copies to shared memory keep three times as many bytes in flight as
// loads can, which wait in the little cache that shared memory leaves.
// With g = lane / 4 and t = lane % 4, a lane gets:
//
//   scores = queries × keys'   head g at keys 2t, 2t + 1, 2t + 8 and 2t + 9
//   sums = values' × weights   columns 16c + g and 16c + g + 8 of heads 2t and 2t + 1
//
// Queries and sums take Size / 4 registers each. The waves' results are merged
// through shared memory, and a split token's pieces by whichever finishes last.
#include "ops/merge.cuh"

// The panels of a block fill 64 KB, and its threads half of the registers, which
// leaves the rest of a multiprocessor to the neighbouring kernel. Hopper has room
// to give the widest heads twice that.
template <int Size>
constexpr int WAVES = Size > 256 && GPU_ARCH >= 90 ? 4 : 1024 / (Size == 96 ? 128 : Size);

template <int Size, bool MayCap>
struct Decoder {
  static constexpr int STRIDE = WAVES<Size> * DECODE_STEP;  // from one of a wave's steps to its next
  static_assert(STRIDE <= (Piece::PAGES - 1) * PAGE_TOKENS);

  // A wave's shared memory.
  union Room {
    Panel<DECODE_STEP, Size> panels[2];
    Record<Size> records[8];
  };

  const FlashParams& p;
  const Squad squad;
  const Piece& piece;
  const Span span = {piece.sequence, piece.begin, piece.end, squad.kv_head};
  const int origin = u32(piece.begin) / DECODE_STEP * DECODE_STEP;
  Room& room = dynamic_shared<Room>()[wave_index()];
  const int g = lane_index() / 4, t = lane_index() % 4;

  u32 queries[Size / 16][4] = {};
  float sums[Size / 16][4] = {};
  float unit, greatest = NO_SCORE, total = 0;

  // Brings a wave's first steps into the second-level cache while the previous
  // kernel runs. They cannot be read yet, since it may be writing to them.
  DEVICE void prefetch(int step, i32 entry) const {
    if (lane_index() < 2 && step < span.end)
      prefetch_l2(p.cache.row(Cache::Side(lane_index()), p.paging.slot(entry, step), span.kv_head),
                  min(span.end - step, DECODE_STEP) * p.cache.size * sizeof(f16));
  }

  DEVICE void refill(Cache::Side side, int step, i32 entry) const {
    sync_wave();
    if (step < span.end) span.copy<DECODE_STEP, Use::ONCE>(p, side, step, entry, room.panels[side], 0);
    commit_copies();
  }

  // Waits for the older of the two refills.
  DEVICE void await_refill() const {
    await_copies<1>();
    sync_wave();
  }

  DEVICE const uint4* tile_row(Cache::Side side, int c) const {
    return room.panels[side].at(lane_index() / 16 * 8 + lane_index() % 8, 16 * c + lane_index() / 8 % 2 * 8);
  }

  DEVICE void score(float (&scores)[2][4]) const {
#pragma unroll
    for (int c = 0; c < Size / 16; c++) {
      u32 keys[4];
      load_tiles(keys, tile_row(Cache::KEYS, c));
      mma_f16(scores[0], queries[c], {keys[0], keys[1]});
      mma_f16(scores[1], queries[c], {keys[2], keys[3]});
    }
  }

  // Turns scores into weights, and fades the sums so far to match.
  DEVICE void soften(u32 (&weights)[2], const float (&scores)[2][4], int step) {
    const float earlier = greatest;
    float x[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float score = MayCap && p.softcap != 0 ? p.capped(scores[i / 2][i % 2], unit) : scores[i / 2][i % 2];
      x[i] = span.sees(step + i / 2 * 8 + 2 * t + i % 2) ? score : -INF;
      greatest = fmaxf(greatest, x[i]);
    }
    greatest = wave_max<4>(greatest);
    const float fade = fast_exp2((earlier - greatest) * unit), fades[2] = {shuffle(fade, 8 * t), shuffle(fade, 8 * t + 4)};
    total *= fade;
#pragma unroll
    for (float& weight : x) total += weight = fast_exp2((weight - greatest) * unit);
    weights[0] = pack_f16(x[0], x[1]);
    weights[1] = pack_f16(x[2], x[3]);
#pragma unroll
    for (int i = 0; i < Size / 4; i++) sums[i / 4][i % 4] *= fades[i % 2];
  }

  DEVICE void mix(const u32 (&weights)[2]) {
#pragma unroll
    for (int c = 0; c < Size / 16; c++) {
      u32 values[4];
      load_tiles_transposed(values, tile_row(Cache::VALUES, c));
      mma_f16(sums[c], values, weights);
    }
  }

  DEVICE void leave_records() {
    total = wave_sum<4>(total);
    if (t == 0) room.records[g].weights = {greatest, total};
#pragma unroll
    for (int i = 0; i < Size / 4; i++)
      reinterpret_cast<float*>(room.records[2 * t + i % 2].sums)[i / 2 * 8 + g] = sums[i / 4][i % 4];
  }

  // Merges one head's records on one wave.
  DEVICE void finish(int head) const {
    const float head_unit = shuffle(unit, 4 * head);
    Mixture<Size> m;
    m.template add<WAVES<Size>>(ceil_div(span.end - origin, DECODE_STEP), head_unit,
                                [&](int wave) -> auto& { return dynamic_shared<Room>()[wave].records[head]; });
    finish_piece(p, piece, squad.first_head + head, head_unit, m);
  }

  // Lane i has the piece's page i.
  DEVICE void run(i32 pages) {
    int step = origin + wave_index() * DECODE_STEP;
    const bool busy = step < span.end;
    i32 entry = shuffle(pages, u32(step) / PAGE_TOKENS - u32(origin) / PAGE_TOKENS);
    prefetch(step, entry);
    await_inputs();
    if (busy || wave_index() < squad.heads) {
      QueryShare<Size> query;
      query.load(p, piece.token, squad.first_head + g, g < squad.heads);
      refill(Cache::KEYS, step, entry);
      refill(Cache::VALUES, step, entry);
      unit = query.unit(p.scale);
      query.round(queries, 0, p.scale, unit);
    }
#pragma unroll 1
    for (; step < span.end; step += STRIDE) {
      float scores[2][4] = {};
      u32 weights[2];
      entry = span.entry(p, step + STRIDE);
      await_refill();
      score(scores);
      refill(Cache::KEYS, step + STRIDE, entry);
      soften(weights, scores, step);
      await_refill();
      mix(weights);
      refill(Cache::VALUES, step + STRIDE, entry);
    }
    if (busy) leave_records();
    __syncthreads();
#pragma unroll 1
    for (int head = wave_index(); head < squad.heads; head += WAVES<Size>) finish(head);
  }
};

template <int Size, bool MayCap = false>
DEVICE void decode(const FlashParams& p) {
  release_next();
  for (const Piece* next = p.schedule.pieces + blockIdx.y; next->parts > 0; next += gridDim.y) {
    const Piece piece = *next;
    Decoder<Size, MayCap>{p, p.squad(), piece}.run(next->pages[min(lane_index(), Piece::PAGES - 1)]);
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(decode_64, FlashParams, WAVES<64> * WAVE, 2) { decode<64>(p); }
KERNEL(decode_96, FlashParams, WAVES<96> * WAVE, 2) { decode<96>(p); }
KERNEL(decode_128, FlashParams, WAVES<128> * WAVE, 2) { decode<128>(p); }
KERNEL(decode_256, FlashParams, WAVES<256> * WAVE, 2) { decode<256>(p); }
KERNEL(decode_capped_128, FlashParams, WAVES<128> * WAVE, 2) { decode<128, true>(p); }
KERNEL(decode_capped_256, FlashParams, WAVES<256> * WAVE, 2) { decode<256, true>(p); }
KERNEL(decode_512, FlashParams, WAVES<512> * WAVE, 2) { decode<512, true>(p); }
