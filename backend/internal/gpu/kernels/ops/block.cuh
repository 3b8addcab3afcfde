// What the threads of a one-dimensional block work out together. Every thread of
// the block must make each call.
#pragma once
#include "port.cuh"

constexpr int MAX_THREADS = 1024;
constexpr float INF = __builtin_huge_valf();

// The greatest power of two that is at most |x|, or 0 if x is not normal.
DEVICE float power_of_two_below(float x) { return __uint_as_float(__float_as_uint(x) & 0x7f800000); }

// Shows every thread what the last lane of each wave holds, until the next call.
template <class T>
DEVICE const T* gather_waves(T x) {
  __shared__ T waves[MAX_THREADS / WAVE];
  __syncthreads();
  if (lane_index() == WAVE - 1) waves[wave_index()] = x;
  __syncthreads();
  return waves;
}

// What the wave with this lane's number holds in its last lane, if there is such a wave.
template <class T>
DEVICE T wave_of_lane(T x, T otherwise) {
  const T* waves = gather_waves(x);
  return lane_index() < int(blockDim.x / WAVE) ? waves[lane_index()] : otherwise;
}

template <class T>
DEVICE T block_sum(T x) { return wave_sum(wave_of_lane(wave_sum(x), T(0))); }

DEVICE float block_max(float x) { return wave_max(wave_of_lane(wave_max(x), -INF)); }

// Sums over the threads before this one, and over all of them.
template <class T>
struct Scan { T before, total; };

template <class T>
DEVICE Scan<T> wave_scan(T x) {
#pragma unroll
  for (int step = 1; step < WAVE; step *= 2) {
    const T earlier = shuffle_up(x, step);
    if (lane_index() >= step) x += earlier;
  }
  const T before = shuffle_up(x, 1);
  return {lane_index() > 0 ? before : T(0), shuffle(x, WAVE - 1)};
}

template <class T>
DEVICE Scan<T> block_scan(T x) {
  const Scan<T> lanes = wave_scan(x);
  const Scan<T> waves = wave_scan(wave_of_lane(lanes.total, T(0)));
  return {shuffle(waves.before, wave_index()) + lanes.before, waves.total};
}

// Reports whether this is the last of the blocks that share a counter to get here.
// That block may then read what the others wrote before.
DEVICE bool arrives_last(u32* counter, u32 blocks) {
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 && count_arrival(counter, blocks));
}

// Like arrives_last, for waves.
DEVICE bool wave_arrives_last(u32* counter, u32 waves) {
  sync_wave();
  const bool last = wave_ballot(lane_index() == 0 && count_arrival(counter, waves));
  sync_wave();
  return last;
}
