// Flash attention without a KV cache, on the tensor cores. Each wave has 16 rows.
//
// The queries stay in registers. Panels of keys and of values pass through shared memory, two
// of each. A turn of the loop is the softmax of one panel's scores, and then two products:
// those weights times the values, and the queries times the next keys. For heads of 128 and
// panels of 64, a thread holds 32 registers of queries, 32 of scores, 16 of weights and 64 of sums.
//
// The softmax and the products use different units, and they overlap since a multiprocessor holds several blocks.
#include "ops/panel.cuh"
#include "ops/uncached.cuh"

constexpr int WAVES = 4, THREADS = WAVES * WAVE, ROWS = 16 * WAVES;

// Only a General kernel takes a mask, a radius, split keys or heads that are no multiple of 8.
template <int Size, int Keys, bool General>
struct Attender {
  static constexpr int COPY_ROWS = THREADS / PANEL_CHUNKS;  // of a panel, that the block copies at once

  // With wide panels there are no registers for both the weights and the next scores.
  static constexpr bool IN_TURN = Keys > 64;

  // The sums are rescaled only when a score passes the greatest by this much, so weights reach 2⁸.
  static constexpr float SLACK = 8;

  const UncachedParams& p;
  const Task<ROWS, Keys>& task;
  const int wave = shuffle(wave_index(), 0), t = lane_index() % 4;
  const float unit = p.score_unit();

  // A thread has a share in two rows, which the index h picks.
  u32 queries[Size / 16][4], weights[Keys / 16][4];
  float scores[Keys / 8][4], sums[Size / 8][4] = {};
  float greatest[2] = {LOWEST, LOWEST}, total[2] = {}, decay[2];

  DEVICE int row(int h) const { return task.first_row + 16 * wave + lane_index() / 4 + 8 * h; }

  enum Side { KEYS, VALUES };

  struct Shared {
    Panel<Keys, Size> panels[2][2];  // by side
    Panel<16, Size> rows[WAVES];     // each wave's queries, and then its results
  };

  DEVICE auto& panel(Side side, int index) const { return dynamic_shared<Shared>()->panels[side][index & 1]; }

  // Calls visit(row, column, chunk) for this lane's share of its wave's rows in shared memory.
  template <class Visit>
  DEVICE void each_chunk(Visit visit) const {
    constexpr int LANES = Size < PANEL_STRIP ? Size / 8 : PANEL_CHUNKS;  // on one row
#pragma unroll
    for (int r = 0; r < 16; r += WAVE / LANES)
#pragma unroll
      for (int c = 0; c < Size; c += PANEL_STRIP) {
        const int own = r + lane_index() / LANES, column = c + lane_index() % LANES * 8;
        visit(task.first_row + 16 * wave + own, column, dynamic_shared<Shared>()->rows[wave].at(own, column));
      }
  }

  // What lies past the last key or column may be anything, so it becomes zeros.
  DEVICE void copy(Side side, int index) const {
    const HalfOperand& operand = side == KEYS ? p.keys : p.values;
    const int own = threadIdx.x / PANEL_CHUNKS, column = threadIdx.x % PANEL_CHUNKS * 8, key = task.begin + index * Keys + own;
    if (task.begin + index * Keys >= task.end) return;
    const f16* from = task.first_of(operand) + u64(key) * operand.stride + column;
    uint4* to = panel(side, index).at(own, column);
#pragma unroll
    for (int r = 0; r < Keys; r += COPY_ROWS, from += COPY_ROWS * operand.stride)
#pragma unroll
      for (int c = 0; c < Size; c += PANEL_STRIP)
        if (c + PANEL_STRIP <= Size || c + column < Size)
          copy_async(to + (r + c / PANEL_STRIP * Keys) * PANEL_CHUNKS, from + c, r < task.end - key && c + column < p.padded_size);
  }

  DEVICE void copy_ahead(int index) const {
    copy(KEYS, index + 2);
    copy(VALUES, index + 1);
  }

  DEVICE void load_queries() {
#pragma unroll
    for (int k = 0; k < Size / 16; k++) load_tiles(queries[k], dynamic_shared<Shared>()->rows[wave].at(lane_index() % 16, 16 * k + lane_index() / 16 * 8));
#pragma unroll
    for (int i = 0; i < Size / 4; i++) {
      const float2 pair = unpack_f16(queries[i / 4][i % 4]);
      queries[i / 4][i % 4] = pack_f16(pair.x * p.mantissa, pair.y * p.mantissa);
    }
  }

  // Adds the mask, and hides the keys that a row does not see. Returns the unit of the scores after that.
  DEVICE float apply_masks(int index) {
    const int first = task.begin + index * Keys;
    const bool masked = General && p.visibility.mask;
    if (masked) {
#pragma unroll
      for (int h = 0; h < 2; h++) {
        const float* mask = task.mask(row(h)) + (first + 2 * t);
        const int seen = row(h) < task.rows ? task.end - first - 2 * t : 0;
#pragma unroll
        for (int i = 0; i < Keys / 4; i++) {
          const int key = i / 2 * 8 + i % 2;
          float& score = scores[i / 2][2 * h + i % 2];
          score = score * unit + mask_in_base_2(key < seen && task.near(row(h), first + 2 * t + key) ? mask[key] : 0);
        }
      }
    }
    if (first + Keys > task.end_for(task.first_row + 16 * wave)) {
#pragma unroll
      for (int h = 0; h < 2; h++) {
        const int seen = task.end_for(row(h)) - first - 2 * t;
#pragma unroll
        for (int i = 0; i < Keys / 4; i++)
          if (i / 2 * 8 + i % 2 >= seen) scores[i / 2][2 * h + i % 2] = -INF;
      }
    }
    if (General && p.visibility.radius) {
#pragma unroll
      for (int i = 0; i < Keys / 2; i++)
        if (!task.near(row(i % 4 / 2), first + 2 * t + i / 4 * 8 + i % 2)) scores[i / 4][i % 4] = -INF;
    }
    return masked ? 1 : unit;
  }

