// Products with packed weights on AMD cards. narrow rounds the tokens to F16, and
// then dot multiplies a few of them with packed dot products, or tiled more on
// the matrix cores. Both unpack weights as the kernels under matrix/ do.
#include "amd/core.cuh"
#include "amd/unpacked.cuh"
#include "matrix/product.cuh"
#include "ops/block.cuh"

constexpr int THREADS = 256, WAVES = THREADS / WAVE;

struct LinearParams {
  Input in;
  Products products;
  f16* halves;    // [tokens][K tiles × 128], padded with zeros
  float* scales;  // [tokens]: what a product of the halves must be multiplied by

  DEVICE int padded() const { return products.k_tiles * K_TILE_COLUMNS; }
  DEVICE const uint4* chunks(int token, int k_tile) const { return reinterpret_cast<const uint4*>(halves + i64(token) * padded() + k_tile * K_TILE_COLUMNS); }
};

// A block does one token. The norm's division goes into its scale, with the power
// of two that brings the row within F16.
KERNEL(narrow, LinearParams, THREADS) {
  await_inputs();
  if (blockIdx.x >= p.in.tokens.get()) return;
  const float* x = p.in.data + i64(blockIdx.x) * p.in.columns;
  const auto weighed = [&](int i) { return i >= p.in.columns ? 0 : p.in.norm ? x[i] * p.in.norm[i] : x[i]; };
  float peak = 0, squares = 0;
  for (int i = threadIdx.x; i < p.in.columns; i += THREADS) {
    squares += x[i] * x[i];
    peak = fmaxf(peak, fabsf(weighed(i)));
  }
  const float power = power_for(block_max(peak)), scale = power * p.in.norm_factor(block_sum(squares));
  for (int i = threadIdx.x; i < p.padded(); i += THREADS) p.halves[i64(blockIdx.x) * p.padded() + i] = to_f16(weighed(i) * invert_power(power));
  if (threadIdx.x == 0) p.scales[blockIdx.x] = scale;
}

// The tiles of a block, in pairs: a gate's tile with its partner's, or two neighbours.
struct Pairs {
  const LinearParams& p;
  const int product, first;

  DEVICE Pairs(const LinearParams& p, int each)
      : p(p), product(p.products.index_of(blockIdx.x)), first((blockIdx.x - p.products.each[product].first_block) * each) {}

  DEVICE const Product& side(int i) const { return p.products.each[p.products.gated ? i : product]; }
  DEVICE int tile(int pair, int i) const { return p.products.gated ? first + pair : 2 * (first + pair) + i; }

  // Unpacks a wave's share of a K tile. A tile past the end repeats the last one.
  template <class F>
  DEVICE void unpack(u32 (&a)[STEPS][4], int pair, int i, int index) const {
    const Weight& w = side(i).weight;
    const u32 held = min(tile(pair, i), (w.rows - 1) / TILE_ROWS);
    const u8* span = w.spans + F::span_at(held * p.products.k_tiles + index);
    const float2 factors = reinterpret_cast<const float2*>(w.factors)[held * (TILE_ROWS / 2) + lane_index() / 4];
    KTile<F> k_tile;
    k_tile.load(span + F::codes_in_span(index), span + F::own_in_span(index), span + F::SHARED_IN_SPAN, invert_powers(factors));
#pragma unroll
    for (int step = 0; step < STEPS; step++) k_tile.unpack(a[step], step);
  }

  // Takes the sums of one token with one row of each of a pair's tiles.
  DEVICE void finish(int pair, int row_in_tile, int token, float first_sum, float second_sum) const {
    const int rows = side(0).weight.rows;
    const auto product_at = [&](int i, int row, float sum) {
      return sum * side(i).weight.factors[row] * p.scales[token] + (side(i).bias ? side(i).bias[row] : 0);
    };
#pragma unroll 1
    for (int i = 0; i < (p.products.gated ? 1 : 2); i++) {
      const int row = tile(pair, i) * TILE_ROWS + row_in_tile;
      if (row >= rows) return;
      const i64 at = i64(token) * rows + row;
      const float y = activate(p.products.activation, product_at(i, row, i ? second_sum : first_sum));
      side(0).out[at] = p.products.gated ? y * product_at(1, row, second_sum) : p.products.residual ? y + p.products.residual[at] : y;
    }
  }
};

constexpr int DOT_TOKENS = 4;

