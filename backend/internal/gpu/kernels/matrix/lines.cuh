// The tokens of gemm.cu: F16, in device memory just as they will lie in shared memory.
//
// A line has four steps of one token, in eight pieces of 16 bytes. Piece i lies at
// place i ^ (token % 8), which spreads a step of eight tokens over all banks. The
// tokens are cut into M tiles of one width, and the order is [M tiles][K tiles][2][width] lines.
#pragma once
#include "port.cuh"

constexpr int LINE_BYTES = 128, LINE_STEPS = 4, GROUP_TOKENS = 8;

// A tiling divides a product among blocks: into M tiles of some groups of tokens, and so into
// output tiles. The output tiles of the last, partial round are each split some ways along the columns.
// Narrow M tiles unpack the weights more often, and a split needs another launch to add it up.
struct alignas(4) Tiling {
  u8 groups;                       // in an M tile
  u8 ways;                         // see Schedule
  u8 token_stages, weight_stages;  // in a block's rings
};

// The tilings for a bucket, from its most tokens down. Any tiling is right for any count, so
// the last serves all smaller ones.
struct Tilings {
  static constexpr u32 COUNT = 64;

  u32 most, step;  // tokens
  Tiling each[COUNT];

  DEVICE Tiling of(u32 tokens) const { return each[min((most - tokens) / step, COUNT - 1)]; }
};

struct MTiles {
  u32 tokens, width, count;

  DEVICE MTiles(u32 tokens, Tiling tiling) : tokens(tokens), width(tiling.groups * GROUP_TOKENS), count(ceil_div(tokens, width)) {}

  DEVICE u32 k_tile_bytes() const { return 2 * width * LINE_BYTES; }
  DEVICE u64 lines_at(int k_tiles, int m_tile, int k_tile) const { return (u64(m_tile) * k_tiles + k_tile) * k_tile_bytes(); }
};

DEVICE int piece_at(int token, int piece) { return token * LINE_BYTES + (piece ^ token % 8) * 16; }
