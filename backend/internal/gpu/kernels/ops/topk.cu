// TopK, in one of three ways. Elements are compared by their rankings, of which no two are equal.
//
//   top_by_counting   a thread finds one element's place in a very short row
//   top_by_wave_N     a wave keeps a row's best N in order in its registers
//   select_top        a block finds a row's best by histograms, and order_top sorts them
//
// Before select_top, find_group_maxima may read a long row on the whole card. The best k elements
// lie in the k groups with the best maxima, so the block then reads only those.
#include "ops/indexing.cuh"
#include "ops/order.cuh"

constexpr int LOADS = 8;      // that a lane has in flight
constexpr u32 FIRST_RUN = 256;  // elements that order_top sorts by counting

struct TopKParams {
  const float* x;
  float* values;
  i32* indices;
  u32* maxima;  // [rows][groups] keys, or null
  u64* chosen;  // [rows][k] rankings
  u64* spare;   // likewise
  Count rows;
  Divisor length, k, groups;
  u32 group_bits;
  u32 run;  // of the chosen, that is in order already

  DEVICE u64 ranking_at(u32 row, u32 index) const { return index < length.value ? ranking(order_key(x[row * length.value + index]), index) : 0; }

  DEVICE void put(u32 row, u32 place, u64 ranking) const {
    const u32 index = ~u32(ranking);
    values[row * k.value + place] = x[row * length.value + index];
    indices[row * k.value + place] = index;
  }
};

KERNEL(top_by_counting, TopKParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 row : grid_range(p.rows.get() * p.length.value)) {
    const u32 index = p.length.peel(row);
    const float* x = p.x + row * p.length.value;
    const float own = x[index];
    u32 place = 0;
#pragma unroll 4
    for (u32 i = 0; i < p.length.value; i++) place += i < index ? !(x[i] < own) && (own == own || x[i] != x[i]) : !(x[i] <= own) && own == own;
    if (place < p.k.value) p.put(row, place, ranking(0, index));
  }
}

// Calls visit(i, ranking) on every lane with the elements of a row from one index up to another.
template <class Visit>
DEVICE void read_by_wave(const TopKParams& p, u32 row, u32 begin, u32 end, Visit visit) {
  for (u32 first = begin; first < end; first += LOADS * WAVE) {
    float x[LOADS];
    const auto index = [&](int i) { return first + i * WAVE + lane_index(); };
#pragma unroll
    for (int i = 0; i < LOADS; i++) x[i] = index(i) < end ? p.x[row * p.length.value + index(i)] : 0;
#pragma unroll
    for (int i = 0; i < LOADS && first + i * WAVE < end; i++) visit(i, index(i) < end ? ranking(order_key(x[i]), index(i)) : 0);
  }
}

// A first pass finds a floor that at least k elements reach, so that the second has few to insert.
template <int Slots>
DEVICE void top_by_wave(const TopKParams& p) {
  begin_kernel();
  const u32 k = p.k.value;
  for (u32 row : wave_range(p.rows.get())) {
    u32 maxima[Slots] = {}, floor_key = 0;
    read_by_wave(p, row, 0, p.length.value, [&](int i, u64 r) { maxima[i % Slots] = max(maxima[i % Slots], u32(r >> 32)); });
#pragma unroll 4
    for (int bit = 31; bit >= 16; bit--) {
      u32 reaching = 0;
#pragma unroll
      for (u32 m : maxima) reaching += __popc(wave_ballot(m >= (floor_key | 1u << bit)));
      if (reaching >= k) floor_key |= 1u << bit;
    }

    u64 best[Slots] = {}, floor = u64(floor_key) << 32;  // place s × WAVE + lane
    read_by_wave(p, row, 0, p.length.value, [&](int, u64 r) {
      u32 passing = wave_ballot(r > floor);
      if (!passing) return;
      for (; passing; passing &= passing - 1) {
        const u64 entrant = shuffle(r, __ffs(passing) - 1);
        u64 carried = ~0ull;
#pragma unroll
        for (u64& own : best) {
          const u64 rotated = shuffle(own, (lane_index() - 1) & (WAVE - 1)), above = lane_index() > 0 ? rotated : carried;
          carried = rotated;
          if (entrant > own) own = min(entrant, above);
        }
      }
#pragma unroll
      for (u32 s = 0; s < Slots; s++)
        if (k <= (s + 1) * WAVE) floor = max(floor, shuffle(best[s], s * WAVE < k ? (k - 1) % WAVE : 0));
    });
#pragma unroll
    for (u32 s = 0; s < Slots; s++)
      if (s * WAVE + lane_index() < k) p.put(row, s * WAVE + lane_index(), best[s]);
  }
}

