// Drawing a token from each row of logits, in one launch and without sorting.
//
// A row is cut into at most THREADS segments. First the waves of all the row's
// blocks summarize a segment each. The block that finishes last goes on alone,
// with one segment's summary on each thread. That is enough for a greedy choice.
// Otherwise the summaries bound each filter's floor from below, and the scans
// that find it skip every segment under the bound: nearly all, for a real model.
#include "ops/indexing.cuh"
#include "ops/order.cuh"
#include "ops/settings.cuh"

constexpr int THREADS = MAX_THREADS, WAVES = THREADS / WAVE;
constexpr int LOADS = 4;  // that a lane has in flight

struct SampleParams {
  const float* logits;
  const Settings* settings;
  i32* tokens;
  float4* summaries;  // [rows][THREADS] of Summary
  u32* arrivals;      // for each row
  Count rows;
  u32 vocabulary, segment_length, segments;
};

struct Summary {
  float greatest;
  u32 index;     // of the first logit that is the greatest
  float weight;  // of the whole segment, where the greatest weighs 1
};

DEVICE u64 wave_best(u64 ranking) {
#pragma unroll
  for (int step = WAVE / 2; step > 0; step /= 2) ranking = max(ranking, shuffle_xor(ranking, step));
  return ranking;
}

// The first lane whose running weight passes the goal, or else the last lane with any weight.
DEVICE int passing_lane(float before, float weight, float goal) {
  const u64 weighty = wave_ballot(weight > 0), passing = wave_ballot(weight > 0 && before + weight > goal);
  return passing ? __ffsll(passing) - 1 : int(wave_max(weighty >> lane_index() & 1 ? lane_index() : -1));
}

struct Row {
  const SampleParams& p;
  const float* logits;
  float temperature;
  bool finite;  // then -Inf spoils the row, as NaN and +Inf always do by being its greatest

  DEVICE float weight(float logit, float greatest) const {
    constexpr float LOG2_E = 1.44269504f;
    return logit == -INF ? 0 : fast_exp2((logit - greatest) * sharpness() * LOG2_E);
  }

  DEVICE float sharpness() const { return fminf(1 / temperature, 0x1p126f); }

  // Calls visit(index, logit) on every lane of a wave, in the order of the
  // vocabulary. The logits past the segment's end read as -Inf.
  template <class Visit>
  DEVICE void read(u32 segment, Visit visit) const {
    const u32 end = min((segment + 1) * p.segment_length, p.vocabulary);
    for (u32 first = segment * p.segment_length; first < end; first += LOADS * WAVE) {
      float x[LOADS];
#pragma unroll
      for (int i = 0; i < LOADS; i++) {
        const u32 index = first + i * WAVE + lane_index();
        x[i] = index < end ? logits[index] : -INF;
      }
#pragma unroll
      for (int i = 0; i < LOADS; i++) visit(first + i * WAVE + lane_index(), x[i]);
    }
  }

  DEVICE float weigh(u32 segment, float greatest, u32 floor) const {
    float sum = 0;
    read(segment, [&](u32, float x) { sum += order_key(x) >= floor ? weight(x, greatest) : 0; });
    return wave_sum(sum);
  }

  DEVICE Summary summarize(u32 segment) const {
    u64 best = 0;
    read(segment, [&](u32 index, float x) {
      const bool forbidden = finite && x == -INF && index < min((segment + 1) * p.segment_length, p.vocabulary);
      best = max(best, ranking(order_key(forbidden ? INF : x), index));
    });
    best = wave_best(best);
    const float greatest = key_value(best >> 32);
    return {greatest, ~u32(best), temperature > 0 ? weigh(segment, greatest, 0) : 0};
  }
};

// The last block's work. Floors are keys, and 0 lets every logit through.
struct Drawing {
  const Row& row;
  Summary mine;
  float greatest;

  // Calls visit(segment) on a whole wave for each of its threads' segments that reaches the floor.
  template <class Visit>
  DEVICE void for_segments(u32 floor, Visit visit) const {
    u64 wanted = wave_ballot(threadIdx.x < row.p.segments && order_key(mine.greatest) >= floor);
    for (; wanted; wanted &= wanted - 1) visit(wave_index() * WAVE + __ffsll(wanted) - 1);
  }

