// Runs a kernel's grid on the calling thread, with a fiber for each of its threads.
#pragma once
#include <string>

#include "port/standin_abi.cuh"

namespace standin {

struct Geometry {
  Index grid, block;
  unsigned shared_bytes;
};

constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned MAX_SHARED_BYTES = 227 << 10;

// Returns what went wrong, or an empty string.
std::string run_grid(const Entry& kernel, const Geometry& geometry, const void* params);

// Memory that ends, as nearly as its alignment allows, where an inaccessible page begins.
class Guarded {
 public:
  Guarded(size_t bytes, size_t alignment);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  char* data;
  const size_t size;

 private:
  char* mapping;
  size_t mapped;
};

}  // namespace standin
