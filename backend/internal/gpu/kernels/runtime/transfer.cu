// The kernels with which the runtime begins and ends a run.
#include "port.cuh"

constexpr int THREADS = 256;

// A range of host memory and its mirror on the device, both padded to 16 bytes.
struct Mirror {
  const uint4* host;
  uint4* device;
  Count bytes;
};

struct FetchParams {
  const Mirror* mirrors;  // one for each blockIdx.y
};

// Copies a run's counts and inputs over the bus once, so that no later kernel
// pays that latency.
KERNEL(fetch, FetchParams, THREADS) {
  await_inputs();
  const Mirror mirror = p.mirrors[blockIdx.y];
  const i64 chunks = ceil_div<i64>(mirror.bytes.get(), sizeof(uint4));
  for (i64 i = blockIdx.x * THREADS + threadIdx.x; i < chunks; i += gridDim.x * THREADS)
    mirror.device[i] = mirror.host[i];
}
