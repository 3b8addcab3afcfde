// The tokens of gemm.cu: F16, in device memory just as they will lie in shared memory.
//
// A line has four steps of one token, in eight pieces of 16 bytes. Piece i lies at
// place i ^ (token % 8), which spreads a step of eight tokens over all banks. The
// tokens are cut into bands of one width, and the order is [bands][slabs][2][width] lines.
#pragma once
#include "port.cuh"

constexpr int LINE_BYTES = 128, LINE_STEPS = 4, GROUP_TOKENS = 8;

// A cut divides a product among blocks: into bands of some groups of tokens, and so into
// patches. The patches of the last, partial round are each split some ways along the columns.
// Narrow bands unpack the weights more often, and a split needs another launch to add it up.
struct alignas(4) Cut {
  u8 groups;                       // in a band
  u8 ways;                         // see Schedule
  u8 token_places, weight_places;  // in a block's rings
};

// The cuts for a bucket, from its most tokens down. Any cut is right for any count, so
// the last serves all smaller ones.
struct Cuts {
  static constexpr u32 COUNT = 64;

  u32 most, step;  // tokens
  Cut each[COUNT];

  DEVICE Cut of(u32 tokens) const { return each[min((most - tokens) / step, COUNT - 1)]; }
};

struct Bands {
  u32 tokens, width, count;

  DEVICE Bands(u32 tokens, Cut cut) : tokens(tokens), width(cut.groups * GROUP_TOKENS), count(ceil_div(tokens, width)) {}

  DEVICE u32 slab_bytes() const { return 2 * width * LINE_BYTES; }
  DEVICE u64 lines_at(int slabs, int band, int slab) const { return (u64(band) * slabs + slab) * slab_bytes(); }
};

DEVICE int piece_at(int token, int piece) { return token * LINE_BYTES + (piece ^ token % 8) * 16; }
