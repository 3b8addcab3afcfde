// Products of many tokens, on tensor cores, with the weights unpacked in registers.
//
// A block computes a patch of up to 128 tokens by two tiles for each of its waves: two
// neighbours, or the same tile of both sides of a gated product. The weights are A and
// the tokens B, in groups of eight, and both arrive through rings in shared memory.
// A lane holds 8 sums for each group, and up to 64 registers of unpacked weights.
#include "port.cuh"

#if GPU_ARCH >= 90
#include "matrix/gemm_wgmma.cuh"
#else
#include "matrix/gemm_mma.cuh"
#endif

KERNEL(gemm, GemmParams, GEMM_THREADS, 1) { multiply_patches<WIDE_GROUPS>(p); }
KERNEL(gemm_narrow, GemmParams, NARROW_BOUND, 1) { multiply_patches<NARROW_GROUPS>(p); }

// Adds up the parts of the patches that were split, in the order of their blocks. Here
// blockIdx.x counts those patches, and blockIdx.y their groups.
KERNEL(join, GemmParams, 256, 4) {
  constexpr int BATCH = 4;  // parts whose loads overlap
  release_next();
  const Widths widths(p.tokens.get(), p.widest);
  const Schedule schedule = p.schedule(widths);
  const int index = schedule.whole + blockIdx.x;
  if (!schedule.is_split(index)) return await_inputs();
  const Patch patch(p, widths, index, wave_index());
  const int first = schedule.first_block(index), last = schedule.last_block(index), straddled = schedule.straddled(index);
  const int token = 8 * blockIdx.y + turned_token();
  await_inputs();
  if (token >= patch.tokens) return;

  const Outlet<Ending::ANY> outlet(p, patch);
  const Operands operands = outlet.read(token);
  float4 totals[2] = {};
  for (int start = first; start <= last; start += BATCH) {
    float4 parts[BATCH][2];
#pragma unroll
    for (int j = 0; j < 2 * BATCH; j++) {
      const int block = min(start + j / 2, last);
      parts[j / 2][j % 2] = p.part(block, block == first && straddled)[(2 * blockIdx.y + j % 2) * WAVE];
    }
#pragma unroll
    for (int j = 0; j < 2 * BATCH; j++)
      if (start + j / 2 <= last) totals[j % 2] = totals[j % 2] + parts[j / 2][j % 2];
  }
  outlet.write(token, totals[0], totals[1], operands);
}
