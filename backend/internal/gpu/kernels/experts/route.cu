// All of a mixture of experts but its products with packed weights. The router's product
// is in full F32, since a small error in a logit can change a choice.
//
//   a few tokens:  score_few, and the two projections of few.cu
//   more:          score, bucket, the first projection, narrow, the second projection, combine
//   choices alone: either score, and bucket
#include "experts/grouped.cuh"
#include "experts/choice.cuh"
#include "matrix/row.cuh"
#include "ops/product.cuh"

constexpr int THREADS = 256;

struct RouteParams {
  Input in;
  const float* router;  // [experts][columns], a multiple of 4; or null if the choices are given
  const float* bias;    // of the router, or null
  float* logits;        // [parts][room][experts]
  const float* shared_router;  // a row for the shared expert's share, or null
  float* shared_logits;        // [tokens]
  i32 parts, part_columns, room;
  Choices choices;
  Buckets buckets;  // null if only the choices are wanted
  float* normed;    // [tokens][columns], or null
  u8* halves;       // for narrow_row, or null
  float* scales;
  i32 k_tiles;
};

// Writes the thread's share of a normed token, from a column on.
DEVICE void write_normed(const RouteParams& p, int token, int first, float factor) {
  const int columns = p.in.columns & ~3;
  const i64 start = i64(token) * columns;
#pragma unroll 1
  for (int at = first; at < columns; at += 4 * blockDim.x)
    store_four(p.normed + start, at, columns, load_four(p.in.data + start, at, columns) * load_four(p.in.norm, at, columns) * factor);
}

// blockIdx.y is the token, and blockIdx.x an expert, then any shared one, and then the normed token.
// A thread reads its first weights before the kernel ahead has ended.
KERNEL(score_few, RouteParams, THREADS) {
  constexpr int KEPT = 2;
  __shared__ float2 posted[THREADS / WAVE];
  release_next();
  const int expert = blockIdx.x, token = blockIdx.y, columns = p.in.columns & ~3;
  const bool routed = expert < p.choices.experts, scoring = routed || (expert == p.choices.experts && p.shared_router), idle = token >= p.in.tokens.get();
  const float* row = routed ? p.router + i64(expert) * columns : p.shared_router;
  const auto weights = [&](int at) {
    const float4 ones = {1, 1, 1, 1};
    return (scoring ? load_four(row, at, columns) : ones) * (p.in.norm ? load_four(p.in.norm, at, columns) : ones);
  };
  const float bias = routed && p.bias ? p.bias[expert] : 0;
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
    return w * x;
  };
  const int rest = 4 * (threadIdx.x + KEPT * THREADS);
#pragma unroll
  for (int i = 0; i < KEPT; i++) kept[i] = add(kept[i], 4 * (threadIdx.x + i * THREADS));
#pragma unroll 1
  for (int at = rest; at < columns; at += 4 * THREADS) add(weights(at), at);

  float2 total = make_float2(wave_sum(products.x + products.y + (products.z + products.w)), wave_sum(squares));
  if (lane_index() == 0) posted[wave_index()] = total;
  __syncthreads();
  total = {};
#pragma unroll
  for (const float2 part : posted) total.x += part.x, total.y += part.y;
  const float factor = p.in.norm_factor(total.y);
  if (scoring) {
    if (threadIdx.x == 0) (routed ? p.logits[token * p.choices.experts + expert] : p.shared_logits[token]) = total.x * factor + bias;
    return;
  }
#pragma unroll
  for (int i = 0; i < KEPT; i++) store_four(p.normed + i64(token) * columns, 4 * (threadIdx.x + i * THREADS), columns, kept[i] * factor);
  write_normed(p, token, rest, factor);
}

