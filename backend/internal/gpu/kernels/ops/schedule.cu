// Makes the Schedule of a batch, on one block.
#include "ops/runs.cuh"
#include "ops/schedule.cuh"

// Fewer tokens than this go to the decode kernel, since a tile cannot split its keys.
constexpr int LEAST_TILE = 4;

struct ScheduleParams {
  Paging paging;
  Schedule schedule;
  Runs runs;  // of consecutive positions
  i32 window;
  i32 tile_tokens;   // or 0 for no tiles
  i32 piece_tokens;  // the most in a piece
  i32 step_keys;     // that a wave of the decode kernel takes at a time; pieces part at multiples of it
  i32 piece_budget;  // the most pieces that all split tokens may have together
  i32 whole_keys;    // a token that sees no more is never split
  i32 least_keys;    // of a piece
  i32 decode_blocks; // for each squad
  const i32* ahead;  // or null
  i32 long_keys;     // fewer in all get only half of the budget
};

struct Token {
  i32 sequence, position;
  bool valid;

  DEVICE Token(const ScheduleParams& p, int token)
      : sequence(p.paging.sequences[token]), position(p.paging.positions[token]), valid(p.paging.in_table(sequence, position, seen_ahead(p.ahead, token))) {}

  DEVICE bool follows(const Token& other) const {
    return valid && other.valid && sequence == other.sequence && position - 1 == other.position;
  }
};

// What a token adds to the schedule for itself and the next count - 1: a tile, or
// if there are keys, pieces of them. A count of 0 adds nothing.
struct Work {
  i32 sequence, position, count, keys;
  i32 end;  // of the positions that they see

  DEVICE bool is_tile() const { return count > 0 && keys == 0; }
};

DEVICE bool has_runs(const ScheduleParams& p) { return p.tile_tokens > 0 || p.piece_tokens > 1; }

DEVICE int end_seen(const ScheduleParams& p, int token, int position, int count) {
  int end = position + count;
  for (int i = 0; p.ahead && i < count; i++) end = max(end, position + i + 1 + p.ahead[token + i]);
  return end;
}

DEVICE Work work_of(const ScheduleParams& p, int i, int tokens) {
  if (i < 0) return {};
  const Token token(p, i);
  if (!token.valid) {
    p.paging.fault.raise();
    return {};
  }
  int start = i, end = i + 1;
  if (has_runs(p)) start = p.runs.starts[p.runs.of_token[i]], end = p.runs.starts[p.runs.of_token[i] + 1];
  const int length = token.position + (end - i);  // of the sequence, after this batch
  if (p.tile_tokens > 0 && end - start > p.piece_tokens) {
    const int first = i - (i - start) % p.tile_tokens, count = min(end - first, p.tile_tokens);
    // The tail of a short prompt has too few keys to split, and would only keep its tiles waiting.
    // It may be a tile if that leaves LEAST_TILE tokens for each, which is what the list has room for.
    const bool short_tail = first > start && p.tile_tokens >= 2 * LEAST_TILE && length <= p.least_keys;
    if (count >= LEAST_TILE || short_tail)
      return i == first ? Work{token.sequence, token.position, count, 0, end_seen(p, i, token.position, count)} : Work{};
    start = first;
  }
  // Where each token can have idle multiprocessors to itself, they read a few keys
  // from the second-level cache sooner than one block could take them all in turn.
  const int most = tokens <= p.piece_budget && min(length, p.window) <= p.whole_keys ? 1 : p.piece_tokens;
  if ((i - start) % most != 0) return {};
  const int count = min(end - i, most), seen = end_seen(p, i, token.position, count);
  return {token.sequence, token.position, count, seen - max(token.position + 1 - p.window, 0), seen};
}

DEVICE void add_pieces(const ScheduleParams& p, Piece* pieces, int token, const Work& work, int parts, int first_partial) {
  const int end = work.end, begin = end - work.keys;
  const int first_step = begin / p.step_keys, steps = ceil_div(end, p.step_keys) - first_step;
  for (int part = 0, step = first_step; part < parts; part++) {
    const int from = max(step * p.step_keys, begin);
    step += steps / parts + (part < steps % parts);
    pieces[part] = {token, work.sequence, work.position, from, min(step * p.step_keys, end), i16(work.count), i16(part), i16(parts), i16(first_partial), {}};
  }
}

KERNEL(make_schedule, ScheduleParams, MAX_THREADS) {
  await_inputs();
  const int tokens = p.paging.tokens.get();
  if (has_runs(p)) p.runs.find(tokens, [&](int i) { return Token(p, i).follows(Token(p, i - 1)); });

  i64 all_keys = 0;
  for (int i = threadIdx.x; i < tokens; i += blockDim.x) all_keys += work_of(p, i, tokens).keys;
  all_keys = block_sum(all_keys);
  const int budget = all_keys < p.long_keys ? p.piece_budget / 2 : p.piece_budget;

  int tiles = 0, pieces = 0, partials = 0;
  for (int last = tokens - 1; last >= 0; last -= blockDim.x) {
    const int i = last - threadIdx.x;
    const Work work = work_of(p, i, tokens);
    int parts = work.keys > 0;
    if (work.keys > p.whole_keys)
      parts = max(min(int(i64(work.keys) * budget / all_keys), ceil_div(work.keys, p.least_keys)), 1);

    const Scan<int> tile = block_scan<int>(work.is_tile()), piece = block_scan(parts), partial = block_scan(parts > 1 ? parts : 0);
    if (work.is_tile()) p.schedule.tiles[tiles + tile.before] = {i, work.count, work.sequence, work.position, work.end};
    add_pieces(p, p.schedule.pieces + pieces + piece.before, i, work, parts, partials + partial.before);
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
