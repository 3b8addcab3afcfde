// Paged attention for a token, or a few of one sequence, on AMD cards. A block takes one
// Piece for one Squad. If its rows are too many for a wave, a team of waves takes the
// same pages and each member some of the rows. They read a page at about the same
// time, so it comes from memory once. The teams take turns at the pages.
//
// For the scores a lane has one key, and multiplies it by each query in packed dot
// products. For the sums it has Size / 32 columns of every row, as in a Record.
// Slots that are not seen are never read.
#include "ops/merge.cuh"

constexpr int WAVE_ROWS = 8;

// The waves' records must fit in 64 KB.
template <int Size>
constexpr int WAVES = Size <= 128 ? 8 : 1024 / Size;

template <int Size>
struct Decoder {
  static constexpr int OWN = Size / WAVE;

  struct Shared {
    uint4 queries[WAVES<Size> * WAVE_ROWS][Size / 8];
    float units[WAVES<Size> * WAVE_ROWS];
    float weights[WAVES<Size>][PAGE_TOKENS][WAVE_ROWS];
    Record<Size> records[WAVES<Size>][WAVE_ROWS];
  };

  const FlashParams& p;
  const Piece piece;
  Shared& shared;
  const Rows rows = {piece, p.squad()};
  const Span span = {piece.sequence, piece.begin, piece.end, rows.squad.kv_head};
  const int teams = count_teams(rows.count), team = wave_index() % teams, first_row = wave_index() / teams * WAVE_ROWS;

  // Each total is this lane's share.
  Mixture<Size> own[WAVE_ROWS] = {};

  static DEVICE int count_teams(int rows) {
    int teams = WAVES<Size>;
    while (WAVES<Size> / teams * WAVE_ROWS < rows) teams /= 2;
    return teams;
  }

  template <class Visit>
  DEVICE void for_rows(Visit visit) {
#pragma unroll
    for (int r = 0; r < WAVE_ROWS; r++)
      if (first_row + r < rows.count) visit(r);
  }

  DEVICE void stage_query(int row) const {
    const float* query = p.queries + p.row(rows.token(row), rows.head(row));
    float largest = 0;
    for (int c = lane_index(); c < p.cache.size; c += WAVE) largest = fmaxf(largest, fabsf(query[c]));
    const float unit = query_unit(wave_max(largest), p.scale);
    for (int c = lane_index(); c < p.cache.size; c += WAVE) reinterpret_cast<f16*>(shared.queries[row])[c] = to_f16(query[c] * (p.scale / unit));
    if (lane_index() == 0) shared.units[row] = unit;
  }

  // Leaves the weights of a page's keys in shared memory, and fades the sums so far to match.
  DEVICE void weigh(int first, i32 entry) {
    const u32 slot = p.paging.slot(entry, lane_index());
    float scores[WAVE_ROWS] = {};
    if (span.sees(first + lane_index()))
#pragma unroll 4
      for (int c = 0; c < p.cache.size / 8; c++) {
        const uint4 k = p.cache.load_eight(Cache::KEYS, slot, span.kv_head, 8 * c);
        for_rows([&](int r) { scores[r] = dot_f16(k, shared.queries[first_row + r][c], scores[r]); });
      }
    sync_wave();
    for_rows([&](int r) {
      auto& [greatest, total] = own[r].weights;
      const float unit = shared.units[first_row + r];
      if (p.softcap != 0) scores[r] = p.capped(scores[r], unit);
      const float score = rows.seen(p, first_row + r).sees(first + lane_index()) ? scores[r] : -INF, raised = fmaxf(greatest, wave_max(score));
      const float fade = fast_exp2((greatest - raised) * unit), weight = fast_exp2((score - raised) * unit);
      own[r].scale(fade);
      greatest = raised;
      total = total * fade + weight;
      shared.weights[wave_index()][lane_index()][r] = weight;
    });
    sync_wave();
  }

  // The lane's columns of a slot's value.
  DEVICE void load_value(float (&value)[OWN], u32 slot) const {
    struct __align__(OWN < 8 ? 2 * OWN : 16) Columns { f16 x[OWN]; };
    struct __align__(OWN) Codes { u8 x[OWN]; };
    if (p.cache.strips) {
      const Codes codes = *reinterpret_cast<const Codes*>(p.cache.code(Cache::VALUES, slot, span.kv_head, lane_index() * OWN));
      const float scale = to_float(p.cache.scale(Cache::VALUES, slot, span.kv_head, lane_index() * OWN));
#pragma unroll
      for (int c = 0; c < OWN; c++) value[c] = (codes.x[c] - 128) * scale;
    } else {
      const Columns halves = reinterpret_cast<const Columns*>(p.cache.row(Cache::VALUES, slot, span.kv_head))[lane_index()];
#pragma unroll
      for (int c = 0; c < OWN; c++) value[c] = to_float(halves.x[c]);
    }
  }

  DEVICE void mix(int first, i32 entry) {
    if (lane_index() * OWN >= p.cache.size) return;
#pragma unroll 4
    for (int key = max(span.begin - first, 0); key < min(span.end - first, PAGE_TOKENS); key++) {
      float value[OWN];
      load_value(value, p.paging.slot(entry, key));
      for_rows([&](int r) {
#pragma unroll
        for (int c = 0; c < OWN; c++) own[r].sums.x[c] += shared.weights[wave_index()][key][r] * value[c];
      });
    }
  }

  DEVICE void run() {
    for (int row = wave_index(); row < rows.count; row += WAVES<Size>) stage_query(row);
    __syncthreads();
    if (first_row < rows.count)
      for (int first = (span.begin / PAGE_TOKENS + team) * PAGE_TOKENS; first < span.end; first += teams * PAGE_TOKENS) {
        const i32 entry = span.entry(p, first);
        weigh(first, entry);
        mix(first, entry);
      }
    for_rows([&](int r) {
      Record<Size>& record = shared.records[wave_index()][r];
      record.sums[lane_index()] = own[r].sums;
      const float total = wave_sum(own[r].weights.total);
      if (lane_index() == 0) record.weights = {own[r].weights.greatest, total};
    });
    __syncthreads();
#pragma unroll 1
    for (int row = wave_index(); row < rows.count; row += WAVES<Size>) {
      Mixture<Size> m;
      m.template add<WAVES<Size>>(teams, shared.units[row], [&](int i) -> auto& { return shared.records[row / WAVE_ROWS * teams + i][row % WAVE_ROWS]; });
      finish_piece(p, piece, row, rows.token(row), rows.head(row), shared.units[row], m);
    }
  }
};

template <int Size>
DEVICE void decode(const FlashParams& p) {
  __shared__ typename Decoder<Size>::Shared shared;
  await_inputs();
  for (const Piece* piece = p.schedule.pieces + blockIdx.y; piece->parts > 0; piece += gridDim.y) {
    Decoder<Size>{p, *piece, shared}.run();
    __syncthreads();
  }
}

KERNEL(decode_64, FlashParams, WAVES<64> * WAVE) { decode<64>(p); }
KERNEL(decode_128, FlashParams, WAVES<128> * WAVE) { decode<128>(p); }
KERNEL(decode_256, FlashParams, WAVES<256> * WAVE) { decode<256>(p); }
KERNEL(decode_512, FlashParams, WAVES<512> * WAVE) { decode<512>(p); }