// A block takes 64 tokens and 64 experts. Those are few, so the columns are cut into parts
// too, which bucket adds up and divides by the norm. They pass through shared memory 64 at a
// time, while the next wait in registers. A thread holds 4 by 4 sums, 16 rows apart.
KERNEL(score, RouteParams, THREADS, 2) {
  constexpr int SIDE = 64, FOURS = SIDE / 4, APART = THREADS / FOURS, OWN = SIDE / APART;
  __shared__ float4 rows[SIDE][FOURS + 1], weights[SIDE][FOURS + 1];  // the padding spreads them over the banks
  release_next();
  const int tokens = p.in.tokens.get(), experts = p.choices.experts, columns = p.in.columns;
  const int first_token = blockIdx.x * SIDE, first_expert = blockIdx.y * SIDE, begin = blockIdx.z * p.part_columns, end = min(begin + p.part_columns, columns);
  const int across = threadIdx.x % FOURS, down = threadIdx.x / FOURS;
  await_inputs();
  if (first_token >= tokens) return;

  float4 next_rows[OWN], next_weights[OWN], norm = {1, 1, 1, 1};
  const auto fetch = [&](int first) {
    const int at = first + 4 * across;
    const auto read = [&](const float* matrix, int row) { return at < end ? *reinterpret_cast<const float4*>(matrix + i64(row) * columns + at) : float4{}; };
    if (p.in.norm) norm = read(p.in.norm, 0);
#pragma unroll
    for (int i = 0; i < OWN; i++) {
      next_rows[i] = read(p.in.data, min(first_token + down + i * APART, tokens - 1));
      next_weights[i] = read(p.router, min(first_expert + down + i * APART, experts - 1));
    }
  };
  float sums[OWN][OWN] = {};
  fetch(begin);
  for (int first = begin; first < end; first += SIDE) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < OWN; i++) rows[down + i * APART][across] = next_rows[i] * norm, weights[down + i * APART][across] = next_weights[i];
    __syncthreads();
    fetch(first + SIDE);
#pragma unroll 4
    for (int k = 0; k < FOURS; k++)
#pragma unroll
      for (int n = 0; n < OWN * OWN; n++) {
        const float4 x = rows[down + n / OWN * APART][k], w = weights[across + n % OWN * APART][k];
        float& sum = sums[n / OWN][n % OWN];
        sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
      }
  }
#pragma unroll
  for (int n = 0; n < OWN * OWN; n++) {
    const int token = first_token + down + n / OWN * APART, expert = first_expert + across + n % OWN * APART;
    if (token < tokens && expert < experts) p.logits[(i64(blockIdx.z) * p.room + token) * experts + expert] = sums[n / OWN][n % OWN];
  }
}

// Rounds the block's row to whole K tiles of F16, and returns the norm's factor. That goes into
// the row's scale, with the power of two that brings the row within F16. On NVIDIA cards a
// K tile is in the order of B, step by step.
DEVICE float narrow_row(const RouteParams& p, int columns) {
  const RowShare<2> row(p.in, columns);
  const float factor = p.in.norm ? p.in.norm_factor(block_sum(row.squares)) : 1;
  if (!p.halves) return factor;

  const float power = power_for(block_max(row.peak));
  if (threadIdx.x == 0) p.scales[blockIdx.x] = power * factor;
  row.for_each(p.k_tiles * K_TILE_COLUMNS, [&](float4 v, int at) {
    u32* pairs = reinterpret_cast<u32*>(p.halves) + (i64(blockIdx.x) * p.k_tiles + at / K_TILE_COLUMNS) * (K_TILE_COLUMNS / 2);
#ifdef AMD_WAVE
    const int low = 2 * lane_index(), high = low + 1;
#else
    const int low = lane_index() % STEPS * 8 + lane_index() / STEPS, high = low + 4;
#endif
    v = v * invert_power(power);
    pairs[low] = pack_f16(v.x, v.y), pairs[high] = pack_f16(v.z, v.w);
  });
  return factor;
}

DEVICE float narrow_row(const RouteParams& p) {
  return with_length(p.in.columns, [&](int columns) { return narrow_row(p, columns); });
}

// A block does a row of the first projection's results.
KERNEL(narrow, RouteParams, THREADS) {
  release_next();
  await_inputs();
  if (blockIdx.x < p.in.tokens.get()) narrow_row(p);
}

// A block makes a token's choices, gets it ready for the first projection, and adds its assignments to their experts' buckets.
template <bool Scored>
DEVICE void fill_buckets(const RouteParams& p) {
  constexpr int BATCH = 16;  // parts whose loads overlap
  __shared__ float logits[MAX_ROUTED];
  release_next();
  await_inputs();
  const int token = blockIdx.x, experts = p.choices.experts, k = p.choices.k;
  if (token >= p.in.tokens.get()) return;
  if (p.router)
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
      float sum = 0;
#pragma unroll 1
      for (int first = 0; first < p.parts; first += BATCH) {
        float parts[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) parts[i] = first + i < p.parts ? p.logits[(i64(first + i) * p.room + token) * experts + expert] : 0;
#pragma unroll
        for (const float part : parts) sum += part;
      }
      logits[expert] = sum;
    }
  const float factor = narrow_row(p);
  if (p.normed) write_normed(p, token, 4 * threadIdx.x, factor);
  __syncthreads();
  if (wave_index() > 0) return;

  const auto add = [&](int assignment, int expert) {
    if (p.buckets.lengths) p.buckets.assignments[i64(expert) * p.buckets.capacity + atomicAdd(p.buckets.lengths + expert, 1u)] = assignment;
  };
  if (p.router) {
    const Choice choice = p.choices.make<Scored>([&](int expert) { return logits[expert] * factor + (p.bias ? p.bias[expert] : 0); });
    if (lane_index() < k) p.choices.write(token * k + lane_index(), choice), add(token * k + lane_index(), choice.expert);
  } else
    for (int assignment = token * k + lane_index(); assignment < (token + 1) * k; assignment += WAVE) add(assignment, p.choices.read(assignment).expert);
}

