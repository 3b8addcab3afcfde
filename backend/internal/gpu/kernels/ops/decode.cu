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
  float4 sums = {};
  float greatest = NO_SCORE, total = 0;

  // Adds `count` adjacent records, at most Batch, on a whole wave.
  template <int Size, int Batch, class Load>
  DEVICE void merge(const float* records, int count, int column, float unit, Load load) {
    const int mine = lane_index() % Batch;
    const float2 tail = mine < count ? load(reinterpret_cast<const float2*>(records + mine * RECORD<Size> + Size)) : make_float2(NO_SCORE, 0);
    float4 x[Batch];
#pragma unroll
    for (int i = 0; i < Batch; i++) x[i] = i < count ? load(reinterpret_cast<const float4*>(records + i * RECORD<Size> + column)) : float4{};

    const float raised = fmaxf(greatest, wave_max<Batch>(tail.x));
    const float fade = fast_exp2((greatest - raised) * unit), own = fast_exp2((tail.x - raised) * unit);
    greatest = raised;
    total = total * fade + wave_sum<Batch>(tail.y * own);
    sums = scaled(fade);
#pragma unroll
    for (int i = 0; i < Batch; i++) {
      const float share = shuffle(own, i);
      sums = make_float4(sums.x + x[i].x * share, sums.y + x[i].y * share, sums.z + x[i].z * share, sums.w + x[i].w * share);
    }
  }

  DEVICE float4 scaled(float by) const { return make_float4(sums.x * by, sums.y * by, sums.z * by, sums.w * by); }
  DEVICE float4 mean() const { return scaled(__fdividef(1, total)); }
};

// Heads have Size columns, or fewer unless Full. Latency here is the count of one
// wave's instructions, and a known size removes half of them.
template <int Size, bool Full>
struct Decoder {
  static constexpr int STRIDE = WAVES<Size> * DECODE_STEP;  // from one of a wave's steps to its next
  static constexpr int QUERY_PITCH = Size / 2 + 16;         // pairs; two heads' loads meet in no bank

  struct Shared {
    u32 queries[MAX_SQUAD][QUERY_PITCH];
    float units[MAX_SQUAD];
    float records[MAX_SQUAD][WAVES<Size>][RECORD<Size>];  // the launch has only the squad's share
  };

  const FlashParams& p;
  const Squad squad;
  const Piece piece;
  const Cache cache = {p.cache.data, p.cache.heads, Full ? Size : p.cache.size};
  Shared& shared = *dynamic_shared<Shared>();
  const int g = lane_index() / 4, t = lane_index() % 4;

  uint4 keys[2][Size / 32], values[4][Size / 64];
  float sums[Size / 16][4] = {};
  float greatest = NO_SCORE, total = 0;

  DEVICE int key_of(int i) const { return i / 2 * 8 + 2 * t + i % 2; }
  DEVICE int nearest_seen(int position) const { return min(max(position, piece.begin), piece.end - 1); }
  DEVICE i32 entry(int step) const { return p.paging.entry(piece.sequence, nearest_seen(step)); }
  DEVICE const f16* page(i32 entry) const { return cache.row(Cache::KEYS, p.paging.slot(entry, 0), squad.kv_head); }

  // A slot that is not seen may hold anything, so the nearest one that is takes its
  // place, at a weight of zero. Likewise a head's last columns stand in for those it lacks.
  template <int Chunks>
  DEVICE void load(uint4 (&chunks)[Chunks], const f16* page, Cache::Side side, int position, int column) const {
    const f16* row = page + cache.within_page(side, nearest_seen(position));
#pragma unroll
    for (int c = 0; c < Chunks; c++) {
      const int wanted = column + c * (Size / Chunks);
      chunks[c] = load_fresh(reinterpret_cast<const uint4*>(row + (Full ? wanted : min(wanted, cache.size - 8))));
    }
  }

  DEVICE void load_keys(const f16* page, int step) {
#pragma unroll
    for (int i = 0; i < 2; i++) load(keys[i], page, Cache::KEYS, step + 8 * i + g, 8 * t);
  }

  DEVICE void load_values(const f16* page, int step) {
#pragma unroll
    for (int i = 0; i < 4; i++) load(values[i], page, Cache::VALUES, step + key_of(i), 8 * g);
  }

  // Brings a wave's first steps into the second-level cache while the previous
  // kernel runs. They cannot be read yet, since it may be writing to them.
  DEVICE void prefetch(int first) const {
    constexpr int STEPS = 3;
    const int step = first + lane_index() / 2 * STRIDE;
    if (lane_index() >= 2 * STEPS || step >= piece.end) return;
    prefetch_l2(page(entry(step)) + cache.within_page(Cache::Side(lane_index() % 2), step),
                min(piece.end - step, DECODE_STEP) * cache.size * sizeof(f16));
  }

