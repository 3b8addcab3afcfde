// gemm.cuh for patches of 32 tokens.
#include "matrix/gemm.cuh"

KERNEL(gemm32, GemmParams, GEMM_THREADS<32>, 1) { gemm<32>(p); }
