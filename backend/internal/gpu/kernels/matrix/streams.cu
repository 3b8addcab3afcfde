// fuse.Streams. For a few tokens it is two launches, whose time is that of their trips to memory.
// So a wave has one K tile of weights unpacked before await_inputs(), and no block waits for another:
//
//   streams_down   a block has one stream, which it norms for itself, and one tile of Down. It
//                  leaves that stream's terms of the product. One more block for each stream opens it
//   streams_up     a block has 16 columns of every stream, and a wave a K tile of one stream's
//
// For more tokens, the usual products run between open_streams and close_streams.
// What is stored as normed has been multiplied by DownScale.
#include "matrix/unpack.cuh"
#include "ops/dot.cuh"
#include "ops/indexing.cuh"

constexpr int MAX_STREAMS = 4, WAVES = 16;

struct StreamParams {
  const float* input;
  const float* addend;  // or null, as are shares and sum then
  const float* shares;
  const float* norm;
  const float* gains;
  const float* inject;  // or null, as is next_shares then
  float* sum;
  float* mixed;
  float* next_shares;
  float* normed;    // [tokens][streams][width]
  float* injected;  // [tokens][streams][MAX_STREAMS]: each stream's terms of the product with inject
  float* terms;     // [tokens][streams][rank], or for close_streams the gates [tokens][streams][width]
  Weight weight;    // Down or Up
  Count tokens;
  i32 streams, width, rank, k_tiles;
  float epsilon, down_scale, inject_scale, share_scale;
};

DEVICE float4 four_at(const float* row, int column) { return *reinterpret_cast<const float4*>(row + column); }

// Adds up what each wave has posted in a column.
template <int Columns>
DEVICE float total(const float (&posts)[WAVES][Columns], int column) {
  float sum = 0;
#pragma unroll
  for (int wave = 0; wave < WAVES; wave++) sum += posts[wave][column];
  return sum;
}

// One stream of a token, on a block of WAVES waves. A thread has four columns of each STRIDE.
struct Stream {
  static constexpr int STRIDE = WAVES * K_TILE_COLUMNS;

  const StreamParams& p;
  const int token = blockIdx.x, index = blockIdx.y, row = token * p.streams + index, first = 4 * threadIdx.x;

  DEVICE float4 gain(int column) const { return four_at(p.norm, column) * four_at(p.gains, index * p.width + column) * p.down_scale; }

  DEVICE float4 sum_at(int column) const {
    const float4 input = four_at(p.input, row * p.width + column);
    return p.addend ? input + four_at(p.addend, token * p.width + column) * p.shares[row] : input;
  }

  DEVICE float norm_factor(float squares) const { return rsqrtf(__fdividef(squares, p.width) + p.epsilon); }
};

// Writes a stream's sum, its normed form and its terms of the next shares.
DEVICE void open_stream(const StreamParams& p) {
  __shared__ float posts[WAVES][MAX_STREAMS + 1];
  const Stream s = {p};
  const auto inject = [&](int i, int column) {
    return p.inject && i < p.streams && column < p.width ? four_at(p.inject, (i * p.streams + s.index) * p.width + column) : float4{};
  };
  // The first columns are read together with all else that the thread waits for.
  float4 first_injects[MAX_STREAMS];
#pragma unroll
  for (int i = 0; i < MAX_STREAMS; i++) first_injects[i] = inject(i, s.first);
  const int first = min(s.first, p.width - 4);
  const float4 first_gain = s.gain(first);
  await_inputs();
  const float4 first_sum = s.sum_at(first);
  const auto each = [&](auto visit) {
#pragma unroll 1
    for (int column = s.first; column < p.width; column += s.STRIDE) {
      const float4 sum = column == first ? first_sum : s.sum_at(column);
      visit(column, sum, sum * (column == first ? first_gain : s.gain(column)));
    }
  };
  float sums[MAX_STREAMS + 1] = {};  // the last is of squares
  each([&](int column, float4 sum, float4 gained) {
    if (p.sum) *reinterpret_cast<float4*>(p.sum + s.row * p.width + column) = sum;
    sums[MAX_STREAMS] += sum_of_squares(sum);
#pragma unroll
    for (int i = 0; i < MAX_STREAMS; i++) sums[i] += dot(gained, column == s.first ? first_injects[i] : inject(i, column));
  });
#pragma unroll
  for (int i = 0; i <= MAX_STREAMS; i++)
    if (const float sum = wave_sum(sums[i]); lane_index() == 0) posts[wave_index()][i] = sum;
  __syncthreads();
  const float factor = s.norm_factor(total(posts, MAX_STREAMS));
  each([&](int column, float4, float4 gained) { *reinterpret_cast<float4*>(p.normed + s.row * p.width + column) = gained * factor; });
  if (threadIdx.x < MAX_STREAMS) p.injected[s.row * MAX_STREAMS + threadIdx.x] = total(posts, threadIdx.x) * factor;
}

