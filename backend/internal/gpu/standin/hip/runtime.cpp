// The functions of libamdhip64 and hipBLAS that heddle calls. They check what is
// particular to HIP, and leave the rest to the stand-in for NVIDIA's driver.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

using Word = uintptr_t;

namespace {

enum { SUCCESS, INVALID_VALUE };

constexpr int SHARED_BYTES = 64 << 10;

struct Model {
  char target[64];  // with its features
  int wavefront;
  bool host_reaches;
};

std::mutex mutex;
auto& models = *new std::map<int, Model>;

Model model_of(int device) {
  std::lock_guard lock(mutex);
  return models[device];
}

}  // namespace

extern "C" {

// Every argument is a word, so the two functions need not be spelt out.
#define SAME(hip, cuda)                        \
  int cuda(Word, Word, Word, Word);            \
  int hip(Word a, Word b, Word c, Word d) { return cuda(a, b, c, d); }

SAME(hipDrvGetErrorString, cuGetErrorString)
SAME(hipGetDeviceCount, cuDeviceGetCount)
SAME(hipMemGetInfo, cuMemGetInfo_v2)
SAME(hipMalloc, cuMemAlloc_v2)
SAME(hipFree, cuMemFree_v2)
SAME(hipHostFree, cuMemFreeHost)
SAME(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2)
SAME(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2)
SAME(hipMemsetD8Async, cuMemsetD8Async)
SAME(hipMallocManaged, cuMemAllocManaged)
SAME(hipMemPrefetchAsync, cuMemPrefetchAsync)
SAME(hipDeviceCanAccessPeer, cuDeviceCanAccessPeer)
SAME(hipStreamCreateWithFlags, cuStreamCreate)
SAME(hipStreamDestroy, cuStreamDestroy_v2)
SAME(hipStreamSynchronize, cuStreamSynchronize)
SAME(hipEventCreateWithFlags, cuEventCreate)
SAME(hipEventDestroy, cuEventDestroy_v2)
SAME(hipEventRecord, cuEventRecord)
SAME(hipEventQuery, cuEventQuery)
SAME(hipEventSynchronize, cuEventSynchronize)
SAME(hipModuleLoadData, cuModuleLoadData)
SAME(hipModuleUnload, cuModuleUnload)
SAME(hipFuncGetAttribute, cuFuncGetAttribute)
SAME(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessor)
SAME(hipStreamBeginCapture, cuStreamBeginCapture_v2)
SAME(hipStreamEndCapture, cuStreamEndCapture)
SAME(hipGraphDestroy, cuGraphDestroy)
SAME(hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags)
SAME(hipGraphUpload, cuGraphUpload)
SAME(hipGraphLaunch, cuGraphLaunch)
SAME(hipGraphExecDestroy, cuGraphExecDestroy)
SAME(hipblasCreate, cublasCreate_v2)
SAME(hipblasDestroy, cublasDestroy_v2)
SAME(hipblasSetStream, cublasSetStream_v2)

int cuDeviceGetAttribute(int*, int, int);
int cuDevicePrimaryCtxRetain(Word*, int);
int cuDevicePrimaryCtxRelease_v2(int);
int cuCtxSetCurrent(Word);
int cuCtxEnablePeerAccess(Word, unsigned);
int cuMemHostAlloc(Word, size_t, unsigned);
int cuMemAdvise(Word, size_t, int, int);
int cuModuleGetFunction(Word*, Word, const char*);
int cuFuncSetAttribute(Word, int, int);
int cuLaunchKernelEx(const void*, Word, void**, Word*);
int cublasSgemmStridedBatched(Word, int, int, int, int, int, Word, Word, int, int64_t, Word, int, int64_t, Word, Word, int, int64_t, int);

void standinDescribe(int device, const char* target, int wavefront, bool host_reaches) {
  std::lock_guard lock(mutex);
  Model& model = models[device] = {{}, wavefront, host_reaches};
  snprintf(model.target, sizeof model.target, "%s", target);
}

static Word context_of(int device) {
  Word context;
  cuDevicePrimaryCtxRetain(&context, device);
  cuDevicePrimaryCtxRelease_v2(device);
  return context;
}

int hipRuntimeGetVersion(int* version) { return *version = 6'03'42134, SUCCESS; }
int hipSetDevice(int device) { return cuCtxSetCurrent(context_of(device)); }
int hipDeviceEnablePeerAccess(int device, unsigned flags) { return cuCtxEnablePeerAccess(context_of(device), flags); }

// The only attribute that is asked for is the wall clock's rate.
int hipDeviceGetAttribute(int* value, int attribute, int) { return *value = 25'000, attribute == 10017 ? SUCCESS : INVALID_VALUE; }

int hipGetDevicePropertiesR0600(char* properties, int device) {
  enum { UUID = 256, SHARED = 296, WARP = 308, UNITS = 388, THREADS = 624, MANAGED = 652, DIRECT = 708, TARGET = 1160, BYTES = 1472 };
  const auto field = [&](int offset) -> int& { return *reinterpret_cast<int*>(properties + offset); };
  const Model model = model_of(device);
  memset(properties, 0, BYTES);
  strcpy(properties, "Stand-in AMD GPU");
  strcpy(properties + UUID, model.host_reaches ? "0123456789abcdef" : "XX");
  strcpy(properties + TARGET, model.target);
  field(SHARED) = SHARED_BYTES, field(WARP) = model.wavefront, field(THREADS) = 2048, field(MANAGED) = 1, field(DIRECT) = model.host_reaches;
  return cuDeviceGetAttribute(&field(UNITS), 16, device);
}

// Without hipHostMallocCoherent, what a running kernel writes may stay in the card's cache.
int hipHostMalloc(Word address, size_t bytes, unsigned flags) { return flags & 0x40000000 ? cuMemHostAlloc(address, bytes, flags) : INVALID_VALUE; }

int hipExtMallocWithFlags(Word address, size_t bytes, unsigned flags) { return flags == 1 ? cuMemAlloc_v2(address, bytes, 0, 0) : INVALID_VALUE; }

// The grain of managed memory makes no difference here.
int hipMemAdvise(Word address, size_t bytes, int advice, int device) { return advice == 100 ? SUCCESS : cuMemAdvise(address, bytes, advice, device); }

// A kernel may have all of the shared memory without asking.
int hipModuleGetFunction(Word* function, Word module, const char* name) {
  return cuModuleGetFunction(function, module, name) ?: cuFuncSetAttribute(*function, 8, SHARED_BYTES);
}

int hipModuleLaunchKernel(Word function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y, unsigned z,
                          unsigned shared_bytes, Word stream, void** params, Word* extra) {
  if (params || extra[0] != 1 || extra[2] != 2 || extra[4] != 3) return INVALID_VALUE;
  const struct { unsigned geometry[7]; Word stream, attributes, count; } config = {{grid_x, grid_y, grid_z, x, y, z, shared_bytes}, stream, 0, 0};
  return cuLaunchKernelEx(&config, function, nullptr, extra);
}

int hipblasSgemmStridedBatched(Word blas, int op_a, int op_b, int m, int n, int k, Word alpha, Word a, int lda, int64_t stride_a,
                               Word b, int ldb, int64_t stride_b, Word beta, Word c, int ldc, int64_t stride_c, int batch) {
  constexpr unsigned PLAIN = 111;
  if (op_a - PLAIN > 1 || op_b - PLAIN > 1) return INVALID_VALUE;
  return cublasSgemmStridedBatched(blas, op_a - PLAIN, op_b - PLAIN, m, n, k, alpha, a, lda, stride_a, b, ldb, stride_b, beta, c, ldc, stride_c, batch);
}

}  // extern "C"
