// Mamba-2, token by token in F32. A slot is [heads][head_size][state_size].
//
// A team of lanes holds two columns of a head's state for a whole stretch, 16 rows of each on
// every lane, so the state crosses the bus once each way. A token then costs three
// instructions for each element, which is little enough that prompts need no chunked form.
// A block's inputs pass through shared memory for several tokens at a time.
#include "ops/functions.cuh"
#include "ops/recurrence.cuh"

constexpr int THREADS = 128, COLUMNS = 2, ROWS = 16;

struct SelectiveScanParams {
  Slots state;
  const float* x;
  const float* gates;
  const float* bc;
  const float* steps;
  const float* a;
  const float* d;
  float* out;
  Division division;
  i32 heads, groups, state_size, head_size;  // the state's size is a multiple of 4
  i32 early;                                 // whether the state may be read before await_inputs
};

template <int Team>
struct Scanner {
  static constexpr int QUADS = Team * ROWS / 4, BLOCK_COLUMNS = THREADS / Team * COLUMNS, TOKENS = 256 / Team, BATCH = 4;

  struct Shared {
    float4 bc[TOKENS][2][QUADS];
    float x[TOKENS][BLOCK_COLUMNS], z[TOKENS][BLOCK_COLUMNS], sums[TOKENS][BLOCK_COLUMNS];
    float2 gates[TOKENS];  // Δ and the decay
  };

  const SelectiveScanParams& p;
  const Stretch stretch;
  Shared& shared;
  const int blocks = ceil_div(p.head_size, BLOCK_COLUMNS), head = blockIdx.x / blocks, first_column = blockIdx.x % blocks * BLOCK_COLUMNS;
  const int member = threadIdx.x % Team, own = threadIdx.x / Team * COLUMNS;
  float4 columns[COLUMNS][ROWS / 4] = {};

  template <class Visit>
  DEVICE void for_state(i32 slot, Visit visit) {
#pragma unroll
    for (int i = 0; i < COLUMNS * ROWS / 4; i++) {
      const int c = i / (ROWS / 4), quad = i % (ROWS / 4), column = first_column + own + c, row = 4 * (quad * Team + member);
      if (column < p.head_size && row < p.state_size)
        visit(columns[c][quad], *reinterpret_cast<float4*>(p.state[slot] + (head * p.head_size + column) * p.state_size + row));
    }
  }

  // Visits the block's elements of x for some tokens, with their place in it.
  template <class Visit>
  DEVICE void for_elements(int first, int count, Visit visit) const {
#pragma unroll 8
    for (int i = threadIdx.x; i < count * BLOCK_COLUMNS; i += THREADS) {
      const int token = i / BLOCK_COLUMNS, column = i % BLOCK_COLUMNS;
      visit(token, column, first_column + column < p.head_size, ((first + token) * p.heads + head) * p.head_size + first_column + column);
    }
  }

  DEVICE void stage(int first, int count) const {
    const float* bc = p.bc + (2 * first * p.groups + head / (p.heads / p.groups)) * p.state_size;
#pragma unroll 8
    for (int i = threadIdx.x; i < count * 2 * QUADS; i += THREADS) {
      const int row = 4 * (i % QUADS);
      shared.bc[i / (2 * QUADS)][i / QUADS % 2][i % QUADS] = row < p.state_size ? *reinterpret_cast<const float4*>(bc + i / QUADS * p.groups * p.state_size + row) : float4{};
    }
    for_elements(first, count, [&](int token, int column, bool present, int at) {
      shared.x[token][column] = present ? p.x[at] : 0, shared.z[token][column] = present ? p.gates[at] : 0;
    });
    if (int(threadIdx.x) < count) {
      const float step = softplus(p.steps[(first + threadIdx.x) * p.heads + head]);
      shared.gates[threadIdx.x] = make_float2(step, expf(step * p.a[head]));
    }
  }

  // Gives the lane's share of each column's result.
  DEVICE void step(int token, float* sums) {
    const float2 gates = shared.gates[token];
    float inputs[COLUMNS];
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) inputs[c] = shared.x[token][own + c] * gates.x, sums[c] = 0;
#pragma unroll
    for (int quad = 0; quad < ROWS / 4; quad++) {
      const float4 b = shared.bc[token][0][quad * Team + member], read = shared.bc[token][1][quad * Team + member];
#pragma unroll
      for (int c = 0; c < COLUMNS; c++) {
        float4& s = columns[c][quad];
        s = make_float4(s.x * gates.y + b.x * inputs[c], s.y * gates.y + b.y * inputs[c], s.z * gates.y + b.z * inputs[c], s.w * gates.y + b.w * inputs[c]);
        sums[c] = fmaf(s.x, read.x, fmaf(s.y, read.y, fmaf(s.z, read.z, fmaf(s.w, read.w, sums[c]))));
      }
    }
  }

  // The team adds up several tokens' results at once. In each round a lane keeps half of those that it has.
  template <int Count>
  DEVICE void steps(int first) {
    constexpr int RESULTS = Count * COLUMNS;
    float sums[RESULTS];
#pragma unroll
    for (int i = 0; i < Count; i++) step(first + i, sums + i * COLUMNS);
#pragma unroll
    for (int half = RESULTS / 2; half > 0; half /= 2)
#pragma unroll
      for (int i = 0; i < RESULTS / 2; i++)
        if (i < half) sums[i] = (member & half ? sums[half + i] : sums[i]) + shuffle_xor(member & half ? sums[i] : sums[half + i], half);
#pragma unroll
    for (int apart = RESULTS; apart < Team; apart *= 2) sums[0] += shuffle_xor(sums[0], apart);
    if (member < RESULTS) shared.sums[first + member / COLUMNS][own + member % COLUMNS] = sums[0];
  }

  DEVICE void run() {
    if (!p.early) await_inputs();
    if (stretch.from != Stretch::FRESH) for_state(stretch.from, [](float4& held, float4& kept) { held = kept; });
    await_inputs();
    const float skip = p.d[head];
    for (int first = stretch.first, end = first + stretch.count; first < end; first += TOKENS) {
      const int count = min(end - first, TOKENS);
      stage(first, count);
      __syncthreads();
#pragma unroll 1
      for (int token = 0; token + BATCH <= count; token += BATCH) steps<BATCH>(token);
#pragma unroll 1
      for (int token = count - count % BATCH; token < count; token++) steps<1>(token);
      __syncthreads();
      // A thread has the same elements here as in the next stage, so that needs no barrier.
      for_elements(first, count, [&](int token, int column, bool present, int at) {
        if (present) p.out[at] = (shared.sums[token][column] + skip * shared.x[token][column]) * activate(Func::SiLU, shared.z[token][column]);
      });
    }
    for_state(stretch.to, [](float4& held, float4& kept) { kept = held; });
  }
};

// Each block keeps its head and columns, and takes turns at the stretches.
template <int Team>
DEVICE void scan(const SelectiveScanParams& p) {
  __shared__ typename Scanner<Team>::Shared shared;
  release_next();
  for (int i = blockIdx.y; i < p.division.counts->stretches; i += gridDim.y)
    if (const Stretch stretch = p.division.stretches[i]; stretch.count > 0) Scanner<Team>{p, stretch, shared}.run();
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(scan_128, SelectiveScanParams, THREADS, 4) { scan<8>(p); }
KERNEL(scan_256, SelectiveScanParams, THREADS, 4) { scan<16>(p); }
