// Penalties, a bias and a mask for rows of logits. A block copies one span of a row,
// and then applies those of the row's edits that fall in it.
#include "ops/block.cuh"
#include "ops/indexing.cuh"
#include "ops/settings.cuh"

constexpr int SPAN_LOADS = 16;  // that a thread has in flight
constexpr int ADJUST_SPAN = SPAN_LOADS * BLOCK_THREADS;
constexpr u32 MASK_BITS = 32;

struct AdjustParams {
  const float* logits;
  const Adjustment* table;
  const i32* tokens;
  const float* penalties;
  const float* biases;
  const u32* masks;
  float* out;
  Count rows, sources, edits, mask_rows;
  Fault fault;
  u32 vocabulary;
};

KERNEL(adjust, AdjustParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 r = blockIdx.x, begin = blockIdx.y * ADJUST_SPAN, edits = p.edits.get();
  if (r >= p.rows.get()) return;
  const Adjustment a = p.table[r];
  if (u32(a.source) >= p.sources.get() || u32(a.first_edit) > edits || u32(a.edits) > edits - a.first_edit || a.mask >= p.mask_rows.get())
    return p.fault.raise();
  const float* source = p.logits + a.source * p.vocabulary;
  const u32* mask = p.masks + max(a.mask, 0) * ceil_div(p.vocabulary, MASK_BITS);
  float* out = p.out + r * p.vocabulary;
  const auto allowed = [&](u32 t) { return a.mask < 0 || (mask[t / MASK_BITS] >> t % MASK_BITS & 1); };

  float x[SPAN_LOADS];
#pragma unroll
  for (int i = 0; i < SPAN_LOADS; i++) {
    const u32 t = min(begin + i * BLOCK_THREADS + threadIdx.x, p.vocabulary - 1);
    const float logit = source[t];
    x[i] = allowed(t) ? logit : -INF;
  }
#pragma unroll
  for (int i = 0; i < SPAN_LOADS; i++) {
    const u32 t = begin + i * BLOCK_THREADS + threadIdx.x;
    if (t < p.vocabulary) out[t] = x[i];
  }
  __syncthreads();
#pragma unroll 4
  for (u32 e = a.first_edit + threadIdx.x; e < u32(a.first_edit + a.edits); e += BLOCK_THREADS) {
    const u32 t = checked_index(p.tokens[e], p.vocabulary, p.fault);
    if (t - begin < ADJUST_SPAN && allowed(t)) out[t] = (source[t] > 0 ? source[t] / p.penalties[e] : source[t] * p.penalties[e]) + p.biases[e];
  }
}
