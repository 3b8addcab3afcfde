// A wave's softmax over groups of keys, for a squad of one token's heads that share a KV head.
#pragma once
#include "ops/block.cuh"
#include "ops/fours.cuh"
#include "ops/groups.cuh"
#include "ops/scaled.cuh"
#include "tile.cuh"

constexpr int SQUAD = 8, STEP_GROUPS = 4;

// It is finite, so that hidden keys at -Inf weigh zero rather than NaN.
constexpr float NO_SCORE = -3e38f;

// The groups that a wave takes at once. Consecutive lanes have their first slots.
struct Step {
  u32 own;
  int first_lane;
  int keys;  // that are seen, from its first on: at least one

  // A key that is not seen is read as the first, which is safe.
  DEVICE u32 slot(int group, int offset) const {
    const bool seen = group * GROUP + offset < keys;
    return shuffle(own, first_lane + (seen ? group : 0)) + (seen ? offset : 0);
  }
};

// What a wave leaves for its block to merge.
struct Post {
  float4 sums[SQUAD][MAX_GROUPED_SIZE / 4 + 1];  // the padding spreads them over the banks
  float2 weights[SQUAD];                 // the greatest score, and the total weight
};

#ifdef AMD_WAVE

DEVICE void widen(float (&x)[8], uint4 halves) {
  const float4 low = unpack_four(halves.x, halves.y), high = unpack_four(halves.z, halves.w);
  x[0] = low.x, x[1] = low.y, x[2] = low.z, x[3] = low.w, x[4] = high.x, x[5] = high.y, x[6] = high.z, x[7] = high.w;
}

// Gives lane i the wave's sum of x[i], in as many shuffles as one lane has terms.
template <int Half = WAVE / 2>
DEVICE float sum_across(float (&x)[WAVE]) {
  const bool upper = lane_index() & Half;
#pragma unroll
  for (int i = 0; i < Half; i++) x[i] = (upper ? x[i + Half] : x[i]) + shuffle_xor(upper ? x[i] : x[i + Half], Half);
  if constexpr (Half > 1) return sum_across<Half / 2>(x);
  else return x[0];
}

// In F32, a group at a time. A lane has eight columns of each head's query and sums, and the
// weights of key lane % 4 for head lane / 4.
struct Squad {
  float queries[SQUAD][8] = {}, sums[SQUAD][8] = {};
  float greatest = NO_SCORE, total = 0;

  DEVICE Squad(const float* rows, int heads, int size, float scale) {
#pragma unroll
    for (int i = 0; i < 2 * SQUAD; i++) {
      const float4 q = (i / 2 < heads ? load_four(rows + i / 2 * size, 8 * lane_index() + i % 2 * 4, size & ~3) : float4{}) * scale;
      float* to = queries[i / 2] + i % 2 * 4;
      to[0] = q.x, to[1] = q.y, to[2] = q.z, to[3] = q.w;
    }
  }

  DEVICE void add(const Cache& cache, const Step& step, int kv_head) {
#pragma unroll 1
    for (int group = 0; group < STEP_GROUPS && group * GROUP < step.keys; group++) add(cache, step.slot(group, 0), step.keys - group * GROUP, kv_head);
  }

  DEVICE void post(Post& to) const {
    const int lane = lane_index();
    if (const float all = wave_sum<GROUP>(total); lane % GROUP == 0) to.weights[lane / GROUP] = make_float2(greatest, all);
#pragma unroll
    for (int i = 0; i < 2 * SQUAD; i++) {
      const float* from = sums[i / 2] + i % 2 * 4;
      to.sums[i / 2][2 * lane + i % 2] = make_float4(from[0], from[1], from[2], from[3]);
    }
  }

  DEVICE void add(const Cache& cache, u32 slot, int count, int kv_head) {
    const int column = 8 * lane_index();
    uint4 keys[GROUP], values[GROUP];
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      const bool present = i < count && column < cache.size;
      keys[i] = present ? cache.load_eight(Cache::KEYS, slot + i, kv_head, column) : uint4{};
      values[i] = present ? cache.load_eight(Cache::VALUES, slot + i, kv_head, column) : uint4{};
    }
    float products[WAVE] = {}, x[8];
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      widen(x, keys[i]);
#pragma unroll
      for (int j = 0; j < SQUAD * 8; j++) products[j / 8 * GROUP + i] += queries[j / 8][j % 8] * x[j % 8];
    }
    const float product = sum_across(products), score = lane_index() % GROUP < count ? product : -INF, earlier = greatest;
    greatest = fmaxf(greatest, wave_max<GROUP>(score));
    const float fade = fast_exp2(earlier - greatest), weight = fast_exp2(score - greatest);
    total = total * fade + weight;
    if (wave_ballot(greatest != earlier))
#pragma unroll
      for (int h = 0; h < SQUAD; h++) {
        const float own = shuffle(fade, h * GROUP);
#pragma unroll
        for (float& sum : sums[h]) sum *= own;
      }
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
      widen(x, values[i]);
#pragma unroll
      for (int h = 0; h < SQUAD; h++) {
        const float own = shuffle(weight, h * GROUP + i);
#pragma unroll
        for (int c = 0; c < 8; c++) sums[h][c] += own * x[c];
      }
    }
  }
};

#else

// A head as F16, divided by a power of two. Four lanes have it, and lane t has columns 32i + 8t to 32i + 8t + 7.
struct Halves {
  static constexpr int LOADS = MAX_GROUPED_SIZE / 32;

  uint4 eights[LOADS];
  float power;

