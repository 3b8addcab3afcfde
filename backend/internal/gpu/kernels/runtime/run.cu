// The runtime's own kernels.
#include "port.cuh"

constexpr int FETCH_THREADS = 256;
constexpr int MAX_MIRRORS = 16;

// A range of host memory and its mirror on the device.
struct Mirror {
  const uint4* host;
  uint4* device;
  i64 chunks;  // of 16 bytes
};

struct FetchParams {
  Mirror mirrors[MAX_MIRRORS];  // one for each blockIdx.y
};

// Brings a run's counts and inputs over the bus in one round trip, so that no
// later kernel pays that latency.
KERNEL(fetch, FetchParams, FETCH_THREADS) {
  await_inputs();
  const Mirror& mirror = p.mirrors[blockIdx.y];
  const i64 i = blockIdx.x * FETCH_THREADS + threadIdx.x;
  if (i < mirror.chunks) mirror.device[i] = mirror.host[i];
}

struct StampParams {
  u64* time;
};

// Notes when the previous kernel ended. It lets the next one start first, so
// that a profiled run overlaps as any other does.
KERNEL(stamp, StampParams, 1) {
  release_next();
  await_inputs();
  *p.time = nanoseconds();
}
