// What the ports of flash attention without a KV cache share.
//
// A row is a token with one of the query heads of a KV head. A block takes a tile of rows, all
// of one sequence. Where there are too few tiles to fill the card, gridDim.y blocks split the keys.
#pragma once
#include "ops/block.cuh"
#include "ops/visibility.cuh"

// Queries, keys or values as F16: [batches][tokens][stride], with heads of padded_size side by side.
struct HalfOperand {
  const f16* data;
  const float* scale;  // a power of two
  u32 stride;
};

struct UncachedParams {
  HalfOperand queries, keys, values;
  float* out;       // or null
  f16* half_out;    // in its place, under the values' scale
  float* partials;  // if the keys are split
  u32* arrivals;    // likewise, for each blockIdx.x
  Visibility visibility;
  Divisor tiles, kv_heads, group;  // tiles of one KV head, and its query heads
  u32 size, padded_size;

  // Their product is the op's scale times log₂ e. The queries take the mantissa, and what is left
  // is a power of two, so that a score minus the greatest is one exact multiply-add.
  float mantissa, power;

  // The bounds keep the products finite. Beyond them weights are all equal, or all but one are zero.
  DEVICE float score_unit() const { return fminf(fmaxf(*queries.scale * *keys.scale * power, 0x1p-100f), 0x1p87f); }
};

constexpr float LOWEST = -3.40282347e38f;

// A mask's element in the base of the weights. The lowest finite ones, which stand for -Inf in many
// models, must stay finite: a row that has only those is a plain mean.
DEVICE float mask_in_base_2(float mask) { return mask * (fabsf(mask) < 0x1p126f ? 1.44269504f : 1); }

// A block's part of the work. All its threads must make it together.
template <int Rows, int Keys>
struct Task {
  const UncachedParams& p;
  u32 batch, kv_head;
  u32 first_token, first_key;  // of the sequence, counted over all batches
  i32 first_row, rows;         // within the sequence; it has no work unless first_row < rows
  i32 begin, end;              // its keys, within the sequence

  DEVICE Task(const UncachedParams& p) : p(p) {
    const Visibility& v = p.visibility;
    // Backwards, since the last operands are still in L2, and under a causal mask the last tiles take longest.
    batch = gridDim.x - 1 - blockIdx.x;
    const i32 tile = p.tiles.peel(batch);
    kv_head = p.kv_heads.peel(batch);
    i32 tokens = batch < v.batches.get() ? v.tokens.get() : 0, keys = v.keys.get();
    first_token = batch * tokens, first_key = batch * keys, first_row = tile * Rows;
    if (v.ends) {
      const i32 sequence = find_sequence(tile);
      first_token = first_key = v.start(sequence);
      tokens = keys = sequence < v.sequences.get() ? max(v.start(sequence + 1) - i32(first_token), 0) : 0;
      first_row = (tile - first_tile(sequence)) * Rows;
    }
    rows = first_row < 0 ? first_row : tokens * p.group.value;
    if (v.causal) keys = min(keys, token(first_row + Rows - 1) + 1);
    i32 unseen = 0;  // keys before the tile's first
    if (v.radius && first_row < rows) keys = min(keys, token(first_row + Rows - 1) + v.radius + 1), unseen = max(token(first_row) - v.radius, 0);
    const i32 share = gridDim.y > 1 ? ceil_div(u32(keys - unseen), Keys * gridDim.y) * Keys : keys;
    begin = unseen + blockIdx.y * share, end = min(begin + share, keys);
  }

  // Ragged sequences need no schedule, since this leaves each of them enough tiles.
  DEVICE i32 first_tile(i32 sequence) const { return p.visibility.start(sequence) * p.group.value / Rows + sequence; }

  // Finds the last sequence that starts at or before a tile. Each round narrows it by a factor of WAVE.
  DEVICE i32 find_sequence(i32 tile) const {
    const i32 count = p.visibility.sequences.get();
    i32 found = 0;
    for (i32 step = count; step > 1;) {
      step = ceil_div(step, WAVE);
      const i32 candidate = found + lane_index() * step;
      found += __popcll(wave_ballot(lane_index() > 0 && candidate < count && first_tile(candidate) <= tile)) * step;
    }
    return found;
  }

  DEVICE i32 token(i32 row) const { return p.group.quotient(row); }
  DEVICE u32 head(i32 row) const { return kv_head * p.group.value + (row - token(row) * p.group.value); }

  // The end of the keys that a row sees.
  DEVICE i32 end_for(i32 row) const { return p.visibility.causal ? min(token(row) + 1, end) : end; }

  // Whether a key is near enough for a row to see.
  DEVICE bool near(i32 row, i32 key) const {
    const i32 radius = p.visibility.radius;
    return !radius || u32(key - token(row) + radius) <= u32(2 * radius);
  }

  DEVICE const f16* query(i32 row) const { return p.queries.data + u64(first_token + token(row)) * p.queries.stride + head(row) * p.padded_size; }
  DEVICE const f16* first_of(const HalfOperand& side) const { return side.data + u64(first_key) * side.stride + kv_head * p.padded_size; }
  DEVICE const float* mask(i32 row) const { return p.visibility.mask_row(batch, head(row), token(row)); }
  DEVICE u32 out_offset(i32 row) const { return ((first_token + token(row)) * p.kv_heads.value * p.group.value + head(row)) * p.size; }

  // What a row's sums are multiplied by in the end.
  DEVICE float share(float total) const { return total == 0 ? 0 : 1 / total; }
};

// Adds up the blocks that split some keys, and reports whether this block holds the result. A thread
// has a share in R rows, and sum(r, i) is the ith of the N sums that it holds for one.
template <int R, int N, class Sum>
DEVICE bool merge_splits(const UncachedParams& p, float (&greatest)[R], float (&total)[R], Sum sum) {
  if (gridDim.y == 1) return true;
  const auto record = [&](u32 split, int r, int i) { return p.partials + (((blockIdx.x * gridDim.y + split) * R + r) * (N + 2) + i) * blockDim.x + threadIdx.x; };
#pragma unroll
  for (int r = 0; r < R; r++) {
#pragma unroll
    for (int i = 0; i < N + 2; i++) *record(blockIdx.y, r, i) = i < N ? sum(r, i) : i == N ? greatest[r] : total[r];
  }
  if (!arrives_last(p.arrivals + blockIdx.x, gridDim.y)) return false;
#pragma unroll
  for (int r = 0; r < R; r++) {
    greatest[r] = LOWEST, total[r] = 0;
#pragma unroll
    for (int i = 0; i < N; i++) sum(r, i) = 0;
  }
#pragma unroll 1
  for (u32 split = 0; split < gridDim.y; split++)
#pragma unroll
    for (int r = 0; r < R; r++) {
      const float other = load_fresh(record(split, r, N)), raised = fmaxf(greatest[r], other);
      const float decay = fast_exp2(greatest[r] - raised), weight = fast_exp2(other - raised);
      greatest[r] = raised;
      total[r] = total[r] * decay + load_fresh(record(split, r, N + 1)) * weight;
#pragma unroll
      for (int i = 0; i < N; i++) sum(r, i) = sum(r, i) * decay + load_fresh(record(split, r, i)) * weight;
    }
  return true;
}