// With four blocks on a multiprocessor, a batch of 512 takes one round. The code for a Scoring would only slow a plain softmax.
KERNEL(bucket, RouteParams, THREADS, 4) { fill_buckets<false>(p); }
KERNEL(bucket_scored, RouteParams, THREADS, 4) { fill_buckets<true>(p); }

struct ListHeadsParams {
  Buckets buckets;
  Count tokens;
};

// Fills the buckets of op.HeadLinear, in which blockIdx.x is a head that every token has.
KERNEL(list_heads, ListHeadsParams, THREADS) {
  await_inputs();
  const int head = blockIdx.x, tokens = p.tokens.get();
  if (threadIdx.x == 0) p.buckets.lengths[head] = tokens;
  for (int token = threadIdx.x; token < tokens; token += THREADS) p.buckets.assignments[head * p.buckets.capacity + token] = token * p.buckets.experts + head;
}

// A projection with F32 weights, one side at a time.
KERNEL(single, GroupedParams, PRODUCT_THREADS) {
  release_next();
  await_inputs();
  const MTile m_tile(p, PRODUCT_TILE);
  if (m_tile.size == 0) return;
  const Projection& projection = p.projection;
  const float* weight = reinterpret_cast<const float*>(projection.weights[0].spans) + i64(m_tile.expert) * projection.rows * projection.columns;
  product_tile<true>(
      0, m_tile.n_tile * PRODUCT_TILE, m_tile.size, projection.rows, projection.columns,
      [&](u32 i, u32 k) { return reinterpret_cast<const float*>(p.in)[i64(m_tile.assignments[i] / p.row_assignments) * projection.columns + k]; },
      [&](u32 row, u32 k) { return weight[u64(row) * projection.columns + k]; },
      [&](u32 i, u32 row, float sum) {
        float& out = projection.out[i64(m_tile.assignments[i]) * projection.rows + row];
        sum += projection.bias(0, m_tile.expert, row);
        out = projection.sides == Sides::UP ? projection.gating.join(out, sum) : sum;
      });
}

struct CombineParams {
  const float* results;  // [assignments][columns]
  const float* shares;
  const float* shared;         // [tokens][columns], or null
  const float* shared_logits;  // or null
  const float* residual;  // or null
  float* out;
  Buckets buckets;
  Count tokens;
  i32 k, columns;
};

// Adds up a token's assignments in their order, and empties the buckets. blockIdx.x is the token.
KERNEL(combine, CombineParams, THREADS, 8) {
  constexpr int BATCH = 4;  // assignments whose loads overlap
  release_next();
  await_inputs();
  if (blockIdx.x == 0)
    for (int expert = threadIdx.x; expert < p.buckets.experts; expert += THREADS) p.buckets.lengths[expert] = 0;
  const i64 token = blockIdx.x;
  if (token >= p.tokens.get()) return;
  with_length(p.columns, [&](int columns) {
#pragma unroll 1
    for (int at = 4 * (blockIdx.y * THREADS + threadIdx.x); at < columns; at += 4 * gridDim.y * THREADS) {
      float4 sum = p.residual ? load_four(p.residual + token * columns, at, columns) : float4{};
      if (p.shared) sum = sum + load_four(p.shared + token * columns, at, columns) * (p.shared_logits ? sigmoid(p.shared_logits[token]) : 1);
#pragma unroll 1
      for (int first = 0; first < p.k; first += BATCH) {
        float4 results[BATCH];
        float shares[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
          const i64 assignment = token * p.k + min(first + i, p.k - 1);
          results[i] = load_four<Use::ONCE>(p.results + assignment * columns, at, columns), shares[i] = p.shares[assignment];
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
          if (first + i < p.k) sum = sum + results[i] * shares[i];
      }
      store_four(p.out + token * columns, at, columns, sum);
    }
  });
}
