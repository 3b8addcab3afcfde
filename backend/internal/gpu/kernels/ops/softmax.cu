// Softmax along rows. A team of threads holds a row in registers, so it is read once. A row that
// is too long for a block is cut into segments, and is read by each of two launches.
#include "ops/block.cuh"
#include "ops/indexing.cuh"

constexpr int MOST_HELD = 16;  // elements of a thread

struct SoftmaxParams {
  const float* x;
  float* out;
  float2* summaries;  // [rows][segments]: the greatest element, and the total weight if that weighs 1
  Count rows;
  u32 length;
  u32 team_bits;  // a team is at most a wave, or else the whole block
  Divisor segments;
  u32 segment_length;
};

// A thread's share of some elements, `team` apart.
template <int N>
struct Held {
  float x[N];

  DEVICE float load(const float* from, u32 first, u32 team, u32 end) {
    float greatest = -INF;
#pragma unroll
    for (int i = 0; i < N; i++) x[i] = first + i * team < end ? from[first + i * team] : -INF;
#pragma unroll
    for (float v : x) greatest = fmaxf(greatest, v);
    return greatest;
  }

  // Turns the elements into weights, and returns their sum.
  DEVICE float weigh(float greatest) {
    float sum = 0;
#pragma unroll
    for (float& v : x) sum += v = expf(v - greatest);
    return sum;
  }

  DEVICE void store(float* to, u32 first, u32 team, u32 end, float share) const {
#pragma unroll
    for (int i = 0; i < N; i++)
      if (first + i * team < end) to[first + i * team] = x[i] * share;
  }
};

template <int N>
DEVICE void softmax(const SoftmaxParams& p) {
  begin_kernel();
  const u32 rows = p.rows.get(), team = 1 << p.team_bits, teams = blockDim.x >> p.team_bits, member = threadIdx.x & (team - 1);
  const auto across_lanes = [&](float x, auto combine) {
#pragma unroll
    for (u32 step = WAVE / 2; step > 0; step /= 2)
      if (step < team) x = combine(x, shuffle_xor(x, step));
    return x;
  };
  for (u32 first = blockIdx.x * teams; first < rows; first += gridDim.x * teams) {
    const u32 row = first + (threadIdx.x >> p.team_bits), end = row < rows ? p.length : 0;
    Held<N> held;
    const float greatest = held.load(p.x + row * p.length, member, team, end);
    const float sum = held.weigh(team > WAVE ? block_max(greatest) : across_lanes(greatest, [](float a, float b) { return fmaxf(a, b); }));
    const float total = team > WAVE ? block_sum(sum) : across_lanes(sum, [](float a, float b) { return a + b; });
    held.store(p.out + row * p.length, member, team, end, 1 / total);
  }
}

KERNEL(softmax_1, SoftmaxParams, MAX_THREADS) { softmax<1>(p); }
KERNEL(softmax_4, SoftmaxParams, MAX_THREADS) { softmax<4>(p); }
KERNEL(softmax_16, SoftmaxParams, MAX_THREADS) { softmax<MOST_HELD>(p); }

// Calls visit(task, row, begin, end) for each of the block's segments.
template <class Visit>
DEVICE void each_segment(const SoftmaxParams& p, bool backwards, Visit visit) {
  begin_kernel();
  const u32 tasks = p.rows.get() * p.segments.value;
  for (u32 turn = blockIdx.x; turn < tasks; turn += gridDim.x) {
    const u32 task = backwards ? tasks - 1 - turn : turn;
    u32 row = task;
    const u32 begin = p.segments.peel(row) * p.segment_length;
    visit(task, row, begin, min(begin + p.segment_length, p.length));
  }
}

constexpr float LOWEST = -3.40282347e38f;  // as a greatest element, it gives -Inf no weight rather than NaN

KERNEL(weigh_segments, SoftmaxParams, BLOCK_THREADS) {
  each_segment(p, false, [&](u32 task, u32 row, u32 begin, u32 end) {
    float greatest = LOWEST;
    double total = 0;
    for (u32 first = begin + threadIdx.x; first < end; first += MOST_HELD * BLOCK_THREADS) {
      Held<MOST_HELD> held;
      const float raised = fmaxf(greatest, held.load(p.x + row * p.length, first, BLOCK_THREADS, end));
      total = total * expf(greatest - raised) + held.weigh(raised);
      greatest = raised;
    }
    const float overall = block_max(greatest), sum = block_sum(float(total) * expf(greatest - overall));
    if (threadIdx.x == 0) p.summaries[task] = make_float2(overall, sum);
  });
}

// It goes backwards, since what was read last is still in L2.
KERNEL(share_segments, SoftmaxParams, BLOCK_THREADS) {
  each_segment(p, true, [&](u32, u32 row, u32 begin, u32 end) {
    const float2* summaries = p.summaries + row * p.segments.value;
    float greatest = LOWEST, total = 0;
    for (u32 i = threadIdx.x; i < p.segments.value; i += BLOCK_THREADS) greatest = fmaxf(greatest, summaries[i].x);
    greatest = block_max(greatest);
    for (u32 i = threadIdx.x; i < p.segments.value; i += BLOCK_THREADS) total += summaries[i].y * expf(summaries[i].x - greatest);
    const float share = 1 / block_sum(total);
    for (u32 first = begin + threadIdx.x; first < end; first += MOST_HELD * BLOCK_THREADS) {
      Held<MOST_HELD> held;
      held.load(p.x + row * p.length, first, BLOCK_THREADS, end);
      held.weigh(greatest);
      held.store(p.out + row * p.length, first, BLOCK_THREADS, end, share);
    }
  });
}
