// Tensor-core tiles, and the copies that feed them.
//
// With g = lane / 4 and t = lane % 4, a lane holds these elements, where n is
// the number of them in a register (2 of f16, 4 of i8) and the column runs from
// the one given:
//
//   A, 16 rows by 8n:   a[0] (g, nt)   a[1] (g+8, nt)   a[2] (g, 4n+nt)   a[3] (g+8, 4n+nt)
//   B', 8 rows by 8n:   b[0] (g, nt)   b[1] (g, 4n+nt)
//   C, 16 rows by 8:    c[0] (g, 2t)   c[1] (g, 2t+1)   c[2] (g+8, 2t)    c[3] (g+8, 2t+1)
//
//   mma_f16(c, a, b), mma_i8(c, a, b), mma_u8_i8(c, a, b)
//       C += A times the transpose of B'.
//   load_tiles(r, row), load_tiles_transposed(r, row)
//       Reads one, two or four 8 by 8 tiles of 16-bit elements from shared memory.
//       Lane 8i+j points to row j of tile i, and r[i] receives (g, 2t) of that tile.
//   copy_async<use>(shared, global, valid)
//       Starts a copy of 16 aligned bytes, or writes zeros and reads nothing unless valid.
//   commit_copies(), await_copies<N>()
//       Ends a group of this thread's copies; waits until at most N groups are pending.
#pragma once
#include "port.cuh"

// On Hopper, what is used ONCE is the first to leave the second-level cache. Weights and
// keys would otherwise flush out the code and the small tables, which the next layer needs again.
enum class Use { AGAIN, ONCE };

#if PORT_CUDA
#include "port/cuda_tile.cuh"
#elif defined(AMD_WAVE)
#include "amd/tile.cuh"
#else
#include "port/standin_tile.cuh"
#endif
