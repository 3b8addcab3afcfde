// Which experts a token goes to. A token with one of its k experts is an assignment, and
// assignments are numbered as the elements of [tokens][k] are.
#pragma once
#include "ops/order.cuh"

// The most that a wave can choose among: maxRouted in Go.
constexpr int MAX_ROUTED = 512;

struct Choice {
  i32 expert;
  float share;
};

// Gives lane j the expert with the j-th greatest logit, and its part of the softmax of the
// k greatest. A lane looks after Own logits, and each round takes one out of the wave's.
template <int Own, class Logits>
DEVICE Choice choose_among(int experts, int k, Logits logit) {
  // Every key is above 0, and the wave's maximum compares bits.
  const auto greatest = [](u32 bits) { return __float_as_uint(wave_max_magnitude(__uint_as_float(bits))); };
  const int lane = lane_index();
  float logits[Own];
  u32 keys[Own];
#pragma unroll
  for (int i = 0; i < Own; i++) logits[i] = logit(min(i * WAVE + lane, experts - 1));
#pragma unroll
  for (int i = 0; i < Own; i++) keys[i] = i * WAVE + lane < experts ? order_key(logits[i]) : 0;

  u32 kept_key = 0, kept = 0;
#pragma unroll 1
  for (int round = 0; round < k; round++) {
    u32 best = 0, earliest = 0;  // the latter counts down from MAX_ROUTED
#pragma unroll
    for (int i = 0; i < Own; i++) best = max(best, keys[i]);
    best = greatest(best);
#pragma unroll
    for (int i = Own - 1; i >= 0; i--) earliest = keys[i] == best ? MAX_ROUTED - i * WAVE - lane : earliest;
    const int expert = MAX_ROUTED - greatest(earliest);
#pragma unroll
    for (int i = 0; i < Own; i++) keys[i] = i * WAVE + lane == expert ? 0 : keys[i];
    if (lane == round) kept_key = best, kept = expert;
  }
  const float top = key_value(shuffle(kept_key, 0)), weight = lane < k ? expf(key_value(kept_key) - top) : 0;
  return {i32(kept), __fdividef(weight, wave_sum(weight))};
}

struct Choices {
  i32* chosen;  // [tokens][k], and written only if they are made from logits
  float* shares;
  Fault fault;
  i32 experts, k;

  template <int Most = MAX_ROUTED / 4, class Logits>
  DEVICE Choice make(Logits logit) const {
    if constexpr (Most < MAX_ROUTED)
      if (experts > Most) return make<2 * Most>(logit);
    return choose_among<Most / WAVE>(experts, k, logit);
  }

  DEVICE Choice read(i64 assignment) const { return {checked_index(load_fresh(chosen + assignment), experts, fault), load_fresh(shares + assignment)}; }
  DEVICE void write(i64 assignment, Choice choice) const { chosen[assignment] = choice.expert, shares[assignment] = choice.share; }
};
