// Products of many tokens, on tensor cores, with the weights unpacked in registers.
//
// An output tile is an M tile of tokens by an N tile of up to 256 rows. The weights are A and the
// tokens B, in groups of eight, and both arrive through rings in shared memory. For each
// tile of its wave, a lane holds 4 sums for each group and 32 registers of unpacked weights.
#include "port.cuh"

#if GPU_ARCH >= 90
#include "matrix/gemm_wgmma.cuh"
#else
#include "matrix/gemm_mma.cuh"
#endif

KERNEL(gemm, GemmParams, GEMM_THREADS, 1) { multiply_out_tiles<WIDE_GROUPS>(p); }
KERNEL(gemm_narrow, GemmParams, NARROW_BOUND, 1) { multiply_out_tiles<NARROW_GROUPS>(p); }
#if GPU_ARCH >= 90
KERNEL(gemm_medium, GemmParams, MEDIUM_BOUND, 1) { multiply_out_tiles<MEDIUM_GROUPS>(p); }
#endif
