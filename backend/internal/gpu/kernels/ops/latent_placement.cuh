// The way of a token's latent and key into the cache, with the rotation of its queries.
#pragma once
#include "ops/block.cuh"
#include "ops/cache.cuh"

constexpr int MAX_LATENT = 512, MAX_LATENT_KEY = 256;

struct LatentPlacement {
  const float* latents;
  const float* norm;  // or null
  const float* keys;
  const float* queries;  // of the keys
  float* out;            // for those
  const float2* turns;   // or null, and then there are no heads
  const i32* slots;
  f16* cache;
  Count tokens;
  i32 heads, latent, key;
  float epsilon;

  // Some blocks share a token. The first writes to the cache, and is the last to get queries.
  template <int Threads>
  DEVICE void place(int token, int block, int blocks) const {
    constexpr int OWN = MAX_LATENT / Threads;  // of a latent's elements
    static_assert(MAX_LATENT_KEY <= 2 * Threads);
    const int pairs = key / 2, first = token * heads * key;
    const auto rotated = [&](const float* from, int pair) {
      const float2 x = reinterpret_cast<const float2*>(from)[pair];
      return turns ? rotate(x, turns[token * pairs + pair % pairs]) : x;
    };
    for (int pair = (blocks - 1 - block) * Threads + threadIdx.x; pair < heads * pairs; pair += blocks * Threads)
      reinterpret_cast<float2*>(out + first)[pair] = rotated(queries + first, pair);
    if (block > 0) return;

    const i32 slot = slots[token];
    float x[OWN], scales[OWN], squares = 0;
#pragma unroll
    for (int i = 0; i < OWN; i++) {
      const int c = i * Threads + threadIdx.x;
      x[i] = c < latent ? latents[token * latent + c] : 0, scales[i] = c < latent && norm ? norm[c] : 1;
    }
    const float2 turned = rotated(keys + token * key, min(int(threadIdx.x), pairs - 1));
    if (slot == Cache::NO_SLOT) return;
    f16* row = cache + u64(slot) * (latent + key);
    if (int(threadIdx.x) < pairs) reinterpret_cast<u32*>(row + latent)[threadIdx.x] = pack_f16(Cache::saturate(turned.x), Cache::saturate(turned.y));
#pragma unroll
    for (const float element : x) squares += element * element;
    const float factor = norm ? rsqrtf(block_sum(squares) / latent + epsilon) : 1;
#pragma unroll
    for (int i = 0; i < OWN; i++)
      if (const int c = i * Threads + threadIdx.x; c < latent) row[c] = to_f16(Cache::saturate(x[i] * factor * scales[i]));
  }
};
