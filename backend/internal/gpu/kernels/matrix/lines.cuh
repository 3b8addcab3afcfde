// The tokens of gemm.cu: F16, in device memory just as they will lie in shared memory.
//
// A line has four steps of one token, in eight pieces of 16 bytes. Piece i lies at
// place i ^ (token % 8), which spreads a step of eight tokens over all banks. The
// order is [bands][slabs][2][width] lines.
#pragma once
#include "port.cuh"

constexpr int LINE_BYTES = 128, LINE_STEPS = 4;

// Cuts the tokens into as few bands as possible, of one width that is a multiple of
// eight, so that one token more never costs a whole band.
struct Widths {
  u32 tokens, bands, width;

  DEVICE Widths(u32 tokens, u32 widest) : tokens(tokens), bands(ceil_div(tokens, widest)), width(ceil_div(tokens, 8 * max(bands, 1u)) * 8) {}

  DEVICE u32 slab_bytes() const { return 2 * width * LINE_BYTES; }
  DEVICE u64 lines_at(int slabs, int band, int slab) const { return (u64(band) * slabs + slab) * slab_bytes(); }
};

DEVICE int piece_at(int token, int piece) { return token * LINE_BYTES + (piece ^ token % 8) * 16; }