// Four lanes of a wave add up the terms of each stream's next share.
struct NextShare {
  const StreamParams& p;
  const int token;
  const bool wanted;  // of this wave
  const int index = lane_index() / MAX_STREAMS, source = lane_index() % MAX_STREAMS;
  const float term = wanted && max(index, source) < p.streams ? p.injected[(token * p.streams + source) * MAX_STREAMS + index] : 0;

  DEVICE void write() const {
    if (!wanted) return;
    const float score = wave_sum<MAX_STREAMS>(term) * __fdividef(p.inject_scale, p.down_scale);
    if (index < p.streams && source == 0) p.next_shares[token * p.streams + index] = sigmoid(score) * p.share_scale;
  }
};

// A wave's K tile of the weight, in F16 whatever its type.
struct Held {
  u32 steps[STEPS][4];
  float2 factors;

  DEVICE Held(const StreamParams& p, int tile, int k_tile) {
    const u32 k = tile * p.k_tiles + k_tile;
    factors = reinterpret_cast<const float2*>(p.weight.factors)[tile * (TILE_ROWS / 2) + lane_index() / 4];
    with_likely_format(p.weight.type, [&]<class F>(F) {
      const u8* span = p.weight.spans + F::span_at(k);
      KTile<F> weights;
      weights.load(span + F::codes_in_span(k), span + F::own_in_span(k), span + F::SHARED_IN_SPAN, invert_powers(factors));
#pragma unroll
      for (int step = 0; step < STEPS; step++) weights.unpack(steps[step], step);
    });
  }

  // Takes four columns from each lane, and gives the lanes with t = 0 the sums of their two rows.
  // In halves, the 16 bytes for steps 2j and 2j+1 of lane t are at 4j+t.
  DEVICE float2 multiply(float4 x, uint4 (&halves)[K_TILE_COLUMNS / 8]) const {
    const int lane = lane_index();
    const float power = power_for(wave_max_magnitude(magnitude(x)));
    x = x * invert_power(power);
    reinterpret_cast<uint2*>(halves)[lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2] = make_uint2(pack_f16(x.x, x.y), pack_f16(x.z, x.w));
    sync_wave();
    float c[2][4] = {};  // two chains of sums take half as long
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const uint4 v = halves[step / 2 * 4 + lane % 4];
      const u32 first = step % 2 ? v.z : v.x, second = step % 2 ? v.w : v.y;
      const u32(&a)[4] = steps[step];
#ifdef AMD_WAVE
      c[0][0] = dot_f16(a[2], second, dot_f16(a[0], first, c[0][0])), c[0][2] = dot_f16(a[3], second, dot_f16(a[1], first, c[0][2]));
#else
      mma_f16(c[step % 2], a, {first, second});
#endif
    }
    sync_wave();
#ifdef AMD_WAVE
    c[0][0] = wave_sum<4>(c[0][0]), c[0][2] = wave_sum<4>(c[0][2]);
#endif
    return make_float2((c[0][0] + c[1][0]) * power * factors.x, (c[0][2] + c[1][2]) * power * factors.y);
  }
};

