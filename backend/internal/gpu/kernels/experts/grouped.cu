// band.cuh on tensor cores. A wave has two slots, whose tiles are A, and the band is B, in
// groups of eight visits. A lane holds 8 sums for each group.
//
// Both pass through a ring in shared memory, a slab at a time: all waves gather the band's
// rows into the lines of lines.cuh, and each copies its own tiles. A narrow band leaves room
// for a deeper ring. Where several blocks fit a multiprocessor, one's start and end hide
// behind the others.
#include "experts/band.cuh"
#include "matrix/staged.cuh"

// The ring has the lines of each place, and then each wave's two slabs for each place.
template <class F>
struct Ring {
  static constexpr int SLAB_BYTES = Staged<F>::BYTES;

  const int width, depth;
  u8* const slabs;

  DEVICE Ring(int bytes, int width, int waves, int wave)
      : width(width), depth(min(bytes / (2 * width * LINE_BYTES + 2 * waves * SLAB_BYTES), MAX_DEPTH)), slabs(lines(depth) + wave * depth * 2 * SLAB_BYTES) {}

  DEVICE u8* lines(int place) const { return dynamic_shared<u8>() + place * 2 * width * LINE_BYTES; }
  DEVICE u8* slab(int place, int i) const { return slabs + (2 * place + i) * SLAB_BYTES; }
};

// The ways to multiply a place of the ring. Each rounds a band up to a width that it can do.

// With few sums, many waves fit a multiprocessor. The weights are unpacked as they are needed.
struct NarrowTiles {
  static constexpr int GROUPS = 2;

  static DEVICE int waves() { return 4; }
  static DEVICE int width(int visits) { return ceil_div(visits, 8) * 8; }
  static DEVICE void publish_lines() { __syncthreads(); }

  template <class F>
  static DEVICE void multiply(float (&sums)[2][GROUPS][4], const Ring<F>& ring, int place, const float2 (&gains)[2]) {
    Slab<F> slabs[2];
#pragma unroll
    for (int i = 0; i < 2; i++) slabs[i].load(ring.slab(place, i), ring.slab(place, i) + F::CODES, ring.slab(place, i) + Staged<F>::SHARED_AT, gains[i]);
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      // A band of one group has it twice.
      const int visit = lane_index() % 8 + lane_index() / 16 * (ring.width - 8);
      u32 b[2 * GROUPS];
      load_tiles(b, ring.lines(place) + step / LINE_STEPS * ring.width * LINE_BYTES + piece_at(visit, step % LINE_STEPS * 2 + lane_index() / 8 % 2));
#pragma unroll
      for (int i = 0; i < 2; i++) {
        u32 a[4];
        slabs[i].unpack(a, step);
#pragma unroll
        for (int group = 0; group < GROUPS; group++) mma_f16(sums[i][group], a, {b[2 * group], b[2 * group + 1]});
      }
    }
  }
};

#if GPU_ARCH >= 90
#include "matrix/hopper.cuh"

// There are registers for one unpacked tile. While a team waits for its product, others unpack.
struct WideTiles {
  static constexpr int GROUPS = 8, RESIDENT_BLOCKS = 2;

  // An instruction for fewer groups than this takes just as long.
  static constexpr int LEAST_GROUPS = 4;

  static DEVICE int waves() { return 8; }
  static DEVICE int width(int visits) { return max(ceil_div(visits, 16) * 16, 8 * LEAST_GROUPS); }
  static DEVICE void publish_lines() { order_for_copy_engine(), __syncthreads(); }

  template <int Width = LEAST_GROUPS>
  static DEVICE void multiply_tile(float (&sums)[GROUPS][4], const u32 (&a)[STEPS][4], u64 lines, int width) {
    if constexpr (Width < GROUPS)
      if (width > 8 * Width) return multiply_tile<Width + 2>(sums, a, lines, width);
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < STEPS; step++) wgmma<Width>(sums, a[step], lines + (step / LINE_STEPS * 8 * Width * LINE_BYTES + step % LINE_STEPS * 32) / 16);
    commit_wgmmas();
    await_wgmmas<0>();
  }

  template <class F>
  static DEVICE void multiply(float (&sums)[2][GROUPS][4], const Ring<F>& ring, int place, const float2 (&gains)[2]) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      u32 a[STEPS][4];
      Staged<F>::unpack(a, ring.slab(place, i), invert_powers(gains[i]));
      pin(a), pin(sums[i]);
      multiply_tile(sums[i], a, describe_lines(ring.lines(place)), ring.width);
      pin(sums[i]);
    }
  }
};
#else
struct WideTiles {
  static constexpr int GROUPS = 8, RESIDENT_BLOCKS = 1;

