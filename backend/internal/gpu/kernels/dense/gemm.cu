// The product of product.cuh on the tensor cores. A kernel's name gives the rows and columns of its
// output tile. Blocks stay for as many tiles as there are, and only those of 64 rows can split K.
#include "port.cuh"

#if GPU_ARCH >= 90
#include "dense/gemm_wgmma.cuh"

KERNEL(gemm_64x64, ProductParams, 256, 2) { multiply_tiles<64, 64>(p); }
KERNEL(gemm_64x128, ProductParams, 256, 2) { multiply_tiles<64, 128, 72, 184>(p); }
KERNEL(gemm_128x64, ProductParams, 384, 1) { multiply_tiles<128, 64>(p); }
KERNEL(gemm_128x96, ProductParams, 384, 1) { multiply_tiles<128, 96>(p); }
KERNEL(gemm_128x128, ProductParams, 384, 1) { multiply_tiles<128, 128>(p); }
KERNEL(gemm_128x192, ProductParams, 384, 1) { multiply_tiles<128, 192, 72, 216>(p); }
KERNEL(gemm_128x256, ProductParams, 384, 1) { multiply_tiles<128, 256, 72, 216>(p); }
KERNEL(ping_pong_128x64, ProductParams, 384, 1) { multiply_tiles<128, 64, 72, 216, true>(p); }
KERNEL(ping_pong_128x128, ProductParams, 384, 1) { multiply_tiles<128, 128, 72, 216, true>(p); }
#else
#include "dense/gemm_portable.cuh"

KERNEL(gemm_64x64, ProductParams, LOADERS, 3) { multiply_tiles<64>(p); }
KERNEL(gemm_128x64, ProductParams, LOADERS, 2) { multiply_tiles<128>(p); }
#endif
