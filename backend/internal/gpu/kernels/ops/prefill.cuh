// Flash attention over the paged cache. A block takes one Tile for one Squad: 128
// rows, each a token and a head, and 16 of them on each wave.
//
// The queries stay in registers. Panels of keys and of values pass through shared
// memory, two of each, while the loop overlaps three things: the copies of later
// panels, the product of this panel's weights and values, and the softmax of the
// next panel's scores. At a size of 128 on Hopper, a thread holds 32 registers of
// queries, 64 of scores, 32 of weights and 64 of sums.
//
// A head of 512 would not fit the registers. There a block has 64 rows, and each
// half of its waves takes half of the columns; twins add up their scores.
//
// A Q8_0 cache fills the same panels of halves, by way of registers. A thread always
// has the codes of one panel on their way, and widens them while a product runs.
#pragma once
#include "ops/flash.cuh"

constexpr int WAVES = 8, THREADS = WAVES * WAVE;

template <int Size, bool MayCap, bool Quantized>
struct Prefiller {
  static constexpr int PARTS = Size > 256 ? 2 : 1, WIDTH = Size / PARTS;

  // As many as the registers allow, or before Hopper as 64 KB of shared memory do.
  static constexpr int KEYS = GPU_ARCH >= 90 ? (Size > 128 ? 32 : 128) : Size > 128 ? 32 / PARTS : 64;
  static constexpr int SHARE = KEYS > 16 ? KEYS / WAVES : 4;  // the rows of a panel that a wave copies, all from one page

  struct Shared {
    Panel<KEYS, Size> panels[2][2];  // by side
    float twins[KEYS / 2][THREADS];  // only if there are parts
  };

  const FlashParams& p;
  const Squad squad;
  const Tile tile;
  const Span span = {tile.sequence, max(tile.position + 1 - p.window, 0), tile.end, squad.kv_head};
  const int origin = span.begin / PAGE_TOKENS * PAGE_TOKENS;
  const int t = lane_index() % 4, part = PARTS > 1 ? wave_index() / (WAVES / PARTS) : 0;
  Shared& shared = *dynamic_shared<Shared>();

  // A thread has a share in two rows, which the index h picks.
  u32 queries[WIDTH / 16][4], weights[KEYS / 16][4];
  float scores[KEYS / 8][4], sums[WIDTH / 8][4] = {};
  float unit[2], greatest[2] = {NO_SCORE, NO_SCORE}, total[2] = {}, fade[2];

  struct Row { int token, head; };

  DEVICE Row row(int h) const {
    const int r = 16 * (wave_index() - part * (WAVES / PARTS)) + lane_index() / 4 + 8 * h;
    return {r / p.squad_size, r % p.squad_size};
  }

  DEVICE bool has(Row r) const { return r.token < tile.count && r.head < squad.heads; }

  // This wave's columns of a panel.
  DEVICE auto& panel(Cache::Side side, int index) const {
    return reinterpret_cast<Panel<KEYS, WIDTH>*>(&shared.panels[side][index % 2])[part];
  }

  DEVICE int first_copied(int index) const { return origin + index * KEYS + wave_index() * SHARE; }

  DEVICE i32 entry(int index) const { return span.entry(p, first_copied(index)); }

  DEVICE bool copies() const { return SHARE * WAVES == KEYS || wave_index() * SHARE < KEYS; }

  DEVICE void copy(Cache::Side side, int index, i32 entry) const {
    if (copies()) span.copy<SHARE>(p, side, first_copied(index), entry, shared.panels[side][index % 2], wave_index() * SHARE);
  }

  // A lane's share of a panel's codes: chunks of one row, APART columns from each other.
  struct Codes {
    static constexpr int APART = WAVE / SHARE * Strip::CHUNK, CHUNKS = ceil_div(Size, APART);

    uint4 chunks[CHUNKS];
    f16 scales[CHUNKS];

    static DEVICE int row() { return lane_index() % SHARE; }
    static DEVICE int column() { return lane_index() / SHARE * Strip::CHUNK; }
  };