KERNEL(streams_down, StreamParams, WAVES * WAVE, 2) {
  __shared__ uint4 halves[WAVES][K_TILE_COLUMNS / 8];
  __shared__ float posts[WAVES][TILE_ROWS + 1];  // the last is of squares
  release_next();
  if (blockIdx.x >= p.tokens.get()) return await_inputs();
  if (blockIdx.z == 0) return open_stream(p);
  const int tile = blockIdx.z - 1, wave = wave_index(), lane = lane_index();
  const Stream s = {p};
  float2 sums = {};
  float squares = 0;
  if (s.first >= p.width) await_inputs();
#pragma unroll 1
  for (int column = s.first; column < p.width; column += s.STRIDE) {
    const float4 gain = s.gain(column);
    const Held held(p, tile, (s.index * p.width + column) / K_TILE_COLUMNS);
    await_inputs();
    const float4 sum = s.sum_at(column);
    const float2 y = held.multiply(sum * gain, halves[wave]);
    sums.x += y.x, sums.y += y.y, squares += sum_of_squares(sum);
  }
  squares = wave_sum(squares);
  if (lane % 4 == 0) posts[wave][lane / 2] = sums.x, posts[wave][lane / 2 + 1] = sums.y;
  if (lane == 0) posts[wave][TILE_ROWS] = squares;
  __syncthreads();
  if (const int row = tile * TILE_ROWS + threadIdx.x; threadIdx.x < TILE_ROWS && row < p.rank)
    p.terms[s.row * p.rank + row] = total(posts, threadIdx.x) * s.norm_factor(total(posts, TILE_ROWS));
}

KERNEL(streams_up, StreamParams, WAVES * WAVE, 2) {
  __shared__ uint4 halves[WAVES][K_TILE_COLUMNS / 8];
  __shared__ float posts[WAVES][TILE_ROWS];
  release_next();
  const int token = blockIdx.y, wave = wave_index(), lane = lane_index();
  if (token >= p.tokens.get()) return await_inputs();
  const int column = blockIdx.x * TILE_ROWS + lane / MAX_STREAMS + wave * (WAVE / MAX_STREAMS), own = lane % MAX_STREAMS;
  const bool finishes = threadIdx.x < TILE_ROWS * MAX_STREAMS;  // a stream of a column
  const Held held(p, wave / p.k_tiles * (p.width / TILE_ROWS) + blockIdx.x, wave % p.k_tiles);
  const int at = wave % p.k_tiles * K_TILE_COLUMNS + 4 * lane;
  await_inputs();

  // Behind a branch each, these loads would wait for one another.
  float4 terms[MAX_STREAMS], low = {};
#pragma unroll
  for (int i = 0; i < MAX_STREAMS; i++) terms[i] = four_at(p.terms, (token * p.streams + min(i, p.streams - 1)) * p.rank + min(at, p.rank - 4));
  const float normed = finishes && own < p.streams ? p.normed[(token * p.streams + own) * p.width + column] : 0;
  const NextShare share = {p, token, p.inject && blockIdx.x == 0 && wave == blockDim.x / WAVE - 1};
#pragma unroll
  for (int i = 0; i < MAX_STREAMS; i++) low = low + terms[i] * float(i < p.streams && at < p.rank);
  const float2 sums = held.multiply(activate(Func::SiLU, low), halves[wave]);
  if (lane % 4 == 0) posts[wave][lane / 2] = sums.x, posts[wave][lane / 2 + 1] = sums.y;
  __syncthreads();
  share.write();
  if (!finishes) return;
  float score = 0;
  for (int k = 0; k < p.k_tiles && own < p.streams; k++) score += posts[own * p.k_tiles + k][column % TILE_ROWS];
  const float mixed = wave_sum<MAX_STREAMS>(sigmoid(score) * normed);
  if (own == 0) p.mixed[token * p.width + column] = __fdividef(mixed, p.streams * p.down_scale);
}

KERNEL(open_streams, StreamParams, WAVES * WAVE, 2) {
  release_next();
  if (blockIdx.x >= p.tokens.get()) return await_inputs();
  open_stream(p);
}

// A block has a token.
KERNEL(close_streams, StreamParams, WAVES * WAVE) {
  begin_kernel();
  const int token = blockIdx.x;
  if (token >= p.tokens.get()) return;
  NextShare{p, token, p.inject && wave_index() == 0}.write();
  for (int column = 4 * threadIdx.x; column < p.width; column += 4 * blockDim.x) {
    float4 sum = {};
    for (int row = token * p.streams; row < (token + 1) * p.streams; row++) sum = sum + four_at(p.terms, row * p.width + column) * four_at(p.normed, row * p.width + column);
    *reinterpret_cast<float4*>(p.mixed + token * p.width + column) = sum * (1 / (p.streams * p.down_scale));
  }
}
