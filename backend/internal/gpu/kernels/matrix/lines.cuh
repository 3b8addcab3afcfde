// The tokens of gemm.cuh: F16, in device memory just as they will lie in shared memory.
//
// A line has four steps of one token, in eight pieces of 16 bytes. Piece i lies at
// place i ^ (token % 8), which spreads a step of eight tokens over all banks. For
// patches of n tokens the order is [tokens / n][slabs][2][n] lines.
#pragma once
#include "port.cuh"

constexpr int LINE_BYTES = 128, LINE_STEPS = 4;

DEVICE u64 lines_at(int n, int slabs, int token_block, int slab) { return (u64(token_block) * slabs + slab) * (2 * n * LINE_BYTES); }
DEVICE int piece_at(int token, int piece) { return token * LINE_BYTES + (piece ^ token % 8) * 16; }
