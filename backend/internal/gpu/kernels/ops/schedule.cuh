// How a batch's paged attention is divided among blocks. The division is made on
// the device, once a run, and serves every layer with the same heads and window.
//
// Tokens at consecutive positions of one sequence are a run, and share their keys.
// A long run forms tiles, which go to the prefill kernel. A short one, such as a
// token with its drafts, goes to the decode kernel, in as many pieces as it takes
// to keep the device busy.
#pragma once
#include "ops/block.cuh"
#include "ops/paging.cuh"

struct __align__(16) Tile {
  i32 token, count, sequence, position;
  i32 end;  // of the positions that its tokens see
};

// Some of the keys that a few tokens of a run see.
struct __align__(16) Piece {
  static constexpr int PAGES = 9;

  i32 token, sequence, position;  // of the first token
  i32 begin, end;     // positions
  i16 count;          // of tokens
  i16 part, parts;    // which of the tokens' pieces this is
  i16 first_partial;  // where the first of several leaves its result
  i32 pages[PAGES];   // the table's entries from begin on, which spare the kernel a dependent load
};

struct Schedule {
  i32* tile_count;
  Tile* tiles;    // later tokens, which take longer, come first
  Piece* pieces;  // and then one of no parts for each block, so that none waits for a count
};