  DEVICE Halves(const float* head, int size) {
    float4 x[2 * LOADS];
    float peak = 0;
#pragma unroll
    for (int i = 0; i < 2 * LOADS; i++) {
      x[i] = load_four(head, i / 2 * 32 + lane_index() % 4 * 8 + i % 2 * 4, size & ~3);
      peak = fmaxf(peak, magnitude(x[i]));
    }
    power = power_for(wave_max<4>(peak));
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      const float4 low = x[2 * i] * invert_power(power), high = x[2 * i + 1] * invert_power(power);
      eights[i] = make_uint4(pack_f16(low.x, low.y), pack_f16(low.z, low.w), pack_f16(high.x, high.y), pack_f16(high.z, high.w));
    }
  }
};

// Adds the products of 32 such columns, of rows g and g + 8 of A and of B. Two chains of sums take half as long.
DEVICE void multiply_eights(float (&c)[2][4], uint4 upper, uint4 lower, uint4 b) {
  mma_f16(c[0], {upper.x, lower.x, upper.y, lower.y}, {b.x, b.y});
  mma_f16(c[1], {upper.z, lower.z, upper.w, lower.w}, {b.z, b.w});
}

// On the tensor cores, where the heads are the columns of B and C. Keys and values go from the cache
// straight to A, so their columns are in whatever order 16-byte loads give them.
//
// Rows g and g + 8 of the scores are the keys at offset g % 4 of groups g / 4 and 2 + g / 4. As
// weights, those two make a pair along K, so lane t reads the values at offset t of all four groups.
struct Squad {
  static constexpr int VALUE_LOADS = MAX_GROUPED_SIZE / 64;

  const int g = lane_index() / 4, t = lane_index() % 4;
  const Halves query;                  // of head g
  float sums[VALUE_LOADS][4][4] = {};  // [i][j] has columns 64i + 8g + 2j and the next
  float scales[2], greatest[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};  // of heads 2t and 2t + 1

  DEVICE Squad(const float* rows, int heads, int size, float scale) : query(rows + g * size, g < heads ? size : 0) {
#pragma unroll
    for (int h = 0; h < 2; h++) scales[h] = shuffle(query.power, 4 * (2 * t + h)) * scale;
  }

  DEVICE void add(const Cache& cache, const Step& step, int kv_head) {
    // Columns past a head's end repeat its last ones. They meet zeros, or are never stored.
    const auto load = [&](Cache::Side side, u32 slot, int column) { return cache.load_eight(side, slot, kv_head, min(column, cache.size - 8)); };
    const u32 key_slots[2] = {step.slot(g / 4, g % 4), step.slot(2 + g / 4, g % 4)};
    float c[2][4] = {};
#pragma unroll
    for (int i = 0; i < Halves::LOADS; i++)
      multiply_eights(c, load(Cache::KEYS, key_slots[0], 32 * i + 8 * t), load(Cache::KEYS, key_slots[1], 32 * i + 8 * t), query.eights[i]);
    uint4 values[VALUE_LOADS][STEP_GROUPS];
#pragma unroll
    for (int group = 0; group < STEP_GROUPS; group++) {
      const u32 slot = step.slot(group, t);
#pragma unroll
      for (int i = 0; i < VALUE_LOADS; i++) values[i][group] = load(Cache::VALUES, slot, 64 * i + 8 * g);
    }

    float fades[2];
    u32 weights[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const float upper = g < step.keys ? (c[0][h] + c[1][h]) * scales[h] : -INF, lower = g + 8 < step.keys ? (c[0][2 + h] + c[1][2 + h]) * scales[h] : -INF;
      float best = fmaxf(greatest[h], fmaxf(upper, lower));
#pragma unroll
      for (int apart = 4; apart < WAVE; apart *= 2) best = fmaxf(best, shuffle_xor(best, apart));
      fades[h] = fast_exp2(greatest[h] - best), greatest[h] = best;
      weights[h] = pack_f16(fast_exp2(upper - best), fast_exp2(lower - best));
      totals[h] = totals[h] * fades[h] + (unpack_f16(weights[h]).x + unpack_f16(weights[h]).y);
    }
    u32 b[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int from = 4 * (t + 4 * i) + g / 2;
      const u32 even = shuffle(weights[0], from), odd = shuffle(weights[1], from);
      b[i] = g % 2 ? odd : even;
    }
#pragma unroll
    for (int n = 0; n < VALUE_LOADS * 4; n++) {
      constexpr u32 LOWS = 0x5410, HIGHS = 0x7632;
      const auto pair = [&](int group, u32 halves) { return __byte_perm((&values[n / 4][group].x)[n % 4], (&values[n / 4][group + 2].x)[n % 4], halves); };
      float(&sum)[4] = sums[n / 4][n % 4];
#pragma unroll
      for (int i = 0; i < 4; i++) sum[i] *= fades[i % 2];
      mma_f16(sum, {pair(0, LOWS), pair(0, HIGHS), pair(1, LOWS), pair(1, HIGHS)}, b);
    }
  }

  DEVICE void post(Post& to) const {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float total = totals[h];
#pragma unroll
      for (int apart = 4; apart < WAVE; apart *= 2) total += shuffle_xor(total, apart);
      if (g == 0) to.weights[2 * t + h] = make_float2(greatest[h], total);
#pragma unroll
      for (int n = 0; n < VALUE_LOADS * 2; n++) {
        const float(&first)[4] = sums[n / 2][n % 2 * 2], (&second)[4] = sums[n / 2][n % 2 * 2 + 1];
        to.sums[2 * t + h][n / 2 * 16 + 2 * g + n % 2] = make_float4(first[h], first[2 + h], second[h], second[2 + h]);
      }
    }
  }
};

#endif