// A block takes one pair, and blockIdx.y says which tokens. Even waves have its first
// tile and odd ones its second, and four waves take turns at a tile's K tiles.
KERNEL(dot, LinearParams, THREADS) {
  __shared__ float posted[WAVES][DOT_TOKENS][TILE_ROWS];
  await_inputs();
  const int first_token = blockIdx.y * DOT_TOKENS, tokens = min(int(p.in.tokens.get()) - first_token, DOT_TOKENS);
  if (tokens <= 0) return;
  const Pairs pairs(p, 1);
  const int g = lane_index() / 4, t = lane_index() % 4;

  float sums[DOT_TOKENS][2] = {};
  with_format(pairs.side(0).weight.type, [&]<class F>(F) {
    for (int index = wave_index() / 2; index < p.products.k_tiles; index += WAVES / 2) {
      u32 a[STEPS][4];
      pairs.unpack<F>(a, 0, wave_index() % 2, index);
#pragma unroll
      for (int token = 0; token < DOT_TOKENS; token++) {
        if (token >= tokens) break;
#pragma unroll
        for (int step = 0; step < STEPS; step += 2) {
          const uint4 x = p.chunks(first_token + token, index)[4 * t + step / 2];
#pragma unroll
          for (int r = 0; r < 2; r++) {
            float& sum = sums[token][r];
            sum = dot_f16(a[step][2 + r], x.y, dot_f16(a[step][r], x.x, sum));
            sum = dot_f16(a[step + 1][2 + r], x.w, dot_f16(a[step + 1][r], x.z, sum));
          }
        }
      }
    }
  });
#pragma unroll
  for (int i = 0; i < 2 * DOT_TOKENS; i++) {
    const float sum = wave_sum<4>(sums[i / 2][i % 2]);
    if (t == 0) posted[wave_index()][i / 2][2 * g + i % 2] = sum;
  }
  __syncthreads();
  const int token = threadIdx.x / TILE_ROWS, row = threadIdx.x % TILE_ROWS;
  if (token >= tokens) return;
  float totals[2] = {};
#pragma unroll
  for (int wave = 0; wave < WAVES; wave++) totals[wave % 2] += posted[wave][token][row];
  pairs.finish(0, row, first_token + token, totals[0], totals[1]);
}

constexpr int TILED_PAIRS = WAVES / 2, TILED_TOKENS = 64;

// A block takes four pairs and 64 tokens through shared memory, a K tile at a time.
// Each wave unpacks one tile, and each wavefront multiplies one pair by all of the
// tokens, or by half of them where wavefronts are narrow and twice as many.
KERNEL(tiled, LinearParams, THREADS) {
  constexpr int PITCH = K_TILE_COLUMNS + CORE_PADDING, CHUNKS = K_TILE_COLUMNS / 8;
  constexpr int FRAGMENTS = TILED_TOKENS / Core::SIDE * TILED_PAIRS * AMD_WAVE / THREADS;  // of 16 tokens, for a wavefront
  __shared__ __align__(16) f16 weights[WAVES][TILE_ROWS][PITCH], rows[TILED_TOKENS][PITCH];
  await_inputs();
  const Pairs pairs(p, TILED_PAIRS);
  const int wavefront = threadIdx.x / AMD_WAVE, pair = wavefront % TILED_PAIRS, first_row = wavefront / TILED_PAIRS * FRAGMENTS * Core::SIDE;
  const int tokens = p.in.tokens.get();

  for (int first_token = blockIdx.y * TILED_TOKENS; first_token < tokens; first_token += gridDim.y * TILED_TOKENS) {
    Core cores[FRAGMENTS][2];
    for (int index = 0; index < p.products.k_tiles; index++) {
      u32 a[STEPS][4];
      with_format(pairs.side(0).weight.type, [&]<class F>(F) { pairs.unpack<F>(a, wave_index() / 2, wave_index() % 2, index); });
      __syncthreads();
      store_k_tile(weights[wave_index()], a);
#pragma unroll
      for (int row = threadIdx.x / CHUNKS, i = 0; i < TILED_TOKENS * CHUNKS / THREADS; i++, row += THREADS / CHUNKS)
        reinterpret_cast<uint4*>(rows[row])[threadIdx.x % CHUNKS] = p.chunks(min(first_token + row, tokens - 1), index)[threadIdx.x % CHUNKS];
      __syncthreads();
#pragma unroll 2
      for (int k = 0; k < K_TILE_COLUMNS; k += Core::SIDE)
#pragma unroll
        for (int i = 0; i < 2 * FRAGMENTS; i++)
          cores[i / 2][i % 2].multiply<PITCH, PITCH>(rows[first_row + i / 2 * Core::SIDE] + k, weights[2 * pair + i % 2][0] + k);
    }

    // The sums pass through shared memory, so that one copy of finish serves them all.
    auto& sums = reinterpret_cast<float (&)[FRAGMENTS * Core::OWN][2][THREADS]>(weights);
    static_assert(sizeof sums <= sizeof weights);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * FRAGMENTS * Core::OWN; i++) sums[i / 2][i % 2][threadIdx.x] = cores[i / 2 / Core::OWN][i % 2].sums[i / 2 % Core::OWN];
#pragma unroll 1
    for (int i = 0; i < FRAGMENTS * Core::OWN; i++)
      if (const int token = first_token + first_row + i / Core::OWN * Core::SIDE + Core::row(i % Core::OWN); token < tokens)
        pairs.finish(pair, Core::column(), token, sums[i][0][threadIdx.x], sums[i][1][threadIdx.x]);
  }
}
