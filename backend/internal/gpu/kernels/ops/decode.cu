// Paged attention for single tokens. A block takes one Piece for one Squad.
//
// Its waves take turns at steps of 16 keys, which go from memory straight into
// tensor-core operands, with no barrier in the loop. A sum does not care in which
// order a head's columns come, so each lane loads 16 contiguous bytes. With
// g = lane / 4 and t = lane % 4:
//
//   scores = queries × keys    a lane loads columns 32c + 8t... of keys g and g + 8,
//                              and gets head g at keys 2t, 2t + 1, 2t + 8 and 2t + 9
//   sums = values' × weights   a lane loads columns 64c + 8g... of those four keys,
//                              and gets the same columns for heads 2t and 2t + 1
//
// Keys, values and sums take Size / 4 registers each, and each is reloaded as soon
// as it is spent. The waves' results are merged through shared memory, and a split
// token's pieces by whichever finishes last.
#include "ops/schedule.cuh"
#include "tile.cuh"

// Sixteen-byte loads of 256 threads cover the latency of memory, and leave half
// of a multiprocessor's registers to the neighbouring kernel.
template <int Size>
constexpr int WAVES = Size <= 128 ? 8 : 4;

// A head's result over some keys is Size sums, then the greatest score and the total weight.
template <int Size>
constexpr int RECORD = Size + 4;

// Four columns of such a result.
struct Mixture {
  float4 sums;
  float greatest, total;

  // Merges `count` records that lie `stride` floats apart, with a batch of them in flight at once.
  template <int Size, int Batch, class Load>
  static DEVICE Mixture merge(const float* records, int count, int stride, int column, float unit, Load load) {
    Mixture m = {{}, NO_SCORE, 0};
    for (int first = 0; first < count; first += Batch) {
      float4 sums[Batch];
      float2 tails[Batch];
      float greatest = m.greatest;
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        const float* record = records + min(first + i, count - 1) * stride;
        sums[i] = load(reinterpret_cast<const float4*>(record + column));
        tails[i] = load(reinterpret_cast<const float2*>(record + Size));
        greatest = fmaxf(greatest, tails[i].x);
      }
      const Mixture earlier = m;
      m = {{}, greatest, 0};
      m.add(earlier.sums, earlier.total, fast_exp2((earlier.greatest - greatest) * unit));
#pragma unroll
      for (int i = 0; i < Batch; i++) m.add(sums[i], tails[i].y, first + i < count ? fast_exp2((tails[i].x - greatest) * unit) : 0);
    }
    return m;
  }

  DEVICE void add(float4 x, float weight, float share) {
    sums = make_float4(sums.x + x.x * share, sums.y + x.y * share, sums.z + x.z * share, sums.w + x.w * share);
    total += weight * share;
  }

  DEVICE float4 mean() const {
    const float share = __fdividef(1, total);
    return make_float4(sums.x * share, sums.y * share, sums.z * share, sums.w * share);
  }
};

template <int Size>
struct Decoder {
  static constexpr int STRIDE = WAVES<Size> * DECODE_STEP;  // from one of a wave's steps to its next
  static constexpr int QUERY_PITCH = Size + 32;             // two heads' loads meet in no bank

  struct Shared {
    f16 queries[MAX_SQUAD][QUERY_PITCH];
    float units[MAX_SQUAD];
    float records[MAX_SQUAD][WAVES<Size>][RECORD<Size>];  // the launch has only the squad's share
  };

  const FlashParams& p;
  const Squad squad;
  const Piece piece;
  Shared& shared = *dynamic_shared<Shared>();
  const int g = lane_index() / 4, t = lane_index() % 4;

  uint4 keys[2][Size / 32], values[4][Size / 64];
  float sums[Size / 16][4] = {};
  float greatest = NO_SCORE, total = 0;

  DEVICE bool sees(int position) const { return piece.begin <= position && position < piece.end; }

  DEVICE i32 entry(int step) const { return step < piece.end ? p.paging.entry(piece.sequence, step) : 0; }

  // Slots that are not seen may hold anything, so they read as zeros.
  DEVICE uint4 load(const f16* rows, int step, int key, int column) const {
    if (!sees(step + key) || column >= p.cache.size) return {};
    return load_fresh(reinterpret_cast<const uint4*>(rows + key * p.cache.size + column));
  }

