// gemm.cuh for patches of 64 tokens.
#include "matrix/gemm.cuh"

KERNEL(gemm64, GemmParams, GEMM_THREADS<64>, 1) { gemm<64>(p); }
