// How a batch's paged attention is divided among blocks. The division is made on
// the device, once a run, and serves every layer with the same heads and window.
//
// Tokens at consecutive positions of one sequence form tiles, which share their
// keys and go to the prefill kernel. Each other token goes to the decode kernel,
// in as many pieces as it takes to keep the device busy.
#pragma once
#include "ops/block.cuh"
#include "ops/paging.cuh"

struct __align__(16) Tile { i32 token, count, sequence, position; };

// Some of the keys that one token sees.
struct __align__(16) Piece {
  i32 token, sequence;
  i32 begin, end;     // positions
  i32 part, parts;    // which of the token's pieces this is
  i32 first_partial;  // where the first of several leaves its result
};

struct Schedule {
  struct Sizes { i32 tiles, pieces; };

  Sizes* sizes;
  Tile* tiles;  // later tokens, which take longer, come first
  Piece* pieces;
};

// The keys that a wave of the decode kernel takes at a time. Pieces part at multiples of it.
constexpr int DECODE_STEP = 16;

// The query heads of a KV head are divided into squads of at most this many.
// A block serves one squad, and so reads the keys and values once for all of it.
constexpr int MAX_SQUAD = 8;

struct Squad { int kv_head, first_head, heads; };

// The parameters of the decode and prefill kernels.
struct FlashParams {
  const float* queries;
  float* out;
  float* partials;  // of split tokens: [head][piece_budget][size + 4]
  u32* arrivals;    // [head][piece_budget]
  Cache cache;
  Paging paging;
  Schedule schedule;
  i32 heads, group, squad_size, squads;  // group and squads are for one KV head
  i32 piece_budget, window;
  float scale;  // includes log₂ e, so that weights are powers of two

  DEVICE Squad squad() const {
    const int kv_head = blockIdx.x / squads, first = blockIdx.x % squads * squad_size;
    return {kv_head, kv_head * group + first, min(squad_size, group - first)};
  }

  DEVICE u32 row(int token, int head) const { return (token * heads + head) * cache.size; }
};

// A scaled query is rounded to F16 as a multiple of this power of two, given its
// largest magnitude. Scores stay in that unit, which keeps F32's range.
DEVICE float query_unit(float largest) {
  return __uint_as_float(__float_as_uint(fminf(fmaxf(largest, 0x1p-100f), 0x1p126f)) & 0x7f800000);
}

// The greatest score before any key is seen. It is finite, so that hidden keys
// at -Inf weigh zero rather than NaN, and far below any real score.
constexpr float NO_SCORE = -1e30f;
