// What the decode and prefill kernels share.
#pragma once
#include "ops/panel.cuh"
#include "ops/schedule.cuh"

constexpr float LOG2_E = 1.44269504f;

// The query heads of a KV head are divided into squads of at most eight. A block
// serves one squad, and so reads the keys and values once for all of it.
struct Squad { int kv_head, first_head, heads; };

struct FlashParams {
  const float* queries;
  const float* sinks;  // of each head, or null
  float* out;
  float* partials;     // of split tokens: [squad][piece_rows][piece_budget] records
  u32* arrivals;       // one for each of those
  Cache cache;
  Paging paging;
  Schedule schedule;
  i32 heads, group, squad_size, squads;  // group and squads are for one KV head
  i32 piece_rows, piece_budget, window;
  float scale, softcap;  // both include log₂ e, so that weights are powers of two
  const i32* ahead;      // or null

  DEVICE Squad squad() const {
    const int kv_head = blockIdx.x / squads, first = blockIdx.x % squads * squad_size;
    return {kv_head, kv_head * group + first, min(squad_size, group - first)};
  }

  DEVICE u32 row(int token, int head) const { return (token * heads + head) * cache.size; }

  // Applies the soft cap, which must not be 0, to a score that counts in some unit.
  DEVICE float capped(float score, float unit) const {
    const float limit = fminf(softcap / unit, 0x1p100f);
    return limit * tanhf(score * (1 / limit));
  }

  // What a head's sums are multiplied by in the end, given its keys' total weight.
  DEVICE float share(int head, float total, float greatest, float unit) const {
    return __fdividef(1, sinks ? total + fast_exp2(sinks[head] * LOG2_E - greatest * unit) : total);
  }
};

// The greatest score before any key is seen. It is finite, so that hidden keys
// at -Inf weigh zero rather than NaN, and far below any real score.
constexpr float NO_SCORE = -1e30f;

// A scaled query is rounded to F16 in multiples of this power of two, given its
// largest magnitude. Scores stay in that unit, which keeps the range of F32.
DEVICE float query_unit(float largest, float scale) {
  constexpr u32 EXPONENT_BITS = 0x7f800000;
  return __uint_as_float(__float_as_uint(fminf(fmaxf(largest * fabsf(scale), 0x1p-100f), 0x1p125f)) & EXPONENT_BITS);
}

// The pairs of a query that a lane holds for the tensor cores. A lane's keys have
// the same columns, which come in groups of Together neighbours.
template <int Size, int Together = 2>
struct QueryShare {
  float2 pairs[Size / 8];

  DEVICE void load(const FlashParams& p, int token, int head, bool present, int column = 0) {
    const float* query = p.queries + p.row(token, head) + column + lane_index() % 4 * Together;
    // Sizes are multiples of 8, so only the lane's own offset in whole eights counts.
    const int size = present ? p.cache.size - column - lane_index() % 4 * Together / 8 * 8 : 0;
#pragma unroll
    for (int c = 0; c < Size / 8; c++) {
      const int group = 2 * c / Together * (4 * Together);
      pairs[c] = group < size ? *reinterpret_cast<const float2*>(query + group + 2 * c % Together) : float2{};
    }
  }

  DEVICE float unit(float scale) const {
    float largest = 0;
#pragma unroll
    for (float2 pair : pairs) largest = fmaxf(largest, fmaxf(fabsf(pair.x), fabsf(pair.y)));
    return query_unit(wave_max<4>(largest), scale);
  }

  // Makes the scaled query row g + 8h of an operand.
  DEVICE void round(u32 (&operand)[Size / 16][4], int h, float scale, float unit) const {
    const float factor = __fdividef(scale, unit);
#pragma unroll
    for (int c = 0; c < Size / 8; c++) operand[c / 2][c % 2 * 2 + h] = pack_f16(pairs[c].x * factor, pairs[c].y * factor);
  }
};

// The positions that a block sees, and the KV head that it reads there.
struct Span {
  i32 sequence, begin, end, kv_head;

  DEVICE bool sees(int position) const { return u32(position - begin) < u32(end - begin); }

  // The table's entry for a position, or for the nearest that is seen.
  DEVICE i32 entry(const FlashParams& p, int position) const { return p.paging.entry(sequence, min(max(position, begin), end - 1)); }

  // Has one wave copy Count positions of one F16 page into a panel, from a row on.
  // Slots that are not seen may hold anything, so they become zeros.
  template <int Count, Use U = Use::AGAIN, int Rows, int Size>
  DEVICE void copy(const FlashParams& p, Cache::Side side, int first, i32 entry, Panel<Rows, Size>& panel, int row) const {
    const int key = lane_index() / PANEL_CHUNKS, column = lane_index() % PANEL_CHUNKS * 8;
    const f16* from = p.cache.row(side, p.paging.slot(entry, first + key), kv_head) + column;
    const auto copy_rows = [&](int size, auto wanted) {
#pragma unroll
      for (int r = 0; r < Count; r += WAVE / PANEL_CHUNKS)
#pragma unroll
        for (int c = 0; c < Size; c += PANEL_STRIP)
          if (c + PANEL_STRIP <= Size || c + column < Size)
            copy_async<U>(panel.at(row + key + r, column) + c / PANEL_STRIP * panel.STRIP_CHUNKS, from + r * size + c, wanted(r, c));
    };
    // The usual case takes a third of the instructions.
    if (p.cache.size == Size && begin <= first && first + Count <= end) copy_rows(Size, [](int, int) { return true; });
    else copy_rows(p.cache.size, [&](int r, int c) { return sees(first + key + r) && column + c < p.cache.size; });
  }
};
