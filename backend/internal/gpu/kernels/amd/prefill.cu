// Flash attention over the paged cache on AMD's matrix cores. A block takes one Tile
// for one Squad: 64 rows, each a token and a head, and 16 on each of four wavefronts.
//
// Both products are transposed, scores' = keys × queries' and sums' = values' × weights',
// so that all of a lane's results belong to one row. A page of keys, and then its
// values with their axes swapped, pass through the same shared memory.
#include "amd/core.cuh"
#include "ops/flash.cuh"

constexpr int WAVEFRONTS = 4, THREADS = WAVEFRONTS * AMD_WAVE, ROWS = WAVEFRONTS * Core::SIDE;

template <int Size>
struct Prefiller {
  static constexpr int WIDE = Size + CORE_PADDING, NARROW = PAGE_TOKENS + CORE_PADDING;

  struct __align__(16) Shared {
    f16 queries[ROWS][WIDE];
    union {
      f16 keys[PAGE_TOKENS][WIDE];
      f16 values[Size][NARROW];
    };
    f16 weights[ROWS][NARROW];
    float parts[ROWS][Core::GROUPS];
  };

  const FlashParams& p;
  const Squad squad;
  const Tile tile;
  Shared& shared;
  const Span span = {tile.sequence, max(tile.position + 1 - p.window, 0), tile.end, squad.kv_head};
  const int first_row = threadIdx.x / AMD_WAVE * Core::SIDE, row = first_row + Core::column();
  const int token = row / p.squad_size, head = row % p.squad_size;
  const bool present = token < tile.count && head < squad.heads;
  const int ahead = present ? seen_ahead(p.ahead, tile.token + token) : 0;

  Core sums[Size / Core::SIDE] = {};
  float unit = 0, greatest = NO_SCORE, total = 0;

  // Combines what the lanes of a row hold. A barrier must come before the next call.
  template <class Combine>
  DEVICE float across_row(float x, Combine combine) const {
    shared.parts[row][Core::group()] = x;
    __syncthreads();
    x = shared.parts[row][0];
#pragma unroll
    for (int i = 1; i < Core::GROUPS; i++) x = combine(x, shared.parts[row][i]);
    return x;
  }

  DEVICE float row_max(float x) const { return across_row(x, [](float a, float b) { return fmaxf(a, b); }); }

  DEVICE void stage_queries() {
    const float* query = p.queries + p.row(tile.token + token, squad.first_head + head);
    const int size = present ? p.cache.size : 0;
    float largest = 0;
    for (int c = Core::group(); c < size; c += Core::GROUPS) largest = fmaxf(largest, fabsf(query[c]));
    unit = query_unit(row_max(largest), p.scale);
    for (int c = Core::group(); c < Size; c += Core::GROUPS) shared.queries[row][c] = to_f16(c < size ? query[c] * (p.scale / unit) : 0);
  }

  // Hands each eight halves of a page to store(key, column, chunk). Slots that no
  // token of the tile sees may hold anything, so they become zeros.
  template <class Store>
  DEVICE void stage(Cache::Side side, int first, Store store) const {
    const i32 entry = span.entry(p, first);
    __syncthreads();
#pragma unroll 2
    for (int start = 0; start < PAGE_TOKENS * Size / 8; start += THREADS) {
      const int key = (start + threadIdx.x) / (Size / 8), column = threadIdx.x % (Size / 8) * 8;
      const u32 slot = p.paging.slot(entry, key);
      store(key, column, span.sees(first + key) && column < p.cache.size ? p.cache.load_eight(side, slot, span.kv_head, column) : uint4{});
    }
    __syncthreads();
  }

  DEVICE void weigh(int first) {
    stage(Cache::KEYS, first, [&](int key, int column, uint4 chunk) { *reinterpret_cast<uint4*>(&shared.keys[key][column]) = chunk; });
    Core scores[2];
#pragma unroll 2
    for (int k = 0; k < Size; k += Core::SIDE)
#pragma unroll
      for (int i = 0; i < 2; i++) scores[i].multiply<WIDE, WIDE>(shared.keys[i * Core::SIDE] + k, shared.queries[first_row] + k);

    const auto key_of = [](int i) { return i / Core::OWN * Core::SIDE + Core::row(i % Core::OWN); };
    float x[2 * Core::OWN], raised = greatest;
#pragma unroll
    for (int i = 0; i < 2 * Core::OWN; i++) {
      x[i] = scores[i / Core::OWN].sums[i % Core::OWN];
      if (p.softcap != 0) x[i] = p.capped(x[i], unit);
      if (u32(tile.position + token + ahead - first - key_of(i)) >= u32(p.window) + ahead) x[i] = -INF;
      raised = fmaxf(raised, x[i]);
    }
    raised = row_max(raised);
    const float fade = fast_exp2((greatest - raised) * unit);
    greatest = raised;
    total *= fade;
#pragma unroll
    for (int i = 0; i < 2 * Core::OWN; i++) {
      const float weight = fast_exp2((x[i] - raised) * unit);
      total += weight;
      shared.weights[row][key_of(i)] = to_f16(weight);
    }
#pragma unroll
    for (Core& core : sums) core.sums *= fade;
  }

  DEVICE void mix(int first) {
    stage(Cache::VALUES, first, [&](int key, int column, uint4 chunk) {
      const u32 pairs[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
      for (int i = 0; i < 8; i++) shared.values[column + i][key] = {u16(pairs[i / 2] >> i % 2 * 16)};
    });
#pragma unroll
    for (int i = 0; i < Size / Core::SIDE; i++)
#pragma unroll
      for (int k = 0; k < PAGE_TOKENS; k += Core::SIDE)
        sums[i].template multiply<NARROW, NARROW>(shared.values[i * Core::SIDE] + k, shared.weights[first_row] + k);
  }

  DEVICE void run() {
    stage_queries();
    for (int first = span.begin / PAGE_TOKENS * PAGE_TOKENS; first < span.end; first += PAGE_TOKENS) {
      weigh(first);
      mix(first);
    }
    total = across_row(total, [](float a, float b) { return a + b; });
    const float share = p.share(squad.first_head + min(head, squad.heads - 1), total, greatest, unit);
    float* out = p.out + p.row(tile.token + token, squad.first_head + head);
#pragma unroll
    for (int i = 0; i < Size / Core::GROUPS; i++)
      if (const int column = i / Core::OWN * Core::SIDE + Core::row(i % Core::OWN); present && column < p.cache.size)
        out[column] = sums[i / Core::OWN].sums[i % Core::OWN] * share;
  }
};

template <int Size>
DEVICE void prefill(const FlashParams& p) {
  __shared__ typename Prefiller<Size>::Shared shared;
  await_inputs();
  for (int i = blockIdx.y; i < *p.schedule.tile_count; i += gridDim.y) {
    Prefiller<Size>{p, p.squad(), p.schedule.tiles[i], shared}.run();
    __syncthreads();
  }
}

KERNEL(prefill_64, FlashParams, THREADS) { prefill<64>(p); }
KERNEL(prefill_128, FlashParams, THREADS) { prefill<128>(p); }
KERNEL(prefill_256, FlashParams, THREADS) { prefill<256>(p); }
