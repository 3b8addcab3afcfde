// Reductions and running sums along the lines of a value [outer][size][inner].
#include "ops/block.cuh"
#include "ops/functions.cuh"
#include "ops/indexing.cuh"
#include "ops/order.cuh"

struct Lines {
  Count count, size;
  u32 inner;

  DEVICE u32 start(u32 line) const { return line / inner * u32(size.get()) * inner + line % inner; }
};

// In the order of op.Reduction.
enum class Reduction : i32 { Sum, Mean, Max, Min, ArgMax };

// The reduction of some of a line's elements.
struct Partial {
  float value;
  u32 index;

  static DEVICE Partial of_nothing(Reduction kind) {
    return {kind <= Reduction::Mean ? 0 : kind == Reduction::Min ? INF : -INF, ~0u};
  }

  DEVICE void add(Reduction kind, Partial other) {
    if (kind <= Reduction::Mean) value += other.value;
    else if (kind == Reduction::Max) value = strict_max(value, other.value);
    else if (kind == Reduction::Min) value = strict_min(value, other.value);
    else if (ranking(order_key(other.value), other.index) > ranking(order_key(value), index)) *this = other;
  }
};

struct ReduceParams {
  const float* x;
  u32* out;
  Partial* partials;  // [gridDim.y][threads of all blocks along x], when gridDim.y > 1
  u32* arrivals;      // for each blockIdx.x
  Lines lines;
  Reduction kind;
  u32 team;  // threads of a block that share a line: a power of two
};

// A line is divided among a team in each of gridDim.y blocks. Neighbouring threads
// read neighbouring elements: of one line if inner is 1, and else of several.
KERNEL(reduce, ReduceParams, BLOCK_THREADS) {
  begin_kernel();
  __shared__ Partial shared[BLOCK_THREADS];
  const u32 teams = BLOCK_THREADS / p.team, spacing = p.lines.inner == 1 ? 1 : teams;
  const u32 member = threadIdx.x / spacing % p.team;
  const u32 line = blockIdx.x * teams + (p.lines.inner == 1 ? threadIdx.x / p.team : threadIdx.x % teams);
  const u32 size = p.lines.size.get();
  const bool active = line < p.lines.count.get();

  Partial mine = Partial::of_nothing(p.kind);
  if (active) {
    const float* x = p.x + p.lines.start(line);
#pragma unroll 4
    for (u32 i = blockIdx.y * p.team + member; i < size; i += gridDim.y * p.team) mine.add(p.kind, {x[i * p.lines.inner], i});
  }
  if (gridDim.y > 1) {
    const auto partial = [&](u32 y) { return p.partials + (y * gridDim.x + blockIdx.x) * BLOCK_THREADS + threadIdx.x; };
    *partial(blockIdx.y) = mine;
    if (!arrives_last(p.arrivals + blockIdx.x, gridDim.y)) return;
    mine = Partial::of_nothing(p.kind);
    for (u32 y = 0; y < gridDim.y; y++) mine.add(p.kind, {load_fresh(&partial(y)->value), load_fresh(&partial(y)->index)});
  }
  for (u32 half = p.team / 2; half > 0; half /= 2) {
    if (member / half == 1) shared[threadIdx.x] = mine;
    __syncthreads();
    if (member < half) mine.add(p.kind, shared[threadIdx.x + half * spacing]);
  }
  if (!active || member > 0) return;
  if (p.kind == Reduction::ArgMax) p.out[line] = size > 0 ? mine.index : 0;
  else p.out[line] = __float_as_uint(p.kind == Reduction::Mean ? mine.value / size : mine.value);
}

// Running sums are doubles, since their error would otherwise grow with the line.
struct CumSumParams {
  const float* x;
  float* out;
  Lines lines;
};

KERNEL(cumsum_by_thread, CumSumParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 size = p.lines.size.get();
  for (u32 line : grid_range(p.lines.count.get())) {
    double sum = 0;
    for (u32 i = 0, at = p.lines.start(line); i < size; i++, at += p.lines.inner) p.out[at] = sum += p.x[at];
  }
}

KERNEL(cumsum_by_block, CumSumParams, MAX_THREADS) {
  begin_kernel();
  const u32 lines = p.lines.count.get(), size = p.lines.size.get();
  for (u32 line = blockIdx.x; line < lines; line += gridDim.x) {
    double carried = 0;
    for (u32 first = 0; first < size; first += blockDim.x) {
      const u32 i = first + threadIdx.x, at = p.lines.start(line) + i * p.lines.inner;
      const double x = i < size ? p.x[at] : 0;
      const Scan<double> scan = block_scan(x);
      if (i < size) p.out[at] = carried + scan.before + x;
      carried += scan.total;
    }
  }
}