  // Each 16 bytes of a query hold its pairs in the order 0, 2, 1, 3. Taken as they
  // are for an operand, they put the first two in row g and the others in row g + 8.
  DEVICE void stage_queries() {
    const int place = (lane_index() & ~3) | t / 2 | t % 2 * 2;
#pragma unroll
    for (int head = wave_index(); head < MAX_SQUAD; head += WAVES<Size>) {
      const float* query = p.queries + p.row(piece.token, squad.first_head + min(head, squad.heads - 1));
      float2 x[Size / 64];
      float largest = 0;
#pragma unroll
      for (int c = 0; c < Size / 64; c++) {
        const int column = 64 * c + 2 * lane_index();
        x[c] = Full || column < cache.size ? *reinterpret_cast<const float2*>(query + column) : float2{};
        largest = fmaxf(largest, fmaxf(fabsf(x[c].x), fabsf(x[c].y)));
      }
      const float unit = query_unit(wave_max(largest) * fabsf(p.scale)), factor = __fdividef(p.scale, unit);
#pragma unroll
      for (int c = 0; c < Size / 64; c++) shared.queries[head][32 * c + place] = pack_f16(x[c].x * factor, x[c].y * factor);
      if (lane_index() == 0) shared.units[head] = unit;
    }
    __syncthreads();
  }

  DEVICE void score(float (&scores)[4]) const {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      float upper[4] = {}, lower[4] = {};
#pragma unroll
      for (int c = 0; c < Size / 32; c++) {
        const uint4 q = *reinterpret_cast<const uint4*>(&shared.queries[g][16 * c + 4 * t]);
        mma_f16(upper, {q.x, q.y, q.z, q.w}, {keys[i][c].x, keys[i][c].y});
        mma_f16(lower, {q.x, q.y, q.z, q.w}, {keys[i][c].z, keys[i][c].w});
      }
      scores[2 * i] = upper[0] + lower[2];
      scores[2 * i + 1] = upper[1] + lower[3];
    }
  }

  DEVICE void accumulate(float (&scores)[4], int step) {
    const float unit = shared.units[g], earlier = greatest;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (step + key_of(i) < piece.begin || step + key_of(i) >= piece.end) scores[i] = -INF;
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

  // Calls visit(column, own) on every lane. Lanes past the head's end do not own their column.
  template <class Visit>
  DEVICE void for_columns(Visit visit) const {
#pragma unroll 1
    for (int first = 0; first < Size; first += 4 * WAVE) {
      const int column = first + 4 * lane_index();
      visit(min(column, cache.size - 4), column < cache.size);
    }
  }

  // Merges one head's records on one wave.
  DEVICE void finish(int head) const {
    constexpr int BATCH = 16;  // pieces whose records are in flight at once
    const float unit = shared.units[head];
    const int first_record = (squad.first_head + head) * p.piece_budget + piece.first_partial;
    float* out = p.out + p.row(piece.token, squad.first_head + head);
    float* partials = p.partials + first_record * RECORD<Size>;
    for_columns([&](int column, bool own) {
      Mixture m;
      m.merge<Size, WAVES<Size>>(shared.records[head][0], WAVES<Size>, column, unit, [](auto* x) { return *x; });
      float* partial = partials + piece.part * RECORD<Size>;
      if (own) *reinterpret_cast<float4*>((piece.parts == 1 ? out : partial) + column) = piece.parts == 1 ? m.mean() : m.sums;
      if (piece.parts > 1 && column == 0) *reinterpret_cast<float2*>(partial + Size) = make_float2(m.greatest, m.total);
    });
    if (piece.parts == 1 || !wave_arrives_last(p.arrivals + first_record, piece.parts)) return;
    for_columns([&](int column, bool own) {
      Mixture m;
#pragma unroll 1
      for (int part = 0; part < piece.parts; part += BATCH)
        m.merge<Size, BATCH>(partials + part * RECORD<Size>, piece.parts - part, column, unit, [](auto* x) { return load_fresh(x); });
      if (own) *reinterpret_cast<float4*>(out + column) = m.mean();
    });
  }

  DEVICE void run() {
    int step = (u32(piece.begin) / DECODE_STEP + wave_index()) * DECODE_STEP;
    const f16* rows = page(entry(step));
    i32 next_entry = entry(step + STRIDE);
    prefetch(step);
    await_inputs();
    if (step < piece.end) {
      load_keys(rows, step);
      load_values(rows, step);
    }
    stage_queries();
#pragma unroll 1
    for (; step < piece.end; step += STRIDE) {
      const bool more = step + STRIDE < piece.end;
      float scores[4];
      score(scores);
      if (more) {
        rows = page(next_entry);
        next_entry = entry(step + 2 * STRIDE);
        load_keys(rows, step + STRIDE);
      }
      accumulate(scores, step);
      if (more) load_values(rows, step + STRIDE);
    }
    stage_records();
    for (int head = wave_index(); head < squad.heads; head += WAVES<Size>) finish(head);
  }
};

template <int Size, bool Full>
DEVICE void decode(const FlashParams& p) {
  release_next();
  for (int i = blockIdx.y; i < p.schedule.sizes->pieces; i += gridDim.y) {
    Decoder<Size, Full>{p, p.squad(), p.schedule.pieces[i]}.run();
    __syncthreads();
  }
  if (blockIdx.y == 0) await_inputs();
}

KERNEL(decode_64, FlashParams, WAVES<64> * WAVE, 2) { decode<64, true>(p); }
KERNEL(decode_128, FlashParams, WAVES<128> * WAVE, 2) { decode<128, true>(p); }
KERNEL(decode_256, FlashParams, WAVES<256> * WAVE, 2) { decode<256, true>(p); }
KERNEL(decode_under_64, FlashParams, WAVES<64> * WAVE, 1) { decode<64, false>(p); }
KERNEL(decode_under_128, FlashParams, WAVES<128> * WAVE, 1) { decode<128, false>(p); }
KERNEL(decode_under_256, FlashParams, WAVES<256> * WAVE, 1) { decode<256, false>(p); }