  // Slots that are not seen may hold anything, so they get scales of zero.
  DEVICE Codes fetch(Cache::Side side, int index, i32 entry) const {
    const int position = first_copied(index) + Codes::row();
    const u32 slot = p.paging.slot(entry, position);
    const u8* code = p.cache.code(side, slot, span.kv_head, Codes::column());
    const u8* scale = reinterpret_cast<const u8*>(&p.cache.scale(side, slot, span.kv_head, Codes::column()));
    const int columns = copies() && span.sees(position) ? p.cache.size - Codes::column() : 0;
    Codes codes = {};
#pragma unroll
    for (int i = 0; i < Codes::CHUNKS; i++)
      if (const int offset = i * Codes::APART / Strip::COLUMNS * sizeof(Strip); i * Codes::APART < columns)
        codes.chunks[i] = *reinterpret_cast<const uint4*>(code + offset), codes.scales[i] = *reinterpret_cast<const f16*>(scale + offset);
    return codes;
  }

  DEVICE void widen(Cache::Side side, int index, const Codes& codes) const {
    if (!copies()) return;
    Panel<KEYS, Size>& panel = shared.panels[side][index % 2];
#pragma unroll
    for (int i = 0; i < Codes::CHUNKS; i++) {
      const int row = wave_index() * SHARE + Codes::row(), column = Codes::column() + i * Codes::APART;
      *panel.at(row, column) = widen_codes(codes.chunks[i].x, codes.chunks[i].y, codes.scales[i]);
      *panel.at(row, column + 8) = widen_codes(codes.chunks[i].z, codes.chunks[i].w, codes.scales[i]);
    }
  }

