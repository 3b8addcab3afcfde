// The copies of tile.cuh on AMD cards, where they are done at once. Matrix
// instructions there have other layouts, and kernels take them from core.cuh.
#pragma once

template <Use = Use::AGAIN>
DEVICE void copy_async(void* shared, const void* global, bool valid = true) {
  *static_cast<uint4*>(shared) = valid ? *static_cast<const uint4*>(global) : uint4{};
}

DEVICE void commit_copies() {}
template <int Pending> DEVICE void await_copies() {}
