// Flash attention without a KV cache on AMD's matrix cores. A block has 64 rows, 16 on each of four
// wavefronts, and takes 32 keys at a time. The products are transposed as in prefill.cu, so that all
// of a lane's results belong to one row.
#include "amd/core.cuh"
#include "ops/uncached.cuh"

constexpr int WAVEFRONTS = 4, THREADS = WAVEFRONTS * AMD_WAVE, ROWS = WAVEFRONTS * Core::SIDE, KEYS = 2 * Core::SIDE;

// Merging the sums of a larger head would spill registers, so its keys are never split.
constexpr int MAX_SPLIT_SIZE = 64;

template <int Size>
struct Attender {
  static constexpr int WIDE = Size + CORE_PADDING, NARROW = KEYS + CORE_PADDING;

  struct __align__(16) Shared {
    f16 queries[ROWS][WIDE];
    union {
      f16 keys[KEYS][WIDE];
      f16 values[Size][NARROW];
    };
    f16 weights[ROWS][NARROW];
    float parts[ROWS][Core::GROUPS];
  };

  const UncachedParams& p;
  const Task<ROWS, KEYS>& task;
  Shared& shared;
  const int first_own = threadIdx.x / AMD_WAVE * Core::SIDE, own = first_own + Core::column(), row = task.first_row + own;
  const bool present = row < task.rows;
  const float unit = p.score_unit();

  Core mixed[Size / Core::SIDE];
  float greatest[1] = {LOWEST}, total[1] = {};

  // Combines what the lanes of a row hold. A barrier must come before the next call.
  template <class Combine>
  DEVICE float across_row(float x, Combine combine) const {
    shared.parts[own][Core::group()] = x;
    __syncthreads();
    x = shared.parts[own][0];
#pragma unroll
    for (int i = 1; i < Core::GROUPS; i++) x = combine(x, shared.parts[own][i]);
    return x;
  }

  // Hands each 16 bytes of some keys or values to store(key, column, chunk), with zeros past their ends.
  template <class Store>
  DEVICE void stage(const HalfOperand& side, int first, Store store) const {
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < KEYS * Size / 8; i += THREADS) {
      const int key = i / (Size / 8), column = i % (Size / 8) * 8;
      const f16* from = task.first_of(side) + u64(first + key) * side.stride + column;
      store(key, column, first + key < task.end && column < p.padded_size ? *reinterpret_cast<const uint4*>(from) : uint4{});
    }
    __syncthreads();
  }

  DEVICE void weigh(int first) {
    stage(p.keys, first, [&](int key, int column, uint4 chunk) { *reinterpret_cast<uint4*>(&shared.keys[key][column]) = chunk; });
    Core scores[2];
#pragma unroll 2
    for (int k = 0; k < Size; k += Core::SIDE)
#pragma unroll
      for (int i = 0; i < 2; i++) scores[i].multiply<WIDE, WIDE>(shared.keys[i * Core::SIDE] + k, shared.queries[first_own] + k);

    const auto key_of = [](int i) { return i / Core::OWN * Core::SIDE + Core::row(i % Core::OWN); };
    const int radius = p.visibility.radius, begin = radius ? max(task.token(row) - radius, 0) : 0;
    const int end = present ? min(task.end_for(row), radius ? task.token(row) + radius + 1 : task.end) : 0;
    const u32 seen = max(end - begin, 0);
    float x[2 * Core::OWN], raised = greatest[0];
#pragma unroll
    for (int i = 0; i < 2 * Core::OWN; i++) {
      const int key = first + key_of(i);
      x[i] = scores[i / Core::OWN].sums[i % Core::OWN] * unit;
      if (u32(key - begin) >= seen) x[i] = -INF;
      else if (p.visibility.mask) x[i] += mask_in_base_2(task.mask(row)[key]);
      raised = fmaxf(raised, x[i]);
    }
    raised = across_row(raised, [](float a, float b) { return fmaxf(a, b); });
    const float decay = fast_exp2(greatest[0] - raised);
    greatest[0] = raised;
    total[0] *= decay;
#pragma unroll
    for (int i = 0; i < 2 * Core::OWN; i++) {
      const float weight = fast_exp2(x[i] - raised);
      total[0] += weight;
      shared.weights[own][key_of(i)] = to_f16(weight);
    }
#pragma unroll
    for (Core& core : mixed) core.sums *= decay;
  }

  DEVICE void mix(int first) {
    stage(p.values, first, [&](int key, int column, uint4 chunk) {
      const u32 pairs[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
      for (int i = 0; i < 8; i++) shared.values[column + i][key] = {u16(pairs[i / 2] >> i % 2 * 16)};
    });
#pragma unroll
    for (int i = 0; i < Size / Core::SIDE; i++)
#pragma unroll
      for (int k = 0; k < KEYS; k += Core::SIDE) mixed[i].template multiply<NARROW, NARROW>(shared.values[i * Core::SIDE] + k, shared.weights[first_own] + k);
  }

  DEVICE void run() {
    for (int c = Core::group(); c < Size; c += Core::GROUPS)
      shared.queries[own][c] = to_f16(present && c < p.padded_size ? to_float(task.query(row)[c]) * p.mantissa : 0);
    for (int first = task.begin; first < task.end; first += KEYS) weigh(first), mix(first);
    float sums[Size / Core::GROUPS];
#pragma unroll
    for (int i = 0; i < Size / Core::GROUPS; i++) sums[i] = mixed[i / Core::OWN].sums[i % Core::OWN];
    const auto sum = [&](int, int i) -> float& { return sums[i]; };
    if constexpr (Size <= MAX_SPLIT_SIZE)
      if (!merge_splits<1, Size / Core::GROUPS>(p, greatest, total, sum)) return;
    const float share = task.share(across_row(total[0], [](float a, float b) { return a + b; }));
#pragma unroll
    for (int i = 0; i < Size / Core::GROUPS; i++) {
      const int column = i / Core::OWN * Core::SIDE + Core::row(i % Core::OWN);
      if (!present || column >= p.size) continue;
      if (p.half_out) p.half_out[task.out_offset(row) + column] = to_f16(sum(0, i) * share);
      else p.out[task.out_offset(row) + column] = sum(0, i) * share * *p.values.scale;
    }
  }
};

template <int Size>
DEVICE void attend(const UncachedParams& p) {
  __shared__ typename Attender<Size>::Shared shared;
  begin_kernel();
  p.visibility.check_ends();
  const Task<ROWS, KEYS> task(p);
  if (task.first_row < task.rows) Attender<Size>{p, task, shared}.run();
}

KERNEL(attend_any_64, UncachedParams, THREADS) { attend<64>(p); }
KERNEL(attend_any_128, UncachedParams, THREADS) { attend<128>(p); }
KERNEL(attend_any_256, UncachedParams, THREADS) { attend<256>(p); }
