// Dividing a batch into runs of adjacent tokens that belong together.
#pragma once
#include "ops/block.cuh"

struct Runs {
  i32* of_token;
  i32* starts;  // each run's first token, and then the number of tokens

  // Fills both on one block and returns the number of runs. follows(i) reports
  // whether token i, which is not the first, is in the run of the one before.
  template <class Follows>
  DEVICE int find(int tokens, Follows follows) const {
    int runs = 0;
    for (int first = 0; first < tokens; first += blockDim.x) {
      const int i = first + threadIdx.x;
      const bool opens = i < tokens && (i == 0 || !follows(i));
      const Scan<int> scan = block_scan<int>(opens);
      if (opens) starts[runs + scan.before] = i;
      if (i < tokens) of_token[i] = runs + scan.before + opens - 1;
      runs += scan.total;
    }
    if (threadIdx.x == 0) starts[runs] = tokens;
    __syncthreads();
    return runs;
  }
};
