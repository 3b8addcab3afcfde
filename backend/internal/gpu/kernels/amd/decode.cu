// Paged attention for single tokens on AMD cards. A block takes one Piece for one
// Squad, and its waves take turns at the pages.
//
// For the scores a lane has one key, and multiplies it by each query in packed dot
// products. For the sums it has Size / 32 columns of every head, as in a Record.
// Slots that are not seen are never read.
#include "ops/merge.cuh"

constexpr int MAX_SQUAD = 8;

// The waves' records must fit in 64 KB.
template <int Size>
constexpr int WAVES = Size <= 128 ? 8 : 1024 / Size;

template <int Size>
struct Decoder {
  static constexpr int OWN = Size / WAVE;

  struct Shared {
    uint4 queries[MAX_SQUAD][Size / 8];
    float units[MAX_SQUAD];
    float weights[WAVES<Size>][PAGE_TOKENS][MAX_SQUAD];
    Record<Size> records[MAX_SQUAD][WAVES<Size>];
  };

  const FlashParams& p;
  const Squad squad;
  const Piece piece;
  Shared& shared;
  const Span span = {piece.sequence, piece.begin, piece.end, squad.kv_head};

  // Each total is this lane's share.
  Mixture<Size> heads[MAX_SQUAD] = {};

  template <class Visit>
  DEVICE void for_heads(Visit visit) {
#pragma unroll
    for (int h = 0; h < MAX_SQUAD; h++)
      if (h < squad.heads) visit(h);
  }

  DEVICE void stage_query(int head) const {
    const float* query = p.queries + p.row(piece.token, squad.first_head + head);
    float largest = 0;
    for (int c = lane_index(); c < p.cache.size; c += WAVE) largest = fmaxf(largest, fabsf(query[c]));
    const float unit = query_unit(wave_max(largest), p.scale);
    for (int c = lane_index(); c < p.cache.size; c += WAVE) reinterpret_cast<f16*>(shared.queries[head])[c] = to_f16(query[c] * (p.scale / unit));
    if (lane_index() == 0) shared.units[head] = unit;
  }

  // Leaves the weights of a page's keys in shared memory, and fades the sums so far to match.
  DEVICE void weigh(int first, i32 entry) {
    const bool seen = span.sees(first + lane_index());
    const uint4* key = reinterpret_cast<const uint4*>(p.cache.row(Cache::KEYS, p.paging.slot(entry, lane_index()), span.kv_head));
    float scores[MAX_SQUAD] = {};
    if (seen)
#pragma unroll 4
      for (int c = 0; c < p.cache.size / 8; c++) {
        const uint4 k = key[c];
        for_heads([&](int h) { scores[h] = dot_f16(k, shared.queries[h][c], scores[h]); });
      }
    sync_wave();
    for_heads([&](int h) {
      auto& [greatest, total] = heads[h].weights;
      if (p.softcap != 0) scores[h] = p.capped(scores[h], shared.units[h]);
      const float score = seen ? scores[h] : -INF, raised = fmaxf(greatest, wave_max(score));
      const float fade = fast_exp2((greatest - raised) * shared.units[h]), weight = fast_exp2((score - raised) * shared.units[h]);
      heads[h].scale(fade);
      greatest = raised;
      total = total * fade + weight;
      shared.weights[wave_index()][lane_index()][h] = weight;
    });
    sync_wave();
  }

  DEVICE void mix(int first, i32 entry) {
    struct __align__(OWN < 8 ? 2 * OWN : 16) Columns { f16 x[OWN]; };
    if (lane_index() * OWN >= p.cache.size) return;
#pragma unroll 4
    for (int key = max(span.begin - first, 0); key < min(span.end - first, PAGE_TOKENS); key++) {
      const Columns value = reinterpret_cast<const Columns*>(p.cache.row(Cache::VALUES, p.paging.slot(entry, key), span.kv_head))[lane_index()];
      for_heads([&](int h) {
#pragma unroll
        for (int c = 0; c < OWN; c++) heads[h].sums.x[c] += shared.weights[wave_index()][key][h] * to_float(value.x[c]);
      });
    }
  }

  DEVICE void run() {
    for (int head = wave_index(); head < squad.heads; head += WAVES<Size>) stage_query(head);
    __syncthreads();
    for (int first = (span.begin / PAGE_TOKENS + wave_index()) * PAGE_TOKENS; first < span.end; first += WAVES<Size> * PAGE_TOKENS) {
      const i32 entry = span.entry(p, first);
      weigh(first, entry);
      mix(first, entry);
    }
    for_heads([&](int h) {
      Record<Size>& record = shared.records[h][wave_index()];
      record.sums[lane_index()] = heads[h].sums;
      const float total = wave_sum(heads[h].weights.total);
      if (lane_index() == 0) record.weights = {heads[h].weights.greatest, total};
    });
    __syncthreads();
#pragma unroll 1
    for (int head = wave_index(); head < squad.heads; head += WAVES<Size>) {
      Mixture<Size> m;
      m.template add<WAVES<Size>>(WAVES<Size>, shared.units[head], [&](int wave) -> auto& { return shared.records[head][wave]; });
      finish_piece(p, piece, squad.first_head + head, shared.units[head], m);
    }
  }
};

template <int Size>
DEVICE void decode(const FlashParams& p) {
  __shared__ typename Decoder<Size>::Shared shared;
  await_inputs();
  for (const Piece* piece = p.schedule.pieces + blockIdx.y; piece->parts > 0; piece += gridDim.y) {
    Decoder<Size>{p, p.squad(), *piece, shared}.run();
    __syncthreads();
  }
}

KERNEL(decode_64, FlashParams, WAVES<64> * WAVE) { decode<64>(p); }
KERNEL(decode_128, FlashParams, WAVES<128> * WAVE) { decode<128>(p); }
KERNEL(decode_256, FlashParams, WAVES<256> * WAVE) { decode<256>(p); }
KERNEL(decode_512, FlashParams, WAVES<512> * WAVE) { decode<512>(p); }
