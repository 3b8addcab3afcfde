// Makes the Schedule of a batch, on one block.
#include "ops/runs.cuh"
#include "ops/schedule.cuh"

// Fewer tokens than this are decoded one by one, since a tile cannot split its keys.
constexpr int LEAST_TILE = 4;

struct ScheduleParams {
  Paging paging;
  Schedule schedule;
  Runs runs;  // of consecutive positions
  i32 window;
  i32 tile_tokens;   // or 0 for no tiles
  i32 piece_budget;  // the most pieces that all split tokens may have together
  i32 whole_keys;    // a token that sees no more is never split
  i32 least_keys;    // of a piece
  i32 decode_blocks; // for each squad
};

struct Token {
  i32 sequence, position;
  bool valid;

  DEVICE Token(const Paging& paging, int token)
      : sequence(paging.sequences[token]), position(paging.positions[token]), valid(paging.in_table(sequence, position)) {}

  DEVICE bool follows(const Token& other) const {
    return valid && other.valid && sequence == other.sequence && position - 1 == other.position;
  }
};

// What a token adds to the schedule: the tile that it starts, or keys to decode, or nothing.
struct Work { i32 sequence, position, tile_count, keys; };

DEVICE Work work_of(const ScheduleParams& p, int i) {
  if (i < 0) return {};
  const Token token(p.paging, i);
  if (!token.valid) {
    p.paging.fault.raise();
    return {};
  }
  if (p.tile_tokens > 0) {
    const i32* run = p.runs.starts + p.runs.of_token[i];
    const int first = i - (i - run[0]) % p.tile_tokens, count = min(run[1] - first, p.tile_tokens);
    // The tail of a short run has too few keys to split, and would only keep its tiles waiting.
    // It may be a tile if that leaves LEAST_TILE tokens for each, which is what the list has room for.
    const bool short_tail = first > run[0] && p.tile_tokens >= 2 * LEAST_TILE && token.position + (run[1] - i) <= p.least_keys;
    if (count >= LEAST_TILE || short_tail) return {token.sequence, token.position, i == first ? count : 0, 0};
  }
  return {token.sequence, token.position, 0, min(token.position + 1, p.window)};
}

DEVICE void add_pieces(Piece* pieces, int token, const Work& work, int parts, int first_partial) {
  const int end = work.position + 1, begin = end - work.keys;
  const int first_step = begin / DECODE_STEP, steps = ceil_div(end, DECODE_STEP) - first_step;
  for (int part = 0, step = first_step; part < parts; part++) {
    const int from = max(step * DECODE_STEP, begin);
    step += steps / parts + (part < steps % parts);
    pieces[part] = {token, work.sequence, from, min(step * DECODE_STEP, end), part, parts, first_partial, {}};
  }
}

KERNEL(make_schedule, ScheduleParams, MAX_THREADS) {
  await_inputs();
  const int tokens = p.paging.tokens.get();
  if (p.tile_tokens > 0) p.runs.find(tokens, [&](int i) { return Token(p.paging, i).follows(Token(p.paging, i - 1)); });

  i64 all_keys = 0;
  for (int i = threadIdx.x; i < tokens; i += blockDim.x) all_keys += work_of(p, i).keys;
  all_keys = block_sum(all_keys);

  int tiles = 0, pieces = 0, partials = 0;
  for (int last = tokens - 1; last >= 0; last -= blockDim.x) {
    const int i = last - threadIdx.x;
    const Work work = work_of(p, i);
    int parts = work.keys > 0;
    if (work.keys > p.whole_keys)
      parts = max(min(int(i64(work.keys) * p.piece_budget / all_keys), ceil_div(work.keys, p.least_keys)), 1);

    const Scan<int> tile = block_scan<int>(work.tile_count > 0), piece = block_scan(parts), partial = block_scan(parts > 1 ? parts : 0);
    if (work.tile_count > 0) p.schedule.tiles[tiles + tile.before] = {i, work.tile_count, work.sequence, work.position};
    add_pieces(p.schedule.pieces + pieces + piece.before, i, work, parts, partials + partial.before);
    tiles += tile.total;
    pieces += piece.total;
    partials += partial.total;
  }
  if (threadIdx.x == 0) *p.schedule.tile_count = tiles;
  for (int i = threadIdx.x; i < p.decode_blocks; i += blockDim.x) p.schedule.pieces[pieces + i].parts = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < pieces * Piece::PAGES; i += blockDim.x) {
    Piece& piece = p.schedule.pieces[i / Piece::PAGES];
    piece.pages[i % Piece::PAGES] = p.paging.entry(piece.sequence, min(piece.begin + i % Piece::PAGES * PAGE_TOKENS, piece.end - 1));
  }
}