  DEVICE void load_keys(u32 slot, int step) {
    const f16* rows = p.cache.row(Cache::KEYS, slot, squad.kv_head);
#pragma unroll
    for (int i = 0; i < 2; i++)
#pragma unroll
      for (int c = 0; c < Size / 32; c++) keys[i][c] = load(rows, step, 8 * i + g, 32 * c + 8 * t);
  }

  DEVICE void load_values(u32 slot, int step) {
    const f16* rows = p.cache.row(Cache::VALUES, slot, squad.kv_head);
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
      for (int c = 0; c < Size / 64; c++) values[i][c] = load(rows, step, key_of(i), 64 * c + 8 * g);
  }

  DEVICE int key_of(int i) const { return i / 2 * 8 + 2 * t + i % 2; }

  // Brings a wave's first steps into the second-level cache while the previous
  // kernel runs. They cannot be read yet, since it may be writing to them.
  DEVICE void prefetch(int first) const {
    constexpr int STEPS = 3;
    const int step = first + lane_index() / 2 * STRIDE;
    if (lane_index() >= 2 * STEPS || step >= piece.end) return;
    const f16* rows = p.cache.row(Cache::Side(lane_index() % 2), p.paging.slot(entry(step), step), squad.kv_head);
    prefetch_l2(rows, min(piece.end - step, DECODE_STEP) * p.cache.size * sizeof(f16));
  }

  DEVICE void stage_queries() {
#pragma unroll
    for (int head = wave_index(); head < MAX_SQUAD; head += WAVES<Size>) {
      const float* query = p.queries + p.row(piece.token, squad.first_head + min(head, squad.heads - 1));
      float2 x[Size / 64];
      float largest = 0;
#pragma unroll
      for (int c = 0; c < Size / 64; c++) {
        const int column = 64 * c + 2 * lane_index();
        x[c] = column < p.cache.size ? *reinterpret_cast<const float2*>(query + column) : float2{};
        largest = fmaxf(largest, fmaxf(fabsf(x[c].x), fabsf(x[c].y)));
      }
      const float unit = query_unit(wave_max(largest) * fabsf(p.scale)), factor = __fdividef(p.scale, unit);
#pragma unroll
      for (int c = 0; c < Size / 64; c++)
        *reinterpret_cast<u32*>(&shared.queries[head][64 * c + 2 * lane_index()]) = pack_f16(x[c].x * factor, x[c].y * factor);
      if (lane_index() == 0) shared.units[head] = unit;
    }
    __syncthreads();
  }

  DEVICE void score(float (&scores)[4]) const {
    float tiles[2][4] = {};
#pragma unroll
    for (int c = 0; c < Size / 32; c++) {
      const uint4 q = *reinterpret_cast<const uint4*>(&shared.queries[g][32 * c + 8 * t]);
#pragma unroll
      for (int i = 0; i < 2; i++) {
        mma_f16(tiles[i], {q.x, 0, q.y, 0}, {keys[i][c].x, keys[i][c].y});
        mma_f16(tiles[i], {q.z, 0, q.w, 0}, {keys[i][c].z, keys[i][c].w});
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) scores[i] = tiles[i / 2][i % 2];
  }

  DEVICE void accumulate(float (&scores)[4], int step) {
    const float unit = shared.units[g], earlier = greatest;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (!sees(step + key_of(i))) scores[i] = -INF;
      greatest = fmaxf(greatest, scores[i]);
    }
    greatest = wave_max<4>(greatest);
    const float fade = fast_exp2((earlier - greatest) * unit), fades[2] = {shuffle(fade, 8 * t), shuffle(fade, 8 * t + 4)};
    total *= fade;
#pragma unroll
    for (float& x : scores) total += x = fast_exp2((x - greatest) * unit);
    const u32 weights[2] = {pack_f16(scores[0], scores[1]), pack_f16(scores[2], scores[3])};

    constexpr u32 LOW_HALVES = 0x5410, HIGH_HALVES = 0x7632;
#pragma unroll
    for (int pair = 0; pair < Size / 16; pair++) {
      const auto word = [&](int i) {
        const uint4& v = values[i][pair / 4];
        return pair % 4 == 0 ? v.x : pair % 4 == 1 ? v.y : pair % 4 == 2 ? v.z : v.w;
      };
#pragma unroll
      for (int i = 0; i < 4; i++) sums[pair][i] *= fades[i % 2];
      mma_f16(sums[pair], {__byte_perm(word(0), word(1), LOW_HALVES), __byte_perm(word(0), word(1), HIGH_HALVES),
                           __byte_perm(word(2), word(3), LOW_HALVES), __byte_perm(word(2), word(3), HIGH_HALVES)}, weights);
    }
  }

