// band.cuh on tensor cores. A wave has two slots, whose tiles are A, and the band is B, in
// groups of eight visits. A lane holds 8 sums for each group.
//
// Both pass through a ring in shared memory, a slab at a time: all waves gather the band's
// rows into the lines of lines.cuh, and each copies its own tiles. A narrow band leaves room
// for a deeper ring. Where two blocks fit a multiprocessor, one's start and end hide behind the other.
#include "experts/band.cuh"
#include "matrix/staged.cuh"

constexpr int THREADS = 256, GROUPS = BAND_VISITS / 8;

using Sums = float[2][GROUPS][4];

// The ring has the lines of each place, and then each wave's slabs for each place.
struct Ring {
  const int width, staged_bytes, depth;

  DEVICE Ring(const BandParams& p, int visits, int slots)
      : width(ceil_div(visits, 8) * 8), staged_bytes(p.staged_bytes), depth(min(p.shared_bytes / (2 * width * LINE_BYTES + slots * staged_bytes), MAX_DEPTH)) {}

  DEVICE u8* lines(int place) const { return dynamic_shared<u8>() + place * 2 * width * LINE_BYTES; }
  DEVICE u8* staged(int place, int i) const { return lines(depth) + ((wave_index() * depth + place) * 2 + i) * staged_bytes; }
};

#if GPU_ARCH >= 90
#include "matrix/hopper.cuh"

constexpr int RESIDENT_BLOCKS = 2;

DEVICE constexpr int block_waves() { return THREADS / WAVE; }

template <int Least, int Most>
DEVICE void multiply_tile(float (&sums)[GROUPS][4], const u32 (&a)[STEPS][4], u64 lines, int width) {
  constexpr int MIDDLE = (Least + Most) / 2;
  if constexpr (Least < Most) {
    if (width > 8 * MIDDLE) multiply_tile<MIDDLE + 1, Most>(sums, a, lines, width);
    else multiply_tile<Least, MIDDLE>(sums, a, lines, width);
  } else {
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < STEPS; step++) wgmma<Most>(sums, a[step], lines + (step / LINE_STEPS * 8 * Most * LINE_BYTES + step % LINE_STEPS * 32) / 16);
    commit_wgmmas();
    await_wgmmas<0>();
  }
}

// There are registers for one unpacked tile. While a team waits for its product, three others unpack.
DEVICE void multiply_place(Sums& sums, const Ring& ring, int place, Type type, const float2 (&factors)[2]) {
  const u64 lines = describe_lines(ring.lines(place));
#pragma unroll 1
  for (int i = 0; i < 2; i++) {
    u32 a[STEPS][4];
    with_format(type, [&]<class F>(F) { Staged<F>::unpack(a, ring.staged(place, i), i ? factors[1] : factors[0]); });
    pin(a), pin(sums);
    if (i == 0) multiply_tile<1, GROUPS>(sums[0], a, lines, ring.width);
    else multiply_tile<1, GROUPS>(sums[1], a, lines, ring.width);
    pin(sums);
  }
}

DEVICE void publish_lines() { order_for_copy_engine(), __syncthreads(); }
#else
constexpr int RESIDENT_BLOCKS = 1;

DEVICE int block_waves() { return blockDim.x / WAVE; }

DEVICE void multiply_place(Sums& sums, const Ring& ring, int place, Type type, const float2 (&factors)[2]) {
  u32 a[2][STEPS][4];
  with_format(type, [&]<class F>(F) {
#pragma unroll
    for (int i = 0; i < 2; i++) Staged<F>::unpack(a[i], ring.staged(place, i), factors[i]);
  });
  multiply_slab(sums, a, ring.lines(place), ring.width);
}

DEVICE void publish_lines() { __syncthreads(); }
#endif

KERNEL(grouped, BandParams, THREADS, RESIDENT_BLOCKS) {
  constexpr int PIECES = 2 * LINE_BYTES / 16;  // in a slab of a row
  __shared__ Slots::Visit visits[BAND_VISITS];
  release_next();
  await_inputs();
  const Band band(p);

  // The shuffle tells the compiler that no branch on it diverges.
  const int size = shuffle(band.size, 0), waves = block_waves(), slabs = p.stage.slabs;
  if (size == 0) return;
  const Slots slots = {p, band, 2 * waves};
  const Type type = p.stage.weights[0].type;
  const Ring ring(p, size, slots.count);
  const u8* tiles[2] = {slots.spans(wave_index()), slots.spans(wave_index() + waves)};
  const float2 factors[2] = {slots.lane_factors(wave_index()), slots.lane_factors(wave_index() + waves)};
#pragma unroll
  for (int i = 0; i < 2; i++)
    if (lane_index() == 0) prefetch_l2(tiles[i], p.stage.weights[0].span_bytes);
  slots.list(visits);
  __syncthreads();

  // The first turns only fill the ring.
  Sums sums = {};
#pragma unroll 1
  for (int slab = 0, vacant = 0; slab < slabs + ring.depth - 1; slab++) {
    const bool filled = slab >= ring.depth - 1;
    if (filled) await_copies_but(ring.depth - 2), publish_lines();
    if (slab < slabs) {
      with_format(type, [&]<class F>(F) {
#pragma unroll
        for (int i = 0; i < 2; i++) Staged<F>::fetch(ring.staged(vacant, i), tiles[i], slab);
      });
      const u32 piece = threadIdx.x % PIECES, first = threadIdx.x / PIECES, stride = waves * WAVE / PIECES;
      u8* lines = ring.lines(vacant) + piece / 8 * ring.width * LINE_BYTES;
#pragma unroll
      for (u32 pass = 0; pass < BAND_VISITS / stride; pass++)
        if (const u32 i = first + pass * stride; i < u32(size)) copy_async(lines + piece_at(i, piece % 8), visits[i].row + (slab * PIECES + piece) * 16);
    }
    commit_copies();
    vacant = vacant + 1 == ring.depth ? 0 : vacant + 1;
    if (filled) multiply_place(sums, ring, vacant, type, factors);
  }

  __syncthreads();
  float* turned = dynamic_shared<float>();
  float* mine = turned + lane_index() % 4 * 2 * slots.pitch() + wave_index() * TILE_ROWS + lane_index() / 4 * 2;
#pragma unroll
  for (int group = 0; group < GROUPS; group++)
    if (8 * group < size)
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const float (&c)[4] = sums[j / 2][group];
        *reinterpret_cast<float2*>(mine + (8 * group + j % 2) * slots.pitch() + j / 2 * waves * TILE_ROWS) = make_float2(c[j % 2], c[2 + j % 2]);
      }
  __syncthreads();
  slots.finish(turned, visits);
}
