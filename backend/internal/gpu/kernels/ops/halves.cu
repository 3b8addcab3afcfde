// Rounds F32 operands to F16 under one scale for each, in two launches. blockIdx.y picks the operand.
#include "ops/block.cuh"
#include "ops/indexing.cuh"

constexpr int MAX_OPERANDS = 3;

struct RoundedOperand {
  const float* x;  // [rows][size]
  uint4* halves;   // [rows][chunks], padded with zeros
  float* scale;    // a power of two, by which the halves must be multiplied
  float* maxima;   // of the finite magnitudes that each block saw
  Count rows;
};

struct RoundParams {
  RoundedOperand operands[MAX_OPERANDS];
  Divisor chunks;  // of eight elements
  u32 size;

  DEVICE u32 count() const { return operands[blockIdx.y].rows.get() * chunks.value; }

  DEVICE void load(u32 chunk, float (&x)[8]) const {
    const u32 column = 8 * chunks.peel(chunk);
    const float* from = operands[blockIdx.y].x + (chunk * size + column);
    if (size % 8 == 0) {
      const float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
      x[0] = a.x, x[1] = a.y, x[2] = a.z, x[3] = a.w, x[4] = b.x, x[5] = b.y, x[6] = b.z, x[7] = b.w;
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = column + i < size ? from[i] : 0;
  }
};

KERNEL(find_maxima, RoundParams, BLOCK_THREADS) {
  begin_kernel();
  float largest = 0;
  for (u32 chunk : grid_range(p.count())) {
    float x[8];
    p.load(chunk, x);
#pragma unroll
    for (float v : x) largest = fabsf(v) < INF ? fmaxf(largest, fabsf(v)) : largest;
  }
  largest = block_max(largest);
  if (threadIdx.x == 0) p.operands[blockIdx.y].maxima[blockIdx.x] = largest;
}

// The largest element becomes at least 2¹⁴, so one that is 2²⁸ times smaller still has all its bits.
KERNEL(round_to_halves, RoundParams, BLOCK_THREADS) {
  begin_kernel();
  const RoundedOperand& operand = p.operands[blockIdx.y];
  float largest = 0x1p-100f;
  for (u32 block = threadIdx.x; block < gridDim.x; block += BLOCK_THREADS) largest = fmaxf(largest, operand.maxima[block]);
  const float scale = power_of_two_below(block_max(largest)) * 0x1p-14f, f = 1 / scale;
  if (blockIdx.x == 0 && threadIdx.x == 0) *operand.scale = scale;
  const u32 count = p.count();
  for (u32 i : grid_range(count)) {
    const u32 chunk = count - 1 - i;  // what find_maxima read last is still in L2
    float x[8];
    p.load(chunk, x);
    operand.halves[chunk] = make_uint4(pack_f16(x[0] * f, x[1] * f), pack_f16(x[2] * f, x[3] * f), pack_f16(x[4] * f, x[5] * f), pack_f16(x[6] * f, x[7] * f));
  }
}
