// All of a mixture of experts but its products with packed weights. The router's product
// is in full F32, since a small error in a logit can change a choice.
//
//   a few tokens:  score_few, and the two stages of few.cu
//   more:          score, enlist, the first stage, narrow, the second stage, blend
#include "experts/band.cuh"
#include "experts/choice.cuh"
#include "ops/product.cuh"

constexpr int THREADS = 256;

struct RouteParams {
  Input in;
  const float* router;  // [experts][columns], or null if the choices are given
  const float* bias;    // of the router, or null
  float* logits;        // [parts][room][experts]
  i32 parts, part_columns, room;
  Choices choices;
  Lists lists;
  float* normed;  // [tokens][columns], or null
  u8* halves;     // for narrow_row, or null
  float* scales;
  i32 slabs;
};

// Four elements of a token, multiplied by the norm's scale.
DEVICE float4 weigh(const Input& in, float4 v, int at) { return in.norm ? v * load_four(in.norm, at, in.columns) : v; }

DEVICE void write_normed(const RouteParams& p, int token, float factor) {
  const i64 start = i64(token) * p.in.columns;
  for (int at = 4 * threadIdx.x; at < p.in.columns; at += 4 * blockDim.x)
    store_four(p.normed + start, at, p.in.columns, weigh(p.in, load_four(p.in.data + start, at, p.in.columns), at) * factor);
}

// blockIdx.y is the token, and blockIdx.x an expert or, one past them, the normed token.
// A thread reads its first weights before the kernel ahead has ended.
KERNEL(score_few, RouteParams, THREADS) {
  constexpr int KEPT = 3;
  __shared__ float2 posted[THREADS / WAVE];
  release_next();
  const int expert = blockIdx.x, token = blockIdx.y, columns = p.in.columns;
  const bool scoring = expert < p.choices.experts, idle = token >= p.in.tokens.get();
  const auto weights = [&](int at) { return weigh(p.in, load_four(p.router + i64(scoring ? expert : 0) * columns, at, columns), at); };
  const float bias = scoring && p.bias ? p.bias[expert] : 0;
  float4 kept[KEPT];
#pragma unroll
  for (int i = 0; i < KEPT; i++) kept[i] = weights(4 * (threadIdx.x + i * THREADS));
  await_inputs();
  if (idle) return;

  float4 products = {};
  float squares = 0;
  const auto add = [&](float4 w, int at) {
    const float4 x = load_four(p.in.data + i64(token) * columns, at, columns);
    products = products + w * x, squares += sum_of_squares(x);
  };
  const int rest = 4 * (threadIdx.x + KEPT * THREADS);
#pragma unroll
  for (int i = 0; i < KEPT; i++) add(kept[i], 4 * (threadIdx.x + i * THREADS));
#pragma unroll 2
  for (int at = rest; at < columns; at += 4 * THREADS) add(weights(at), at);

  float2 total = make_float2(wave_sum(products.x + products.y + (products.z + products.w)), wave_sum(squares));
  if (lane_index() == 0) posted[wave_index()] = total;
  __syncthreads();
  total = {};
#pragma unroll
  for (const float2 part : posted) total.x += part.x, total.y += part.y;
  const float factor = p.in.norm_factor(total.y);
  if (!scoring) write_normed(p, token, factor);
  else if (threadIdx.x == 0) p.logits[token * p.choices.experts + expert] = total.x * factor + bias;
}

// The product has few tiles, so its columns are cut into parts. The norm's division is left to enlist.
KERNEL(score, RouteParams, PRODUCT_THREADS) {
  release_next();
  await_inputs();
  const u32 tokens = p.in.tokens.get(), experts = p.choices.experts;
  for_product_tiles(p.parts, tokens, experts, [&](u32 part, u32 token, u32 expert) {
    const int first = part * p.part_columns;
    product_tile<true>(
        token, expert, tokens, experts, min(p.part_columns, p.in.columns - first),
        [&](u32 i, u32 k) { return p.in.data[u64(i) * p.in.columns + first + k] * (p.in.norm ? p.in.norm[first + k] : 1); },
        [&](u32 j, u32 k) { return p.router[u64(j) * p.in.columns + first + k]; },
        [&](u32 i, u32 j, float x) { p.logits[(u64(part) * p.room + i) * experts + j] = x; });
  });
}

