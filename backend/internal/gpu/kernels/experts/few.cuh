// One wave's product of a tile with one row, whose F16 form is in shared memory. Every column of B is that row.
#pragma once
#include "matrix/product.cuh"
#include "matrix/unpack.cuh"

constexpr int MAX_SPAN_BYTES = 4096;

// A K tile's columns of the input. The 16 bytes for steps 2j and 2j+1 of lane t are at 4j+t.
struct Rounded {
  uint4 halves[K_TILE_COLUMNS / 8];
  float power;
};

// Rounds some K tiles of a row, Batch at a time so that their loads overlap.
template <int Batch>
DEVICE void round_k_tiles(Rounded* k_tiles, const float* row, int columns, int first, int end) {
  const int lane = lane_index();
#pragma unroll 1
  for (; first < end; first += Batch) {
    float4 values[Batch];
#pragma unroll
    for (int i = 0; i < Batch; i++) values[i] = load_four(row, (first + i) * K_TILE_COLUMNS + 4 * lane, min(columns, end * K_TILE_COLUMNS) & ~3);
#pragma unroll
    for (int i = 0; i < Batch; i++) {
      const float power = power_for(wave_max_magnitude(magnitude(values[i])));
      const float4 v = values[i] * invert_power(power);
      Rounded& k_tile = k_tiles[first + i];
      if (first + i < end) reinterpret_cast<uint2*>(k_tile.halves)[lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2] = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
      if (first + i < end && lane == 0) k_tile.power = power;
    }
  }
}

// A wave's run of spans.
struct Run {
  const int spans, depth;
  u8* const ring;
  const u8* next;  // the lane's first bytes of the next span to fetch

  DEVICE void fetch(u8* stage, int span, int span_bytes) {
    if (span < spans)
#pragma unroll
      for (int at = 0; at < MAX_SPAN_BYTES; at += 16 * WAVE)
        if (at + 16 * lane_index() < span_bytes) copy_async<Use::ONCE>(stage + 16 * lane_index() + at, next + at);
    commit_copies();
    next += span_bytes;
  }

  // Gives the lanes with t = 0 the sums of their two rows, each divided by its factor.
  template <class F>
  DEVICE float2 multiply(const Rounded* input, float2 gain) {
    static_assert(F::SPAN_BYTES <= MAX_SPAN_BYTES);
    float2 sums = {};
    u8* stage = ring;
#pragma unroll 1
    for (int span = 0; span < spans; span++) {
      await_copies_but(depth - 1);
      sync_wave();
#pragma unroll
      for (int i = 0; i < F::SPAN_K_TILES; i++, input++) {
        KTile<F> k_tile;
        k_tile.load(stage + F::codes_in_span(i), stage + F::own_in_span(i), stage + F::SHARED_IN_SPAN, gain);
        float c[4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step += 2) {
          const uint4 x = input->halves[2 * step + lane_index() % 4];
          add_step(c, k_tile, step, x.x, x.y), add_step(c, k_tile, step + 1, x.z, x.w);
        }
        sums.x += c[0] * input->power, sums.y += c[2] * input->power;
      }
      sync_wave();
      fetch(stage, span + depth, F::SPAN_BYTES);
      stage = stage + F::SPAN_BYTES == ring + depth * F::SPAN_BYTES ? ring : stage + F::SPAN_BYTES;
    }
#ifdef AMD_WAVE
    sums = make_float2(wave_sum<4>(sums.x), wave_sum<4>(sums.y));
#endif
    return sums;
  }

  template <class F>
  static DEVICE void add_step(float (&c)[4], const KTile<F>& k_tile, int step, u32 first, u32 second) {
    u32 a[4];
    k_tile.unpack(a, step);
#ifdef AMD_WAVE
    c[0] = dot_f16(a[2], second, dot_f16(a[0], first, c[0])), c[2] = dot_f16(a[3], second, dot_f16(a[1], first, c[2]));
#else
    mma_f16(c, a, {first, second});
#endif
  }
};