  // Combines each of N numbers with its twin's. A barrier must come before the next call.
  template <int N, class Element, class Combine>
  DEVICE void join_twins(Element element, Combine combine) {
    if constexpr (PARTS > 1) {
#pragma unroll
      for (int i = 0; i < N; i++) shared.twins[i][threadIdx.x] = element(i);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < N; i++) element(i) = combine(element(i), shared.twins[i][threadIdx.x ^ THREADS / 2]);
    }
  }

  DEVICE void load_queries() {
    QueryShare<WIDTH> shares[2];
#pragma unroll
    for (int h = 0; h < 2; h++) shares[h].load(p, tile.token + row(h).token, squad.first_head + row(h).head, has(row(h)), part * WIDTH);
#pragma unroll
    for (int h = 0; h < 2; h++) unit[h] = shares[h].unit(p.scale);
    join_twins<2>([&](int h) -> float& { return unit[h]; }, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
    for (int h = 0; h < 2; h++) shares[h].round(queries, h, p.scale, unit[h]);
  }

  // Only panels on the diagonal or at the window's edge have keys that some rows do not see.
  DEVICE void hide(int index) {
    const int first = origin + index * KEYS;
    if (first + KEYS - 1 <= tile.position && first >= span.end - p.window) return;
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const int ahead = seen_ahead(p.ahead, tile.token + min(row(h).token, tile.count - 1));
      const int age = tile.position + row(h).token + ahead - first - 2 * t;
#pragma unroll
      for (int i = 0; i < KEYS / 4; i++)
        if (u32(age - (i / 2 * 8 + i % 2)) >= u32(p.window) + ahead) scores[i / 2][2 * h + i % 2] = -INF;
    }
  }

  // Turns the scores into weights in place, and works out how the earlier ones fade.
  DEVICE void soften(int index) {
    join_twins<KEYS / 2>([&](int i) -> float& { return scores[i / 4][i % 4]; }, [](float a, float b) { return a + b; });
    if (MayCap && p.softcap != 0)
#pragma unroll
      for (int i = 0; i < KEYS / 2; i++) scores[i / 4][i % 4] = p.capped(scores[i / 4][i % 4], unit[i % 4 / 2]);
    hide(index);
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float raised = greatest[h], sum = 0;
#pragma unroll
      for (auto& s : scores) raised = fmaxf(raised, fmaxf(s[2 * h], s[2 * h + 1]));
      raised = wave_max<4>(raised);
#pragma unroll
      for (auto& s : scores) {
        s[2 * h] = fast_exp2((s[2 * h] - raised) * unit[h]);
        s[2 * h + 1] = fast_exp2((s[2 * h + 1] - raised) * unit[h]);
        sum += s[2 * h] + s[2 * h + 1];
      }
      fade[h] = fast_exp2((greatest[h] - raised) * unit[h]);
      greatest[h] = raised;
      total[h] = total[h] * fade[h] + sum;
    }
  }

  DEVICE void round_weights() {
#pragma unroll
    for (int i = 0; i < KEYS / 4; i++) weights[i / 4][i % 4] = pack_f16(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
  }

  DEVICE void store() const {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const int head = squad.first_head + min(row(h).head, squad.heads - 1);
      const float share = p.share(head, wave_sum<4>(total[h]), greatest[h], unit[h]);
      float* out = p.out + p.row(tile.token + row(h).token, head) + part * WIDTH + 2 * t;
#pragma unroll
      for (int c = 0; c < WIDTH / 8; c++)
        if (has(row(h)) && part * WIDTH + 8 * c < p.cache.size)
          *reinterpret_cast<float2*>(out + 8 * c) = make_float2(sums[c][2 * h] * share, sums[c][2 * h + 1] * share);
    }
  }

  DEVICE void fade_sums() {
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i++) sums[i / 4][i % 4] *= fade[i % 4 / 2];
  }

  DEVICE void run() {
    const int last = (span.end - 1 - origin) / KEYS;
    i32 nearer = entry(0), farther = entry(1);
    await_inputs();
    Codes coming;
    if constexpr (Quantized) {
      const Codes keys = fetch(Cache::KEYS, 0, nearer), values = fetch(Cache::VALUES, 0, nearer), next_keys = fetch(Cache::KEYS, 1, farther);
      load_queries();
      coming = fetch(Cache::VALUES, 1, farther);
      widen(Cache::KEYS, 0, keys);
      widen(Cache::VALUES, 0, values);
      widen(Cache::KEYS, 1, next_keys);
    } else {
      copy(Cache::KEYS, 0, nearer);
      copy(Cache::VALUES, 0, nearer);
      copy(Cache::KEYS, 1, farther);
      load_queries();
    }
    await_panels();
    start_scores(scores, queries, panel(Cache::KEYS, 0));
    await_product<0>(scores);
    soften(0);

    // The wait for the sums opens the next turn, or the assembler would lift it over the softmax.
    for (int index = 0; index < last; index++) {
      nearer = farther;
      farther = entry(index + 2);
      await_product<0>(sums);
      round_weights();
      await_panels();
      start_scores(scores, queries, panel(Cache::KEYS, index + 1));
      fade_sums();
      if constexpr (!Quantized) {
        copy(Cache::VALUES, index + 1, nearer);
        copy(Cache::KEYS, index + 2, farther);
      }
      start_mixing(sums, weights, panel(Cache::VALUES, index));
      if constexpr (Quantized) {
        widen(Cache::VALUES, index + 1, coming);
        coming = fetch(Cache::KEYS, index + 2, farther);
      }
      await_product<1>(scores);
      soften(index + 1);
      if constexpr (Quantized) {
        widen(Cache::KEYS, index + 2, coming);
        coming = fetch(Cache::VALUES, index + 2, farther);
      }
    }
    await_product<0>(sums);
    round_weights();
    fade_sums();
    await_panels();
    start_mixing(sums, weights, panel(Cache::VALUES, last));
    await_product<0>(sums);
    store();
  }
};

template <int Size, bool MayCap = false, bool Quantized = false>
DEVICE void prefill(const FlashParams& p) {
  release_next();
  const int tiles = *p.schedule.tile_count;
  for (int i = blockIdx.y; i < tiles; i += gridDim.y) {
    Prefiller<Size, MayCap, Quantized>{p, p.squad(), p.schedule.tiles[i]}.run();
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}