  // Turns the scores into weights in place, and works out how the earlier ones decay.
  DEVICE void softmax(int index) {
    const float unit = apply_masks(index);
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float even = -INF, odd = -INF;
#pragma unroll
      for (auto& s : scores) even = fmaxf(even, s[2 * h]), odd = fmaxf(odd, s[2 * h + 1]);
      const float top = wave_max<4>(fmaxf(even, odd)) * unit, raised = top - greatest[h] > SLACK ? top : greatest[h];
      decay[h] = fast_exp2(greatest[h] - raised);
      greatest[h] = raised;
      total[h] *= decay[h];
    }
#pragma unroll
    for (int i = 0; i < Keys / 2; i++) {
      float& s = scores[i / 4][i % 4];
      total[i % 4 / 2] += s = fast_exp2(fmaf(s, unit, -greatest[i % 4 / 2]));
    }
  }

  DEVICE void prepare_mixing() {
#pragma unroll
    for (int i = 0; i < Keys / 4; i++) weights[i / 4][i % 4] = pack_f16(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
    if (wave_ballot(decay[0] != 1 || decay[1] != 1))
#pragma unroll
      for (int i = 0; i < Size / 2; i++) sums[i / 4][i % 4] *= decay[i % 4 / 2];
  }

  DEVICE void attend() {
    const int last = (task.end - 1 - task.begin) / Keys;
    each_chunk([&](int row, int column, uint4* chunk) { copy_async(chunk, task.query(row) + column, row < task.rows && column < p.padded_size); });
    copy(KEYS, 0);
    copy_ahead(-1);
    await_panels();
    load_queries();
    start_scores(scores, queries, panel(KEYS, 0));
    await_product<0>(scores);
    for (int index = 0;; index++) {
      softmax(index);
      prepare_mixing();
      await_panels();
      if (index == last) break;
      if (!IN_TURN) start_scores(scores, queries, panel(KEYS, index + 1));
      start_mixing(sums, weights, panel(VALUES, index));
      copy_ahead(index);
      await_product<0>(sums);
      if (IN_TURN) start_scores(scores, queries, panel(KEYS, index + 1));
      await_product<0>(scores);
    }
    start_mixing(sums, weights, panel(VALUES, last));
    await_product<0>(sums);
  }

  // Halves go through shared memory, so that a lane stores 16 bytes at once.
  DEVICE void store_halves() const {
    sync_wave();
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const float share = task.share(wave_sum<4>(total[h]));
#pragma unroll
      for (int c = 0; c < Size; c += 8)
        reinterpret_cast<u32*>(dynamic_shared<Shared>()->rows[wave].at(lane_index() / 4 + 8 * h, c))[t] = pack_f16(sums[c / 8][2 * h] * share, sums[c / 8][2 * h + 1] * share);
    }
    sync_wave();
    each_chunk([&](int row, int column, uint4* chunk) {
      uint4* out = reinterpret_cast<uint4*>(p.half_out + task.out_offset(row) + column);
      if (const uint4 halves = *chunk; row < task.rows && column < p.size) *out = halves;
    });
  }

  DEVICE void store() const {
    if (p.half_out) return store_halves();
    const float scale = *p.values.scale;
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const float share = task.share(wave_sum<4>(total[h]));
      float* out = p.out + task.out_offset(row(h)) + 2 * t;
      const int room = row(h) < task.rows ? p.size - 2 * t : 0;
#pragma unroll
      for (int c = 0; c < Size; c += 8) {
        const float even = sums[c / 8][2 * h] * share * scale, odd = sums[c / 8][2 * h + 1] * share * scale;
        if (General && c < room) out[c] = even;
        if (General && c + 1 < room) out[c + 1] = odd;
        if (!General && c < room) *reinterpret_cast<float2*>(out + c) = make_float2(even, odd);
      }
    }
  }

  DEVICE void run() {
    if (task.begin < task.end) attend();
    if (!General || merge_splits<2, Size / 4>(p, greatest, total, [&](int h, int i) -> float& { return sums[i / 2][2 * h + i % 2]; })) store();
  }
};

template <int Size, int Keys, bool General>
DEVICE void attend(const UncachedParams& p) {
  release_next();
  if (p.visibility.ends) await_inputs(), p.visibility.check_ends();
  const Task<ROWS, Keys> task(p);
  await_inputs();
  if (task.first_row < task.rows) Attender<Size, Keys, General>{p, task}.run();
}

// A name gives the size of a head and the keys in a panel.
KERNEL(attend_32_64, UncachedParams, THREADS, 4) { attend<32, 64, false>(p); }
KERNEL(attend_64_64, UncachedParams, THREADS, 4) { attend<64, 64, false>(p); }
KERNEL(attend_64_128, UncachedParams, THREADS, 3) { attend<64, 128, false>(p); }
KERNEL(attend_128_64, UncachedParams, THREADS, 2) { attend<128, 64, false>(p); }
KERNEL(attend_any_64_64, UncachedParams, THREADS, 3) { attend<64, 64, true>(p); }
KERNEL(attend_any_128_32, UncachedParams, THREADS, 2) { attend<128, 32, true>(p); }
KERNEL(attend_any_256_32, UncachedParams, THREADS, 2) { attend<256, 32, true>(p); }
