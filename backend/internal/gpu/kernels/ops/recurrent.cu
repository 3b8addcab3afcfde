// The Division of a batch, and the short convolution.
#include "ops/functions.cuh"
#include "ops/indexing.cuh"
#include "ops/recurrence.cuh"
#include "ops/runs.cuh"

struct DivideParams {
  const i32* from;
  const i32* to;
  Division division;
  Runs runs;
  Count tokens;
  Fault fault;
  i32 slots;
  i32 least_long;  // tokens of a long stretch
};

DEVICE bool has_slots(const DivideParams& p, int token) {
  return u32(p.to[token]) < u32(p.slots) && (p.from[token] == Stretch::FRESH || u32(p.from[token]) < u32(p.slots));
}

DEVICE Stretch stretch_of(const DivideParams& p, int run) {
  const int first = p.runs.starts[run];
  return has_slots(p, first) ? Stretch{first, p.runs.starts[run + 1] - first, p.from[first], p.to[first]} : Stretch{first, 0, 0, 0};
}

// On one block. Short stretches are listed from the end backward.
KERNEL(divide_tokens, DivideParams, MAX_THREADS) {
  await_inputs();
  const Division& d = p.division;
  const int tokens = p.tokens.get(), runs = p.runs.find(tokens, [&](int i) { return p.to[i] == p.to[i - 1]; });
  for (int i = threadIdx.x; i < tokens; i += blockDim.x) {
    if (!has_slots(p, i)) p.fault.raise();
    d.of_token[i] = stretch_of(p, p.runs.of_token[i]);
  }

  int longs = 0, chunks = 0;
  for (int first = 0; first < runs; first += blockDim.x) {
    const int run = first + threadIdx.x;
    const Stretch stretch = run < runs ? stretch_of(p, run) : Stretch{};
    const int own_chunks = stretch.count >= p.least_long ? ceil_div(stretch.count, CHUNK) : 0;
    const Scan<int> is_long = block_scan<int>(own_chunks > 0), chunk = block_scan(own_chunks);
    const int longs_before = longs + is_long.before, chunks_before = chunks + chunk.before;
    if (run < runs) d.stretches[own_chunks > 0 ? longs_before : runs - 1 - (run - longs_before)] = stretch;
    if (own_chunks > 0) d.first_chunks[longs_before] = chunks_before;
    for (int c = 0; c < own_chunks; c++) d.chunks[chunks_before + c] = {stretch.first + c * CHUNK, min(stretch.count - c * CHUNK, CHUNK)};
    longs += is_long.total;
    chunks += chunk.total;
  }
  if (threadIdx.x == 0) *d.counts = {runs, longs, chunks};
}

struct ShortConvParams {
  Slots state;  // [taps - 1][channels], the oldest row first
  const float* x;
  const float* weight;
  const float* bias;  // or null
  float* out;
  const Stretch* stretches;  // of each token
  Count tokens;
  i32 channels, taps;
  i32 strip;  // consecutive tokens of a block, which find each other's rows in the cache
  i32 early;  // whether the state and the weight may be read before await_inputs
  Func activation;
};

// A thread has Width channels, with their weights and a window of rows in registers,
// both by age. Whoever has a stretch's first token does all that touches the state,
// so that a slot can be rewritten in place.
template <int MaxTaps, int Width>
struct Convolver {
  struct __align__(4 * Width) Row { float x[Width]; };

  const ShortConvParams& p;
  const int taps, channel;
  Row weights[MaxTaps] = {}, window[MaxTaps] = {}, bias = {};

  template <class Visit>
  DEVICE void for_ages(int youngest, Visit visit) {
#pragma unroll
    for (int age = MaxTaps - 1; age >= 0; age--)
      if (youngest <= age && age < taps) visit(age);
  }

  DEVICE Row input(int token) const { return *reinterpret_cast<const Row*>(p.x + token * p.channels + channel); }
  DEVICE Row& kept(i32 slot, int age) const { return *reinterpret_cast<Row*>(p.state[slot] + (taps - 1 - age) * p.channels + channel); }

  DEVICE void emit(int token) {
    Row y = bias;
#pragma unroll
    for (int c = 0; c < Width; c++) {
      for_ages(0, [&](int age) { y.x[c] += weights[age].x[c] * window[age].x[c]; });
      if (p.activation == Func::SiLU) y.x[c] = activate(Func::SiLU, y.x[c]);
    }
    *reinterpret_cast<Row*>(p.out + token * p.channels + channel) = y;
  }

  DEVICE void open(const Stretch& stretch) {
    for_ages(1, [&](int age) { window[age] = stretch.from == Stretch::FRESH ? Row{} : kept(stretch.from, age); });
    await_inputs();
    for (int i = 0; i < min(stretch.count, max(taps - 1, 1)); i++) {
      window[0] = input(stretch.first + i);
      emit(stretch.first + i);
      for_ages(1, [&](int age) { window[age] = window[max(age - 1, 0)]; });
    }
    if (stretch.count >= taps) for_ages(1, [&](int age) { window[age] = input(stretch.first + stretch.count - age); });
    for_ages(1, [&](int age) { kept(stretch.to, age) = window[age]; });
  }

  DEVICE void run() {
    if (!p.early) await_inputs();
#pragma unroll
    for (int c = 0; c < Width; c++) for_ages(0, [&](int age) { weights[age].x[c] = p.weight[(channel + c + 1) * taps - 1 - age]; });
    if (p.bias) bias = *reinterpret_cast<const Row*>(p.bias + channel);
    const int first = blockIdx.x * p.strip, end = min(first + p.strip, int(p.tokens.get()));
    for (int token = first; token < end; token++) {
      const Stretch stretch = p.stretches[token];
      if (stretch.count == 0) continue;
      if (token == stretch.first) {
        open(stretch);
      } else if (token - stretch.first >= taps - 1) {
        await_inputs();
        for_ages(0, [&](int age) { window[age] = input(token - age); });
        emit(token);
      }
    }
  }
};

template <int MaxTaps, int Width>
DEVICE void convolve(const ShortConvParams& p, int taps) {
  release_next();
  const int channel = (blockIdx.y * blockDim.x + threadIdx.x) * Width;
  if (channel < p.channels) Convolver<MaxTaps, Width>{p, taps, channel}.run();
  if (blockIdx.x == 0) await_inputs();
}

KERNEL(short_conv_4, ShortConvParams, BLOCK_THREADS) { convolve<4, 4>(p, 4); }
KERNEL(short_conv, ShortConvParams, BLOCK_THREADS) { convolve<10, 1>(p, p.taps); }