  DEVICE void stage_records() {
    total = wave_sum<4>(total);
    if (t == 0 && g < squad.heads) *reinterpret_cast<float2*>(&shared.records[g][wave_index()][Size]) = make_float2(greatest, total);
#pragma unroll
    for (int h = 0; h < 2; h++)
#pragma unroll
      for (int pair = 0; pair < Size / 16; pair += 2)
        if (2 * t + h < squad.heads)
          *reinterpret_cast<float4*>(&shared.records[2 * t + h][wave_index()][pair / 4 * 64 + 8 * g + pair % 4 * 2]) =
              make_float4(sums[pair][h], sums[pair][2 + h], sums[pair + 1][h], sums[pair + 1][2 + h]);
    __syncthreads();
  }

  // Merges one head's records on one wave.
  DEVICE void finish(int head) const {
    const float unit = shared.units[head];
    float* out = p.out + p.row(piece.token, squad.first_head + head);
    const int first_record = piece.first_partial * p.heads + squad.first_head + head, stride = p.heads * RECORD<Size>;
    float* partials = p.partials + first_record * RECORD<Size>;
    for (int column = 4 * lane_index(); column < p.cache.size; column += 4 * WAVE) {
      const Mixture m = Mixture::merge<Size, WAVES<Size>>(shared.records[head][0], WAVES<Size>, RECORD<Size>, column, unit,
                                                          [](auto* x) { return *x; });
      float* partial = partials + piece.part * stride;
      *reinterpret_cast<float4*>((piece.parts == 1 ? out : partial) + column) = piece.parts == 1 ? m.mean() : m.sums;
      if (piece.parts > 1 && column == 0) *reinterpret_cast<float2*>(partial + Size) = make_float2(m.greatest, m.total);
    }
    if (piece.parts == 1 || !wave_arrives_last(p.arrivals + first_record, piece.parts)) return;
    for (int column = 4 * lane_index(); column < p.cache.size; column += 4 * WAVE)
      *reinterpret_cast<float4*>(out + column) =
          Mixture::merge<Size, 16>(partials, piece.parts, stride, column, unit, [](auto* x) { return load_fresh(x); }).mean();
  }

  DEVICE void run() {
    int step = (piece.begin / DECODE_STEP + wave_index()) * DECODE_STEP;
    prefetch(step);
    u32 slot = p.paging.slot(entry(step), step);
    i32 next_entry = entry(step + STRIDE);
    await_inputs();
    load_keys(slot, step);
    load_values(slot, step);
    stage_queries();
    for (; step < piece.end; step += STRIDE) {
      float scores[4];
      score(scores);
      slot = p.paging.slot(next_entry, step + STRIDE);
      next_entry = entry(step + 2 * STRIDE);
      load_keys(slot, step + STRIDE);
      accumulate(scores, step);
      load_values(slot, step + STRIDE);
    }
    stage_records();
    for (int head = wave_index(); head < squad.heads; head += WAVES<Size>) finish(head);
  }
};

template <int Size>
DEVICE void decode(const FlashParams& p) {
  release_next();
  const int pieces = p.schedule.sizes->pieces;
  for (int i = blockIdx.y; i < pieces; i += gridDim.y) {
    Decoder<Size>{p, p.squad(), p.schedule.pieces[i]}.run();
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(decode_64, FlashParams, WAVES<64> * WAVE, 2) { decode<64>(p); }
KERNEL(decode_128, FlashParams, WAVES<128> * WAVE, 2) { decode<128>(p); }
KERNEL(decode_256, FlashParams, WAVES<256> * WAVE, 2) { decode<256>(p); }