  static DEVICE int waves() { return blockDim.x / WAVE; }
  static DEVICE int width(int visits) { return ceil_div(visits, 8) * 8; }
  static DEVICE void publish_lines() { __syncthreads(); }

  template <class F>
  static DEVICE void multiply(float (&sums)[2][GROUPS][4], const Ring<F>& ring, int place, const float2 (&gains)[2]) {
    u32 a[2][STEPS][4];
#pragma unroll
    for (int i = 0; i < 2; i++) Staged<F>::unpack(a[i], ring.slab(place, i), invert_powers(gains[i]));
    multiply_slab(sums, a, ring.lines(place), ring.width);
  }
};
#endif

// Starts to copy a slab of each visit's row. A thread has one piece of both lines, of every so many visits.
template <class Tiles>
DEVICE void gather(u8* lines, int width, const Slots::Visit* visits, u32 size, u32 slab) {
  constexpr int PIECES = LINE_BYTES / 16;
  const u32 piece = threadIdx.x % PIECES, first = threadIdx.x / PIECES, stride = Tiles::waves() * WAVE / PIECES;
  lines += piece_at(first, piece);
#pragma unroll
  for (u32 skip = 0; skip < 8 * Tiles::GROUPS; skip += stride)
    if (first + skip < size) {
      const u8* from = visits[first + skip].row + (2 * slab * LINE_BYTES + 16 * piece);
      copy_async(lines + skip * LINE_BYTES, from), copy_async(lines + (width + skip) * LINE_BYTES, from + LINE_BYTES);
    }
}

template <class Tiles>
DEVICE void multiply_band(const BandParams& p) {
  __shared__ Slots::Visit visits[8 * Tiles::GROUPS];
  release_next();
  await_inputs();
  const Band band(p, 8 * Tiles::GROUPS);

  // The shuffles tell the compiler that no branch on these diverges.
  const int size = shuffle(band.size, 0), wave = shuffle(wave_index(), 0), waves = Tiles::waves(), slabs = p.stage.slabs;
  if (size == 0) return;
  const Slots slots = {p, band, 2 * waves};
  const u8* spans[2] = {slots.spans(wave), slots.spans(wave + waves)};
  const float2 gains[2] = {invert_powers(slots.lane_factors(wave)), invert_powers(slots.lane_factors(wave + waves))};
#pragma unroll
  for (int i = 0; i < 2; i++)
    if (lane_index() == 0) prefetch_l2(spans[i], p.stage.weights[0].span_bytes);
  slots.list(visits);
  __syncthreads();

  float sums[2][Tiles::GROUPS][4] = {};
  with_format(p.stage.weights[0].type, [&]<class F>(F) {
    const Ring<F> ring(p.shared_bytes, Tiles::width(size), waves, wave);

    // The first turns only fill the ring.
#pragma unroll 1
    for (int slab = 0, place = 0; slab < slabs + ring.depth - 1; slab++) {
      const bool filled = slab >= ring.depth - 1;
      if (filled) await_copies_but<MAX_DEPTH - 2>(ring.depth - 2), Tiles::publish_lines();
      if (slab < slabs) {
        const u32 half = u32(slab) % F::SPAN_SLABS;
#pragma unroll
        for (int i = 0; i < 2; i++) {
          Staged<F>::fetch(ring.slab(place, i), spans[i], half);
          if (half == F::SPAN_SLABS - 1) spans[i] += F::SPAN_BYTES;
        }
        gather<Tiles>(ring.lines(place), ring.width, visits, size, slab);
      }
      commit_copies();
      place = place + 1 == ring.depth ? 0 : place + 1;
      if (filled) Tiles::multiply(sums, ring, place, gains);
    }
  });

  __syncthreads();
  float* turned = dynamic_shared<float>();
  float* mine = turned + lane_index() % 4 * 2 * slots.pitch() + wave * TILE_ROWS + lane_index() / 4 * 2;
#pragma unroll
  for (int group = 0; group < Tiles::GROUPS; group++)
    if (8 * group < size)
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const float (&c)[4] = sums[j / 2][group];
        *reinterpret_cast<float2*>(mine + (8 * group + j % 2) * slots.pitch() + j / 2 * waves * TILE_ROWS) = make_float2(c[j % 2], c[2 + j % 2]);
      }
  __syncthreads();
  slots.finish(turned, visits);
}

KERNEL(grouped, BandParams, 256, WideTiles::RESIDENT_BLOCKS) { multiply_band<WideTiles>(p); }
KERNEL(grouped_narrow, BandParams, 128, 4) { multiply_band<NarrowTiles>(p); }
