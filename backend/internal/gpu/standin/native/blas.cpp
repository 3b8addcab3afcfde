// The functions of cuBLAS that heddle calls, with its column-major conventions.
#include "card.h"

using namespace standin;

namespace {

struct Blas : Handle {
  using Handle::Handle;
  Stream* stream = nullptr;
};

}  // namespace

extern "C" {

Result cublasCreate_v2(Blas** blas) { ENTER(current_card); return *blas = new Blas(current_card), SUCCESS; }
Result cublasDestroy_v2(Blas* blas) { return delete blas, SUCCESS; }
Result cublasSetStream_v2(Blas* blas, Stream* stream) { ENTER(blas->card); return blas->stream = stream, SUCCESS; }
Result cublasSetWorkspace_v2(Blas* blas, void*, size_t) { ENTER(blas->card); return SUCCESS; }

Result cublasSgemmStridedBatched(Blas* blas, int transpose_a, int transpose_b, int m, int n, int k, const float* alpha,
                                 const float* a, int lda, int64_t stride_a, const float* b, int ldb, int64_t stride_b,
                                 const float* beta, float* c, int ldc, int64_t stride_c, int batch) {
  ENTER(blas->card);
  if (lda < (transpose_a ? k : m) || ldb < (transpose_b ? n : k) || ldc < m || *beta != 0) return INVALID_VALUE;
  blas->stream->submit([=, card = blas->card, scale = *alpha] {
    card->counts.products++;
    standin::clock() += k;  // so that it beats a kernel on short sums, and loses on long ones
    for (int64_t s = 0; s < batch; s++)
      for (int64_t j = 0; j < n; j++)
        for (int64_t i = 0; i < m; i++) {
          float sum = 0;
          for (int64_t l = 0; l < k; l++)
            sum += a[s * stride_a + (transpose_a ? i * lda + l : l * lda + i)] * b[s * stride_b + (transpose_b ? l * ldb + j : j * ldb + l)];
          c[s * stride_c + j * ldc + i] = scale * sum;
        }
  });
  return SUCCESS;
}

}  // extern "C"
