// What the kernels of the gated delta rule share.
//
// Each column of a head's state, which belongs to one element of the values, evolves
// on its own. So a slot is kept as [heads][value_size][key_size].
#pragma once
#include "ops/functions.cuh"
#include "ops/recurrence.cuh"

struct DeltaParams {
  Slots state;
  const float* rows;
  const float* steps;  // as in fuse.Delta; if scale is null, these two are the gates themselves
  const float* rates;
  const float* bias;
  const float* scale;
  float* out;
  u8* prepared;  // for chunks; null if even long stretches go token by token
  Division division;
  i32 heads, key_heads, key_size, value_size, row_size;
  i32 early;  // whether the state may be read before await_inputs
  float epsilon;

  DEVICE const float* query(int token, int key_head) const { return rows + (token * row_size + key_head * key_size); }
  DEVICE const float* key(int token, int key_head) const { return query(token, key_heads + key_head); }
  DEVICE const float* value(int token, int head) const { return query(token, 2 * key_heads) + head * value_size; }
  DEVICE float* result(int token, int head) const { return out + (token * heads + head) * value_size; }
  DEVICE float* column(i32 slot, int head, int index) const { return state[slot] + (head * value_size + index) * key_size; }

  struct Gates { float log_decay, rate; };

  // The head's bias and scale, if the gates are yet to be made.
  DEVICE float2 gate_weights(int head) const { return scale ? make_float2(bias[head], scale[head]) : float2{}; }

  DEVICE Gates gates(int token, int head, float2 weights) const {
    const float step = steps[token * heads + head], rate = rates[token * heads + head];
    return scale ? Gates{softplus(step + weights.x) * weights.y, sigmoid(rate)} : Gates{step, rate};
  }
  DEVICE Gates gates(int token, int head) const { return gates(token, head, gate_weights(head)); }

  // What normalizes a query or a key, given the sum of its squares.
  DEVICE float normalizer(float squares) const { return rsqrtf(squares + epsilon); }
  DEVICE float result_scale() const { return rsqrtf(key_size); }
};
