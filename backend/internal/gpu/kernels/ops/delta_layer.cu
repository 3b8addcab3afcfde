// fuse.DeltaLayer for a few tokens in one launch, with heads of 128 and four taps.
//
// A block has one head of a stretch. As in delta.cu, a team of eight lanes holds two columns of the
// state. Besides, each of the first 384 threads convolves a channel of the head's query, key or value,
// and each of the others makes the gates and norms an element of its result. Those pass through shared memory, so that
// a block takes only half of a multiprocessor's registers, and starts while a product still runs.
#include "ops/delta.cuh"
#include "ops/dot.cuh"

constexpr int SIZE = 128, THREADS = 4 * SIZE, TEAM = 8, COLUMNS = 2, QUADS = SIZE / TEAM / 4, KEPT = 3;

struct DeltaLayerParams {
  DeltaParams delta;  // whose rows are not yet convolved
  Slots recent;       // [KEPT][channels], the oldest row first
  const float* taps;
  const float* norm;
  const float* gate;
  u32* readers;  // [tokens][key heads]
  Count tokens;
  float epsilon;
  Func activation;
};

// A lane's rows of its team's columns.
struct Columns {
  float4 quads[COLUMNS][QUADS] = {};

  static DEVICE int column(int c) { return threadIdx.x / TEAM * COLUMNS + c; }
  static DEVICE int quad(int i) { return i * TEAM + threadIdx.x % TEAM; }

  // Calls visit with each of them, and its place in a slot.
  template <class Visit>
  DEVICE void each(const DeltaParams& p, i32 slot, Visit visit) {
    float4* const state = reinterpret_cast<float4*>(p.state[slot] + blockIdx.x * SIZE * SIZE);
#pragma unroll
    for (int i = 0; i < COLUMNS * QUADS; i++) visit(quads[i / QUADS][i % QUADS], state[column(i / QUADS) * (SIZE / 4) + quad(i % QUADS)]);
  }

  DEVICE void step(const DeltaParams& p, const float4 (&rows)[3][SIZE / 4], DeltaParams::Gates gates, float* results) {
    float q_squares = 0, k_squares = 0, overlap = 0, recalled[COLUMNS] = {}, read[COLUMNS] = {}, changes[COLUMNS];
#pragma unroll
    for (int i = 0; i < QUADS; i++) {
      const float4 q = rows[0][quad(i)], k = rows[1][quad(i)];
      q_squares += dot(q, q), k_squares += dot(k, k), overlap += dot(q, k);
#pragma unroll
      for (int c = 0; c < COLUMNS; c++) recalled[c] += dot(k, quads[c][i]), read[c] += dot(q, quads[c][i]);
    }
    const float decay = expf(gates.log_decay), q_scale = p.normalizer(wave_sum<TEAM>(q_squares)) * p.result_scale();
    const float k_scale = p.normalizer(wave_sum<TEAM>(k_squares));
    overlap = wave_sum<TEAM>(overlap);
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
      changes[c] = gates.rate * (reinterpret_cast<const float*>(rows[2])[column(c)] - wave_sum<TEAM>(recalled[c]) * (decay * k_scale)) * k_scale;
      const float result = (wave_sum<TEAM>(read[c]) * decay + overlap * changes[c]) * q_scale;
      if (threadIdx.x % TEAM == 0) results[column(c)] = result;
    }
#pragma unroll
    for (int i = 0; i < COLUMNS * QUADS; i++) quads[i % COLUMNS][i / COLUMNS] = quads[i % COLUMNS][i / COLUMNS] * decay + rows[1][quad(i / COLUMNS)] * changes[i % COLUMNS];
  }
};

KERNEL(delta_layer, DeltaLayerParams, THREADS, 2) {
  __shared__ float4 rows[3][SIZE / 4], results[SIZE / 4];
  __shared__ DeltaParams::Gates gates;
  __shared__ bool reads_last;
  const DeltaParams& d = p.delta;
  release_next();
  const Stretch stretch = d.division.of_token[blockIdx.y];
  if (blockIdx.y >= p.tokens.get() || stretch.first != int(blockIdx.y) || stretch.count == 0) return await_inputs();
  const int head = blockIdx.x, key_head = head % d.key_heads, part = threadIdx.x / SIZE, own = threadIdx.x % SIZE;
  const int channel = (part * d.key_heads + (part < 2 ? key_head : head)) * SIZE + own;
  const bool convolves = part < 3;

  Columns columns;
  float window[KEPT] = {};
  const float2 gate_weights = d.gate_weights(head);
  const float4 taps = convolves ? reinterpret_cast<const float4*>(p.taps)[channel] : make_float4(p.norm[own], gate_weights.x, gate_weights.y, 0);
  if (stretch.from != Stretch::FRESH) {
#pragma unroll
    for (int i = 0; i < KEPT; i++) window[i] = convolves ? p.recent[stretch.from][i * d.row_size + channel] : 0;
    columns.each(d, stretch.from, [](float4& held, const float4& stored) { held = stored; });
  }
  await_inputs();

  // The heads of one key head all read its rows of the slot, so only the last to have done so may overwrite them.
  u32 *const readers = p.readers + blockIdx.y * d.key_heads + key_head, earlier = 0;
#pragma unroll 1
  for (int token = stretch.first; token < stretch.first + stretch.count; token++) {
    const int at = (token * d.heads + head) * SIZE + own;
    const float x = convolves ? d.rows[token * d.row_size + channel] : p.gate[at];
    if (convolves) {
      reinterpret_cast<float*>(rows)[threadIdx.x] = activate(Func::SiLU, dot(taps, {window[0], window[1], window[2], x}));
      window[0] = window[1], window[1] = window[2], window[2] = x;
    } else {
      if (const DeltaParams::Gates made = d.gates(token, head, {taps.y, taps.z}); own == 0) gates = made;
      window[0] = taps.x * activate(p.activation, x);
    }
    __syncthreads();
    if (token == stretch.first && threadIdx.x == 0) earlier = atomicAdd(readers, 1u);
    columns.step(d, rows, gates, reinterpret_cast<float*>(results));
    __syncthreads();
    if (convolves) continue;
    const float factor = rsqrtf(wave_sum(sum_of_squares(results[lane_index()])) / SIZE + p.epsilon);
    d.out[at] = reinterpret_cast<float*>(results)[own] * factor * window[0];
  }
  columns.each(d, stretch.to, [](const float4& held, float4& stored) { stored = held; });
  if (threadIdx.x == 0 && (reads_last = int(earlier + 1) * d.key_heads == d.heads)) *readers = 0;
  __syncthreads();
  if (part == 2 || (convolves && reads_last))
#pragma unroll
    for (int i = 0; i < KEPT; i++) p.recent[stretch.to][i * d.row_size + channel] = window[i];
}
