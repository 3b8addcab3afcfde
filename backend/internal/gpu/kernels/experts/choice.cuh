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

// The wave's greatest key. Every key is above 0, and the wave's maximum compares bits.
DEVICE u32 greatest_key(u32 key) { return __float_as_uint(wave_max_magnitude(__uint_as_float(key))); }

struct Ranked {
  u32 key;
  i32 expert;
};

// Gives lane j the j-th greatest key, for j below k. A lane looks after Own keys, and each round takes one out of the wave's.
template <int Own>
DEVICE Ranked rank_keys(u32 (&keys)[Own], int k) {
  const int lane = lane_index();
  Ranked kept = {};
#pragma unroll 1
  for (int round = 0; round < k; round++) {
    u32 best = 0, earliest = 0;  // the latter counts down from MAX_ROUTED
#pragma unroll
    for (int i = 0; i < Own; i++) best = max(best, keys[i]);
    best = greatest_key(best);
#pragma unroll
    for (int i = Own - 1; i >= 0; i--) earliest = keys[i] == best ? MAX_ROUTED - i * WAVE - lane : earliest;
    const int expert = MAX_ROUTED - greatest_key(earliest);
#pragma unroll
    for (int i = 0; i < Own; i++) keys[i] = i * WAVE + lane == expert ? 0 : keys[i];
    if (lane == round) kept = {best, expert};
  }
  return kept;
}

// An op.Route, with at most a wave of groups. Without any, the shares are the softmax of the chosen logits.
struct Scoring {
  const float* bias;  // or null
  i32 sigmoid, normalize, groups, chosen_groups;
  float scale, epsilon;

  template <int Own>
  DEVICE void score(float (&x)[Own], int experts) const {
    float greatest = -INF, total = 0;
    if (sigmoid) {
#pragma unroll
      for (float& logit : x) logit = 1 / (1 + expf(-logit));
      return;
    }
#pragma unroll
    for (const float logit : x) greatest = fmaxf(greatest, logit);
    greatest = wave_max(greatest);
#pragma unroll
    for (int i = 0; i < Own; i++) total += x[i] = i * WAVE + lane_index() < experts ? expf(x[i] - greatest) : 0;
    total = 1 / wave_sum(total);
#pragma unroll
    for (float& weight : x) weight *= total;
  }

  // Clears the keys of the groups that are not chosen. Lane g finds what group g counts as.
  template <int Own>
  DEVICE void keep_best_groups(u32 (&keys)[Own], int size) const {
    const auto within = [&](int i, int group) { return u32(i * WAVE + lane_index() - group * size) < u32(size); };
    u32 own = 0;
#pragma unroll 1
    for (int group = 0; group < groups; group++) {
      u32 first = 0, second = 0;
#pragma unroll
      for (int i = 0; i < Own; i++) {
        const u32 key = within(i, group) ? keys[i] : 0;
        second = max(second, min(first, key)), first = max(first, key);
      }
      const u32 best = greatest_key(first), next = greatest_key(lane_index() == __ffsll(wave_ballot(first == best)) - 1 ? second : first);
      if (lane_index() == group) own = sigmoid ? order_key(key_value(best) + key_value(next)) : best;
    }
#pragma unroll 1
    for (int group = 0; group < groups; group++) {
      const u64 it = ranking(shuffle(own, group), group);
      if (wave_sum(int(ranking(own, lane_index()) > it)) >= chosen_groups)
#pragma unroll
        for (int i = 0; i < Own; i++) keys[i] = within(i, group) ? 0 : keys[i];
    }
  }
};

// Gives lane j the j-th choice of an op.Route. scores starts as the lane's logits.
template <int Own>
DEVICE Choice choose_by_score(int experts, int k, const Scoring& scoring, float (&scores)[Own]) {
  const int lane = lane_index();
  u32 keys[Own];
  float biases[Own];
#pragma unroll
  for (int i = 0; i < Own; i++) biases[i] = scoring.bias ? scoring.bias[min(i * WAVE + lane, experts - 1)] : 0;
  scoring.score(scores, experts);
#pragma unroll
  for (int i = 0; i < Own; i++) keys[i] = i * WAVE + lane < experts ? order_key(scores[i] + biases[i]) : 0;
  if (scoring.groups > 1) scoring.keep_best_groups(keys, experts / scoring.groups);
  const int expert = rank_keys(keys, k).expert;
  float score = 0;
#pragma unroll
  for (int i = 0; i < Own; i++)
    if (const float theirs = shuffle(scores[i], expert % WAVE); i == expert / WAVE && lane < k) score = theirs;
  const float total = wave_sum(score) + scoring.epsilon;
  return {expert, (scoring.normalize ? score / total : score) * scoring.scale};
}

// Gives lane j the j-th choice. Unless Scored, there must be no Scoring.
template <int Own, bool Scored, class Logits>
DEVICE Choice choose_among(int experts, int k, const Scoring& scoring, Logits logit) {
  const int lane = lane_index();
  float logits[Own];
  u32 keys[Own];
#pragma unroll
  for (int i = 0; i < Own; i++) logits[i] = logit(min(i * WAVE + lane, experts - 1));
  if constexpr (Scored)
    if (scoring.groups > 0) return choose_by_score(experts, k, scoring, logits);
#pragma unroll
  for (int i = 0; i < Own; i++) keys[i] = i * WAVE + lane < experts ? order_key(logits[i]) : 0;
  const Ranked kept = rank_keys(keys, k);
  const float top = key_value(shuffle(kept.key, 0)), weight = lane < k ? expf(key_value(kept.key) - top) : 0;
  return {kept.expert, __fdividef(weight, wave_sum(weight))};
}

struct Choices {
  i32* chosen;  // [tokens][k], and written only if they are made from logits
  float* shares;
  Fault fault;
  i32 experts, k;
  Scoring scoring;

  template <bool Scored = true, int Most = MAX_ROUTED / 4, class Logits>
  DEVICE Choice make(Logits logit) const {
    if constexpr (Most < MAX_ROUTED)
      if (experts > Most) return make<Scored, 2 * Most>(logit);
    return choose_among<Most / WAVE, Scored>(experts, k, scoring, logit);
  }

  DEVICE Choice read(i64 assignment) const { return {checked_index(load_fresh(chosen + assignment), experts, fault), load_fresh(shares + assignment)}; }
  DEVICE void write(i64 assignment, Choice choice) const { chosen[assignment] = choice.expert, shares[assignment] = choice.share; }
};
