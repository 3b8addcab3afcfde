// experts/grouped.cuh on AMD's matrix cores. Each wave unpacks one slot into shared memory, a
// K tile at a time, and each wavefront multiplies its own waves' tiles by the whole M tile.
#include "amd/core.cuh"
#include "amd/unpacked.cuh"
#include "experts/grouped.cuh"

constexpr int THREADS = 256, WAVES = THREADS / WAVE, M_TILE_ASSIGNMENTS = 64;

KERNEL(grouped, GroupedParams, THREADS) {
  constexpr int PITCH = K_TILE_COLUMNS + CORE_PADDING, CHUNKS = K_TILE_COLUMNS / 8;
  constexpr int TILES = AMD_WAVE / WAVE, GROUPS = M_TILE_ASSIGNMENTS / Core::SIDE;  // of a wavefront
  __shared__ __align__(16) f16 weights[WAVES][TILE_ROWS][PITCH], rows[M_TILE_ASSIGNMENTS][PITCH];
  __shared__ Slots::Assignment assignments[M_TILE_ASSIGNMENTS];
  await_inputs();
  const MTile m_tile(p, M_TILE_ASSIGNMENTS);
  if (m_tile.size == 0) return;
  const Slots slots = {p, m_tile, WAVES};
  const int first_slot = wave_index() / TILES * TILES;
  const u8* tile = slots.spans(wave_index());
  const float2 gain = invert_powers(slots.lane_factors(wave_index()));
  slots.describe(assignments);

  Core cores[GROUPS][TILES];
  for (int index = 0; index < p.projection.k_tiles; index++) {
    u32 a[STEPS][4];
    with_format(p.projection.weights[0].type, [&]<class F>(F) {
      const u8* span = tile + F::span_at(index);
      KTile<F> k_tile;
      k_tile.load(span + F::codes_in_span(index), span + F::own_in_span(index), span + F::SHARED_IN_SPAN, gain);
      k_tile.unpack(a);
    });
    __syncthreads();
    store_k_tile(weights[wave_index()], a);
    for (int i = threadIdx.x / CHUNKS; i < m_tile.size; i += THREADS / CHUNKS)
      reinterpret_cast<uint4*>(rows[i])[threadIdx.x % CHUNKS] = load_as<uint4>(assignments[i].row, index * CHUNKS + threadIdx.x % CHUNKS);
    __syncthreads();
#pragma unroll
    for (int group = 0; group < GROUPS; group++)
      if (group * Core::SIDE < m_tile.size)
#pragma unroll 2
        for (int k = 0; k < K_TILE_COLUMNS; k += Core::SIDE)
#pragma unroll
          for (int i = 0; i < TILES; i++) cores[group][i].multiply<PITCH, PITCH>(rows[group * Core::SIDE] + k, weights[first_slot + i][0] + k);
  }

  float* sums = reinterpret_cast<float*>(weights);
  static_assert(M_TILE_ASSIGNMENTS * (WAVES * TILE_ROWS + 4) * sizeof(float) <= sizeof weights);
  __syncthreads();
#pragma unroll
  for (int n = 0; n < GROUPS * TILES * Core::OWN; n++) {
    const int group = n / Core::OWN / TILES, i = n / Core::OWN % TILES;
    sums[(group * Core::SIDE + Core::row(n % Core::OWN)) * slots.pitch() + (first_slot + i) * TILE_ROWS + Core::column()] = cores[group][i].sums[n % Core::OWN];
  }
  __syncthreads();
  slots.finish(sums, assignments);
}