KERNEL(top_by_wave_32, TopKParams, BLOCK_THREADS) { top_by_wave<1>(p); }
KERNEL(top_by_wave_128, TopKParams, BLOCK_THREADS) { top_by_wave<4>(p); }

KERNEL(find_group_maxima, TopKParams, BLOCK_THREADS) {
  begin_kernel();
  for (u32 task : wave_range(p.rows.get() * p.groups.value)) {
    u32 row = task, key = 0;
    const u32 begin = p.groups.peel(row) << p.group_bits;
    read_by_wave(p, row, begin, min(begin + (1u << p.group_bits), p.length.value), [&](int, u64 r) { key = max(key, u32(r >> 32)); });
#pragma unroll
    for (int step = WAVE / 2; step > 0; step /= 2) key = max(key, shuffle_xor(key, step));
    if (lane_index() == 0) p.maxima[task] = key;
  }
}

// Leaves the best k of rank(i), for i below a count, in no order. They have keys of at least
// floor, which is positive. Returns the least of their keys.
template <class Rank>
DEVICE u32 select(u32 count, u32 k, u32 floor, u64* chosen, u32 (&bins)[2 * MAX_THREADS], Rank rank) {
  __shared__ u32 taken, tied;
  const auto each = [&](auto visit) {
    for (u32 first = threadIdx.x; first < count; first += LOADS * MAX_THREADS) {
      u64 r[LOADS];
#pragma unroll
      for (int i = 0; i < LOADS; i++) r[i] = first + i * MAX_THREADS < count ? rank(first + i * MAX_THREADS) : 0;
#pragma unroll
      for (u64 one : r) visit(u32(one >> 32), one);
    }
  };
  if (threadIdx.x == 0) taken = tied = 0;
  __syncthreads();
  const u32 least = find_threshold(floor, ~0u, k, bins, [&](u32, auto add) { each([&](u32 key, u64) { add(key, 1); }); });

  // Usually one element has the least key, and takes the last place. Among several, the earliest are found.
  each([&](u32 key, u64 r) {
    if (key > least) chosen[atomicAdd(&taken, 1u)] = r;
    else if (key == least && atomicAdd(&tied, 1u) == 0) chosen[k - 1] = r;
  });
  __syncthreads();
  const u32 needed = k - taken;
  if (tied > 1) {
    const u32 last = find_threshold(SIGN_BIT, ~0u, needed, bins, [&](u32, auto add) { each([&](u32 key, u64 r) { add(key == least ? u32(r) : 0, 1); }); });
    each([&](u32 key, u64 r) {
      if (key == least && u32(r) >= last) chosen[atomicAdd(&taken, 1u)] = r;
    });
  }
  __syncthreads();
  return least;
}

KERNEL(select_top, TopKParams, MAX_THREADS, 1) {
  begin_kernel();
  __shared__ u32 bins[2 * MAX_THREADS];
  const u32 rows = p.rows.get(), k = p.k.value;
  for (u32 row = blockIdx.x; row < rows; row += gridDim.x) {
    u64* groups = p.spare + row * k;
    u32 floor = 1;
    if (p.maxima) floor = select(p.groups.value, k, floor, groups, bins, [&](u32 i) { return ranking(p.maxima[row * p.groups.value + i], i); });
    select(p.maxima ? k << p.group_bits : p.length.value, k, floor, p.chosen + row * k, bins, [&](u32 i) {
      return p.ranking_at(row, p.maxima ? ~u32(groups[i >> p.group_bits]) << p.group_bits | (i & ((1u << p.group_bits) - 1)) : i);
    });
  }
}

// One pass of a merge sort, from chosen to spare or to the results. An element's place is the
// number that outrank it: counted in the first pass, and later found by bisection in the other run.
KERNEL(order_top, TopKParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 k = p.k.value, merged = p.run ? 2 * p.run : FIRST_RUN;
  for (u32 row : grid_range(p.rows.get() * k)) {
    const u32 own = p.k.peel(row);
    const u64 *chosen = p.chosen + row * k, mine = chosen[own];
    u32 place = own & ~(merged - 1);
    if (p.run == 0) {
#pragma unroll 8
      for (u32 i = place, end = min(place + merged, k); i < end; i++) place += chosen[i] > mine;
    } else {
      const u32 other = min((own ^ p.run) & ~(p.run - 1), k);
      u32 low = other;
      for (u32 high = min(other + p.run, k); low < high;) {
        const u32 middle = low + (high - low) / 2;
        if (chosen[middle] > mine) low = middle + 1;
        else high = middle;
      }
      place += (own & (p.run - 1)) + low - other;
    }
    if (merged >= k) p.put(row, place, mine);
    else p.spare[row * k + place] = mine;
  }
}
