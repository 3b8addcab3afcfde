// decode.cuh over an F16 cache. A step is a panel of keys and one of values.
#include "ops/decode.cuh"

constexpr int STEP_KEYS = 16;

template <int Size>
struct Step {
  static constexpr int SIZE = Size, KEYS = STEP_KEYS, WAVES = DECODE_WAVES<Size>;
  using Query = QueryShare<Size>;

  Panel<KEYS, Size> panels[2];

  static DEVICE int column(int c, int h) { return 16 * c + 8 * h + lane_index() / 4; }

  static DEVICE void prefetch(const FlashParams& p, const Span& span, Cache::Side side, int step, i32 entry) {
    prefetch_l2(p.cache.row(side, p.paging.slot(entry, step), span.kv_head), min(span.end - step, KEYS) * p.cache.size * sizeof(f16));
  }

  DEVICE void copy(const FlashParams& p, const Span& span, Cache::Side side, int step, i32 entry) {
    span.copy<KEYS, Use::ONCE>(p, side, step, entry, panels[side], 0);
  }

  DEVICE const uint4* tile_row(Cache::Side side, int c) {
    return panels[side].at(lane_index() / 16 * 8 + lane_index() % 8, 16 * c + lane_index() / 8 % 2 * 8);
  }

  DEVICE void score(float (&scores)[2][4], const u32 (&queries)[Size / 16][4]) {
#pragma unroll
    for (int c = 0; c < Size / 16; c++) {
      u32 keys[4];
      load_tiles(keys, tile_row(Cache::KEYS, c));
      mma_f16(scores[0], queries[c], {keys[0], keys[1]});
      mma_f16(scores[1], queries[c], {keys[2], keys[3]});
    }
  }

  // The copy has done so.
  DEVICE void clear_unseen(const Span&, int) {}

  DEVICE void load_values(u32 (&operands)[1][4], int c) { load_tiles_transposed(operands[0], tile_row(Cache::VALUES, c)); }
};

KERNEL(decode_64, FlashParams, Step<64>::WAVES * WAVE, 2) { decode<Step<64>>(p); }
KERNEL(decode_96, FlashParams, Step<96>::WAVES * WAVE, 2) { decode<Step<96>>(p); }
KERNEL(decode_128, FlashParams, Step<128>::WAVES * WAVE, 2) { decode<Step<128>>(p); }
KERNEL(decode_256, FlashParams, Step<256>::WAVES * WAVE, 2) { decode<Step<256>>(p); }
KERNEL(decode_capped_128, FlashParams, Step<128>::WAVES * WAVE, 2) { decode<Step<128>, true>(p); }
KERNEL(decode_capped_256, FlashParams, Step<256>::WAVES * WAVE, 2) { decode<Step<256>, true>(p); }
KERNEL(decode_512, FlashParams, Step<512>::WAVES * WAVE, 2) { decode<Step<512>, true>(p); }

KERNEL(decode_runs_64, FlashParams, Step<64>::WAVES * WAVE, 1) { decode_runs<Step<64>>(p); }
KERNEL(decode_runs_96, FlashParams, Step<96>::WAVES * WAVE, 2) { decode_runs<Step<96>>(p); }
KERNEL(decode_runs_128, FlashParams, Step<128>::WAVES * WAVE, 2) { decode_runs<Step<128>>(p); }
KERNEL(decode_runs_256, FlashParams, Step<256>::WAVES * WAVE, 2) { decode_runs<Step<256>>(p); }
