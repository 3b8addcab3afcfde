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
  static constexpr int PAGES = 9;

  i32 token, sequence;
  i32 begin, end;     // positions
  i32 part, parts;    // which of the token's pieces this is
  i32 first_partial;  // where the first of several leaves its result
  i32 pages[PAGES];   // the table's entries from begin on, which spare the kernel a dependent load
};

struct Schedule {
  i32* tile_count;
  Tile* tiles;    // later tokens, which take longer, come first
  Piece* pieces;  // and then one of no parts for each block, so that none waits for a count
};

// The keys that a wave of the decode kernel takes at a time. Pieces part at multiples of it.
constexpr int DECODE_STEP = 16;
