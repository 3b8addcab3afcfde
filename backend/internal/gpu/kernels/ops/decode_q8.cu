// decode.cuh over a Q8_0 cache. A step is a page, copied as it lies. Its codes become
// halves in registers, on their way from shared memory to the tensor cores.
//
// Read as tiles of 16-bit elements, a chunk gives a lane columns 4t to 4t + 3 of key g.
// Transposed, it gives columns 2g and 2g + 1 of keys 2t and 2t + 1.
#include "ops/decode.cuh"

template <int Size>
struct Step {
  // More than eight waves would be short of registers. With their scales, the usual
  // number of steps would not fit Turing's shared memory.
  static constexpr int SIZE = Size, KEYS = PAGE_TOKENS, WAVES = DECODE_WAVES<Size < 128 ? 128 : Size>;
  static constexpr int TILES = KEYS / 8;
  using Query = QueryShare<Size, 4>;

  Strip sides[2][Size / Strip::COLUMNS];

  static DEVICE int column(int c, int h) { return 16 * c + lane_index() / 4 * 2 + h; }

  static DEVICE void prefetch(const FlashParams& p, const Span& span, Cache::Side side, int step, i32 entry) {
    prefetch_l2(p.cache.strip(side, p.paging.slot(entry, step), span.kv_head), p.cache.strips * sizeof(Strip));
  }

  // Strips that a smaller head lacks become zeros.
  DEVICE void copy(const FlashParams& p, const Span& span, Cache::Side side, int step, i32 entry) {
    constexpr int STRIP_CHUNKS = sizeof(Strip) / sizeof(uint4), CHUNKS = Size / Strip::COLUMNS * STRIP_CHUNKS;
    const uint4* from = reinterpret_cast<const uint4*>(p.cache.strip(side, p.paging.slot(entry, step), span.kv_head)) + lane_index();
    uint4* to = reinterpret_cast<uint4*>(sides[side]) + lane_index();
    if (p.cache.strips == Size / Strip::COLUMNS) {
#pragma unroll
      for (int i = 0; i < CHUNKS; i += WAVE)
        if (i + WAVE <= CHUNKS || i + lane_index() < CHUNKS) copy_async<Use::ONCE>(to + i, from + i);
      return;
    }
#pragma unroll 1
    for (int i = 0; i + lane_index() < CHUNKS; i += WAVE) copy_async<Use::ONCE>(to + i, from + i, i + lane_index() < p.cache.strips * STRIP_CHUNKS);
  }

  DEVICE void score(float (&scores)[TILES][4], const u32 (&queries)[Size / 16][4]) {
#pragma unroll
    for (int s = 0; s < Size / Strip::COLUMNS; s++) {
      const Strip& strip = sides[Cache::KEYS][s];
      u32 scales[TILES];
#pragma unroll
      for (int i = 0; i < TILES; i++) scales[i] = twice(strip.scales[8 * i + lane_index() / 4]);
#pragma unroll
      for (int c = 0; c < 2; c++) {
        u32 codes[TILES];
        load_tiles(codes, &strip.codes[c][lane_index()]);
#pragma unroll
        for (int i = 0; i < TILES; i++)
          mma_f16(scores[i], queries[2 * s + c], {widen_codes<0, 1>(codes[i], scales[i]), widen_codes<2, 3>(codes[i], scales[i])});
      }
    }
  }

  // Any code times a scale of zero is zero.
  DEVICE void clear_unseen(const Span& span, int step) {
    if (span.begin <= step && step + KEYS <= span.end) return;
    if (!span.sees(step + lane_index()))
#pragma unroll
      for (Strip& strip : sides[Cache::VALUES]) strip.scales[lane_index()] = {};
    sync_wave();
  }

  DEVICE void load_values(u32 (&operands)[KEYS / 16][4], int c) {
    const Strip& strip = sides[Cache::VALUES][c / 2];
    u32 codes[TILES], scales[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) scales[i] = reinterpret_cast<const u32*>(strip.scales)[4 * i + lane_index() % 4];
    load_tiles_transposed(codes, &strip.codes[c % 2][lane_index()]);
#pragma unroll
    for (int i = 0; i < TILES; i++) {
      operands[i / 2][i % 2 * 2] = widen_codes<0, 2>(codes[i], scales[i]);
      operands[i / 2][i % 2 * 2 + 1] = widen_codes<1, 3>(codes[i], scales[i]);
    }
  }
};

KERNEL(decode_64, FlashParams, Step<64>::WAVES * WAVE, 2) { decode<Step<64>, true>(p); }
KERNEL(decode_128, FlashParams, Step<128>::WAVES * WAVE, 2) { decode<Step<128>, true>(p); }
KERNEL(decode_256, FlashParams, Step<256>::WAVES * WAVE, 2) { decode<Step<256>, true>(p); }
KERNEL(decode_512, FlashParams, Step<512>::WAVES * WAVE, 2) { decode<Step<512>, true>(p); }

KERNEL(decode_runs_64, FlashParams, Step<64>::WAVES * WAVE, 2) { decode_runs<Step<64>>(p); }
KERNEL(decode_runs_128, FlashParams, Step<128>::WAVES * WAVE, 2) { decode_runs<Step<128>>(p); }
KERNEL(decode_runs_256, FlashParams, Step<256>::WAVES * WAVE, 2) { decode_runs<Step<256>>(p); }
