// gemm.cuh for patches of 128 tokens.
#include "matrix/gemm.cuh"

KERNEL(gemm128, GemmParams, GEMM_THREADS<128>, 1) { gemm<128>(p); }
