// Products of many tokens, on tensor cores, with the weights unpacked in registers.
//
// A block computes a patch of N tokens by two tiles for each of its waves: two
// neighbours, or the same tile of both sides of a gated product. The weights are A
// and the tokens B, so a lane holds 2 × N/2 sums. Both operands arrive through rings
// in shared memory. After the last slab that memory holds the sums instead, which
// turns them so that results are written in runs.
//
// Either header gives gemm<N>(p) and GEMM_THREADS<N>.
#pragma once
#include "port.cuh"

#if GPU_ARCH >= 90
#include "matrix/gemm_wgmma.cuh"
#else
#include "matrix/gemm_mma.cuh"
#endif
