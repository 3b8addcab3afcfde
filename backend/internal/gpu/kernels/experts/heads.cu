// op.HeadLinear for a few tokens. A wave has a whole tile, which it fetches before it waits.
#include "experts/few.cuh"
#include "ops/latent_placement.cuh"

constexpr int WAVES = 4;

struct HeadsParams {
  Weight weight;  // the rows of one head after another
  const float* in;
  float* out;
  Count tokens;
  i32 heads, rows, columns;  // the last two are a head's
  i32 k_tiles, depth;        // shared memory has a ring of depth spans for each wave, and then Rounded [K tiles]
  LatentPlacement placement;
};

// blockIdx.z is the token and blockIdx.y the head. Any blocks past the heads do the placement, which spares it a launch.
KERNEL(multiply_heads, HeadsParams, WAVES * WAVE) {
  release_next();
  const int token = blockIdx.z, head = blockIdx.y, wave = shuffle(wave_index(), 0), lane = lane_index();
  if (const bool idle = token >= p.tokens.get(); idle || head == p.heads) {
    await_inputs();
    if (!idle) p.placement.place<WAVES * WAVE>(token, blockIdx.x, gridDim.x);
    return;
  }

  // Waves past the head's last tile do it again, and store nothing.
  const Weight& weight = p.weight;
  const int tiles = p.rows / TILE_ROWS, own = blockIdx.x * WAVES + wave, tile = head * tiles + min(own, tiles - 1);
  const int spans = p.k_tiles / weight.span_k_tiles, ring_bytes = p.depth * weight.span_bytes;
  Run run = {spans, p.depth, dynamic_shared<u8>() + wave * ring_bytes, weight.spans + u64(tile) * spans * weight.span_bytes + 16 * lane};
#pragma unroll 1
  for (int i = 0; i < p.depth; i++) run.fetch(run.ring + i * weight.span_bytes, i, weight.span_bytes);
  const float2 factors = reinterpret_cast<const float2*>(weight.factors)[tile * (TILE_ROWS / 2) + lane / 4];
  await_inputs();

  const int row = token * p.heads + head, each = ceil_div(p.k_tiles, WAVES);
  Rounded* input = reinterpret_cast<Rounded*>(dynamic_shared<u8>() + WAVES * ring_bytes);
  round_k_tiles<1>(input, p.in + i64(row) * p.columns, p.columns, wave * each, min((wave + 1) * each, p.k_tiles));
  __syncthreads();
  float2 sums;
  with_likely_format(weight.type, [&]<class F>(F) { sums = run.multiply<F>(input, invert_powers(factors)); });
  if (own < tiles && lane % 4 == 0)
    reinterpret_cast<float2*>(p.out + i64(row) * p.rows)[own * (TILE_ROWS / 2) + lane / 4] = make_float2(sums.x * factors.x, sums.y * factors.y);
}
