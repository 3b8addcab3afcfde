// experts/band.cuh on AMD's matrix cores. Each wave unpacks one slot into shared memory, a
// slab at a time, and each wavefront multiplies its own waves' tiles by the whole band.
#include "amd/core.cuh"
#include "amd/unpacked.cuh"
#include "experts/band.cuh"

constexpr int THREADS = 256, WAVES = THREADS / WAVE, BAND_VISITS = 64;

KERNEL(grouped, BandParams, THREADS) {
  constexpr int PITCH = SLAB_COLUMNS + CORE_PADDING, CHUNKS = SLAB_COLUMNS / 8;
  constexpr int TILES = AMD_WAVE / WAVE, GROUPS = BAND_VISITS / Core::SIDE;  // of a wavefront
  __shared__ __align__(16) f16 weights[WAVES][TILE_ROWS][PITCH], rows[BAND_VISITS][PITCH];
  __shared__ Slots::Visit visits[BAND_VISITS];
  await_inputs();
  const Band band(p, BAND_VISITS);
  if (band.size == 0) return;
  const Slots slots = {p, band, WAVES};
  const int first_slot = wave_index() / TILES * TILES;
  const u8* tile = slots.spans(wave_index());
  const float2 gain = invert_powers(slots.lane_factors(wave_index()));
  slots.list(visits);

  Core cores[GROUPS][TILES];
  for (int index = 0; index < p.stage.slabs; index++) {
    u32 a[STEPS][4];
    with_format(p.stage.weights[0].type, [&]<class F>(F) {
      const u8* span = tile + F::span_at(index);
      Slab<F> slab;
      slab.load(span + F::codes_in_span(index), span + F::own_in_span(index), span + F::SHARED_IN_SPAN, gain);
      slab.unpack(a);
    });
    __syncthreads();
    store_slab(weights[wave_index()], a);
    for (int i = threadIdx.x / CHUNKS; i < band.size; i += THREADS / CHUNKS)
      reinterpret_cast<uint4*>(rows[i])[threadIdx.x % CHUNKS] = load_as<uint4>(visits[i].row, index * CHUNKS + threadIdx.x % CHUNKS);
    __syncthreads();
#pragma unroll
    for (int group = 0; group < GROUPS; group++)
      if (group * Core::SIDE < band.size)
#pragma unroll 2
        for (int k = 0; k < SLAB_COLUMNS; k += Core::SIDE)
#pragma unroll
          for (int i = 0; i < TILES; i++) cores[group][i].multiply<PITCH, PITCH>(rows[group * Core::SIDE] + k, weights[first_slot + i][0] + k);
  }

  float* sums = reinterpret_cast<float*>(weights);
  static_assert(BAND_VISITS * (WAVES * TILE_ROWS + 4) * sizeof(float) <= sizeof weights);
  __syncthreads();
#pragma unroll
  for (int n = 0; n < GROUPS * TILES * Core::OWN; n++) {
    const int group = n / Core::OWN / TILES, i = n / Core::OWN % TILES;
    sums[(group * Core::SIDE + Core::row(n % Core::OWN)) * slots.pitch() + (first_slot + i) * TILE_ROWS + Core::column()] = cores[group][i].sums[n % Core::OWN];
  }
  __syncthreads();
  slots.finish(sums, visits);
}