// Rounds the block's row to whole slabs of F16, and returns the norm's factor. That goes into
// the row's scale, with the power of two that brings the row within F16. On NVIDIA cards a
// slab is in the order of B, step by step.
DEVICE float narrow_row(const RouteParams& p) {
  const float* x = p.in.data + i64(blockIdx.x) * p.in.columns;
  float peak = 0, squares = 0;
#pragma unroll 2
  for (int at = 4 * threadIdx.x; at < p.in.columns; at += 4 * blockDim.x) {
    const float4 v = load_four(x, at, p.in.columns);
    squares += sum_of_squares(v), peak = fmaxf(peak, magnitude(weigh(p.in, v, at)));
  }
  const float factor = p.in.norm ? p.in.norm_factor(block_sum(squares)) : 1;
  if (!p.halves) return factor;

  const float power = power_for(block_max(peak));
  if (threadIdx.x == 0) p.scales[blockIdx.x] = power * factor;
#pragma unroll 2
  for (int at = 4 * threadIdx.x; at < p.slabs * SLAB_COLUMNS; at += 4 * blockDim.x) {
    const float4 v = weigh(p.in, load_four(x, at, p.in.columns), at) * invert_power(power);
    u32* pairs = reinterpret_cast<u32*>(p.halves) + (i64(blockIdx.x) * p.slabs + at / SLAB_COLUMNS) * (SLAB_COLUMNS / 2);
#ifdef AMD_WAVE
    const int first = 2 * lane_index(), second = first + 1;
#else
    const int first = lane_index() % STEPS * 8 + lane_index() / STEPS, second = first + 4;
#endif
    pairs[first] = pack_f16(v.x, v.y), pairs[second] = pack_f16(v.z, v.w);
  }
  return factor;
}

// A block does a row of the first stage's results.
KERNEL(narrow, RouteParams, THREADS) {
  release_next();
  await_inputs();
  if (blockIdx.x < p.in.tokens.get()) narrow_row(p);
}

// A block gets a token ready for the first stage, and adds its visits to their experts' lists.
KERNEL(enlist, RouteParams, THREADS) {
  __shared__ float logits[MAX_ROUTED];
  release_next();
  await_inputs();
  const int token = blockIdx.x, experts = p.choices.experts, k = p.choices.k;
  if (token >= p.in.tokens.get()) return;
  if (p.router)
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
      float sum = 0;
#pragma unroll 8
      for (int part = 0; part < p.parts; part++) sum += p.logits[(i64(part) * p.room + token) * experts + expert];
      logits[expert] = sum;
    }
  const float factor = narrow_row(p);
  if (p.normed) write_normed(p, token, factor);
  __syncthreads();
  if (wave_index() > 0) return;

  const auto add = [&](int visit, int expert) { p.lists.visits[i64(expert) * p.lists.capacity + atomicAdd(p.lists.lengths + expert, 1u)] = visit; };
  if (p.router) {
    const Choice choice = p.choices.make([&](int expert) { return logits[expert] * factor + (p.bias ? p.bias[expert] : 0); });
    if (lane_index() < k) p.choices.write(token * k + lane_index(), choice), add(token * k + lane_index(), choice.expert);
  } else
    for (int visit = token * k + lane_index(); visit < (token + 1) * k; visit += WAVE) add(visit, p.choices.read(visit).expert);
}

// A stage with F32 weights, one side at a time.
KERNEL(single, BandParams, PRODUCT_THREADS) {
  static_assert(BAND_VISITS <= PRODUCT_TILE);
  release_next();
  await_inputs();
  const Band band(p);
  if (band.size == 0) return;
  const Stage& stage = p.stage;
  const float* weight = reinterpret_cast<const float*>(stage.weights[0].spans) + i64(band.expert) * stage.rows * stage.columns;
  product_tile<true>(
      0, band.patch * PRODUCT_TILE, band.size, stage.rows, stage.columns,
      [&](u32 i, u32 k) { return reinterpret_cast<const float*>(p.in)[i64(band.visits[i] / p.row_visits) * stage.columns + k]; },
      [&](u32 row, u32 k) { return weight[u64(row) * stage.columns + k]; },
      [&](u32 i, u32 row, float sum) {
        float& out = stage.out[i64(band.visits[i]) * stage.rows + row];
        sum += stage.bias(0, band.expert, row);
        out = stage.sides == Sides::UP ? stage.gating.join(out, sum) : sum;
      });
}

struct BlendParams {
  const float* results;  // [visits][columns]
  const float* shares;
  const float* residual;  // or null
  float* out;
  Lists lists;
  Count tokens;
  i32 k, columns;
};

// Adds up a token's visits in their order, and empties the lists. blockIdx.x is the token.
KERNEL(blend, BlendParams, THREADS) {
  release_next();
  await_inputs();
  if (blockIdx.x == 0)
    for (int expert = threadIdx.x; expert < p.lists.experts; expert += THREADS) p.lists.lengths[expert] = 0;
  const i64 token = blockIdx.x;
  if (token >= p.tokens.get()) return;
  for (int at = 4 * (blockIdx.y * THREADS + threadIdx.x); at < p.columns; at += 4 * gridDim.y * THREADS) {
    float4 sum = p.residual ? load_four(p.residual + token * p.columns, at, p.columns) : float4{};
#pragma unroll 8
    for (i64 visit = token * p.k; visit < (token + 1) * p.k; visit++) sum = sum + load_four(p.results + visit * p.columns, at, p.columns) * p.shares[visit];
    store_four(p.out + token * p.columns, at, p.columns, sum);
  }
}
