// Which keys a query sees in attention without a KV cache, as op.Attention and op.LocalAttention have it.
#pragma once
#include "ops/indexing.cuh"

struct Visibility {
  const i32* ends;    // of ragged sequences, or null
  const float* mask;  // or null
  Count batches, tokens, keys, sequences;
  Fault fault;
  u32 mask_strides[4];  // along batch, head, token and key
  i32 causal;
  i32 radius;  // or 0 for none; with one, the mask is the bias, and its stride along tokens is -1

  // Raises the fault unless the ends rise to the number of tokens. The blocks along x share the work.
  DEVICE void check_ends() const {
    if (!ends) return;
    const u32 count = sequences.get();
    for (u32 s : grid_range(count + 1)) {
      const i32 begin = s > 0 ? ends[s - 1] : 0;
      if (s < count ? begin > ends[s] : begin != tokens.get()) fault.raise();
    }
  }

  // The first token of a ragged sequence, which is in range whatever the ends are.
  DEVICE i32 start(i32 sequence) const { return sequence > 0 ? min(max(ends[sequence - 1], 0), i32(tokens.get())) : 0; }

  DEVICE const float* mask_row(u32 batch, u32 head, u32 token) const {
    return mask + i32(batch * mask_strides[0] + head * mask_strides[1] + token * mask_strides[2] + radius);
  }
};