  // The weight of this thread's segment at or above the floor.
  DEVICE float surviving_weight(u32 floor) const {
    if (floor == 0) return mine.weight * row.weight(mine.greatest, greatest);
    float own = 0;
    for_segments(floor, [&](u32 segment) {
      const float weight = row.weigh(segment, greatest, floor);
      if (segment == threadIdx.x) own = weight;
    });
    return own;
  }

  // Raises the floor as far as leaves a mass(logit) of goal at or above it.
  template <class Mass>
  DEVICE u32 raise(u32 floor, u32 goal, u32 (&bins)[2 * THREADS], Mass mass) const {
    const u32 top = order_key(greatest);
    floor = find_threshold(floor, top, goal, bins, [&](u32, auto add) {
      if (threadIdx.x < row.p.segments) add(order_key(mine.greatest), mass(mine.greatest));
    });
    return find_threshold(floor, top, goal, bins, [&](u32 low, auto add) {
      for_segments(low, [&](u32 segment) { row.read(segment, [&](u32, float x) { add(order_key(x), mass(x)); }); });
    });
  }

  DEVICE u32 filter(const Settings& settings) const {
    __shared__ u32 bins[2 * THREADS];
    u32 floor = 0;
    if (settings.top_k >= 1 && settings.top_k < row.p.vocabulary)
      floor = raise(floor, u32(settings.top_k), bins, [](float) { return 1u; });
    if (settings.top_p > 0 && settings.top_p < 1) {
      constexpr float WHOLE = 0x1p31f;  // the mass of all survivors, with room for rounding
      const float unit = WHOLE / block_sum(surviving_weight(floor));
      floor = raise(floor, max(u32(settings.top_p * WHOLE), 1u), bins, [&](float x) { return u32(row.weight(x, greatest) * unit + 0.5f); });
    }
    if (settings.min_p > 0)
      floor = max(floor, order_key(fminf(greatest + row.temperature * logf(settings.min_p), greatest)));
    return floor;
  }

  // Finds the segment in which the running weight passes the draw, and then the token.
  DEVICE void draw(const Settings& settings, i32* token) const {
    const u32 floor = filter(settings);
    const float own = surviving_weight(floor);
    const Scan<float> segments = block_scan(own);
    const float goal = settings.draw * segments.total;
    const u32 segment = block_max(own > 0 && (segments.before == 0 || segments.before <= goal) ? threadIdx.x : 0);
    if (segment / WAVE != u32(wave_index())) return;

    float running = shuffle(segments.before, segment % WAVE);
    u32 choice = shuffle(mine.index, segment % WAVE);
    bool passed = false;
    row.read(segment, [&](u32 index, float x) {
      const float weight = order_key(x) >= floor ? row.weight(x, greatest) : 0;
      const Scan<float> lanes = wave_scan(weight);
      const int lane = passing_lane(running + lanes.before, weight, goal);
      running += lanes.total;
      if (passed || lane < 0) return;
      choice = index - lane_index() + lane;
      passed = running > goal;
    });
    if (lane_index() == 0) *token = choice;
  }
};

KERNEL(sample, SampleParams, THREADS, 1) {
  begin_kernel();
  const u32 r = blockIdx.x;
  if (r >= p.rows.get()) return;
  const Settings settings = p.settings[r];
  const Row row = {p, p.logits + r * p.vocabulary, settings.temperature, settings.finite != 0};
  float4* summaries = p.summaries + r * THREADS;
  for (u32 segment = blockIdx.y * WAVES + wave_index(); segment < p.segments; segment += gridDim.y * WAVES) {
    const Summary s = row.summarize(segment);
    if (lane_index() == 0) summaries[segment] = make_float4(s.greatest, __uint_as_float(s.index), s.weight, 0);
  }
  if (!arrives_last(p.arrivals + r, gridDim.y)) return;

  Summary mine = {-INF, ~0u, 0};
  if (threadIdx.x < p.segments) {
    const float4 s = load_fresh(summaries + threadIdx.x);
    mine = {s.x, __float_as_uint(s.y), s.z};
  }
  const u64 best = wave_best(wave_of_lane(wave_best(ranking(order_key(mine.greatest), mine.index)), u64(0)));
  const float greatest = key_value(best >> 32);
  if (settings.temperature > 0 && fabsf(greatest) < INF) Drawing{row, mine, greatest}.draw(settings, p.tokens + r);
  else if (threadIdx.x == 0) p.tokens[r] = fabsf(greatest) < INF ? i32(~u32(best)) : -1;
}
