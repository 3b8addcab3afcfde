// gemm.cu with the instructions of tile.cuh. All waves copy the tokens, and each
// its own weights, a K tile at a time. Weights leave their ring for registers before they are
// multiplied, so that ring is one stage shorter, and unpacking need not wait for the other waves.
#pragma once
#include "matrix/epilogue.cuh"
#include "matrix/staged.cuh"

constexpr int GEMM_THREADS = 256, NARROW_BOUND = GEMM_THREADS, WIDE_GROUPS = 16;

// Returns x, which the compiler then takes to be new in each turn of a loop. It would otherwise
// work out every format's addresses and gains ahead of the loop, and have no registers left.
template <class T>
DEVICE T anew(T x) {
#if PORT_CUDA
  asm volatile("" : "+r"(reinterpret_cast<u32&>(x)));
#endif
  return x;
}

template <int Groups>
DEVICE void multiply_segment(const GemmParams& p, MTiles m_tiles, int depth, const OutTile& out_tile, Segment segment, const float2 (&factors)[2], float (&sums)[2][Groups][4]) {
  const Type type = out_tile.side(p, 0).weight.type;
  const u8* tiles[2];
  int staged_bytes;
  with_format(type, [&]<class F>(F) {
    staged_bytes = Staged<F>::BYTES;
#pragma unroll
    for (int i = 0; i < 2; i++) tiles[i] = out_tile.side(p, i).weight.spans + F::span_at(out_tile.read_tile(p, i) * p.products.k_tiles);
  });
  const auto lines = [&](int stage) { return dynamic_shared<u8>() + stage * m_tiles.k_tile_bytes(); };
  const auto staged = [&](int stage, int i) { return lines(depth) + ((wave_index() * (depth - 1) + stage) * 2 + i) * staged_bytes; };
  const auto fetch_weights = [&]<class F>(F, int stage, int k_tile, int lane) {
    if (k_tile < segment.end)
#pragma unroll
      for (int i = 0; i < 2; i++) Staged<F>::fetch(staged(stage, i), tiles[i], k_tile, lane);
  };
  // This ends the K tile's group of copies.
  const auto fetch_tokens = [&](int stage, int k_tile) {
    const u8* from = p.lines + m_tiles.lines_at(p.products.k_tiles, out_tile.m_tile, k_tile);
    if (k_tile < segment.end)
#pragma unroll 1
      for (u32 at = 16 * threadIdx.x; at < m_tiles.width * LINE_BYTES; at += 16 * blockDim.x)
#pragma unroll
        for (int line = 0; line < 2; line++) copy_async(lines(stage) + at + line * m_tiles.width * LINE_BYTES, from + at + line * m_tiles.width * LINE_BYTES);
    commit_copies();
  };

#pragma unroll 1
  for (int i = 0; i < depth - 1; i++) {
    with_format(type, [&](auto format) { fetch_weights(format, i, segment.first + i, anew(lane_index())); });
    fetch_tokens(i, segment.first + i);
  }
#pragma unroll 1
  for (int k_tile = segment.first, stage = 0, vacant = depth - 1, weight_stage = 0; k_tile < segment.end; k_tile++) {
    await_copies_but(depth - 2);
    sync_wave();
    u32 a[2][STEPS][4];
    const int lane = anew(lane_index());
    with_format(type, [&]<class F>(F format) {
#pragma unroll
      for (int i = 0; i < 2; i++) Staged<F>::load(staged(weight_stage, i), invert_powers(make_float2(anew(factors[i].x), anew(factors[i].y))), lane).unpack(a[i]);
      sync_wave();
      fetch_weights(format, weight_stage, k_tile + depth - 1, lane);
    });
    __syncthreads();
    fetch_tokens(vacant, k_tile + depth - 1);
    if (p.half_sums) multiply_k_tile<true>(sums, a, lines(stage), m_tiles.width);
    else multiply_k_tile(sums, a, lines(stage), m_tiles.width);
    vacant = stage, stage = stage + 1 == depth ? 0 : stage + 1;
    weight_stage = weight_stage + 2 == depth ? 0 : weight_stage + 1;
  }
}

// Writes the results of a wave's two tiles, or the block's part of them if the output tile is split.
template <int Groups>
DEVICE void finish_pair(const GemmParams& p, const OutTile& out_tile, Segment segment, float (&sums)[2][Groups][4], const float2 (&factors)[2]) {
  if (segment.is_part(p.products.k_tiles)) {
#pragma unroll
    for (int i = 0; i < 2; i++) store_part(p.part(blockIdx.x, segment.second, 2 * wave_index() + i), out_tile, sums[i], factors[i]);
    return;
  }
  const Epilogue epilogues[2] = {{p, out_tile, 0}, {p, out_tile, 1}};
#pragma unroll 1
  for (int first = 0; first < out_tile.groups(); first += BATCH_GROUPS) {
    float4 batches[2][BATCH_GROUPS];
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const auto residuals = epilogues[i].residuals<BATCH_GROUPS>(first);
      take_batch(batches[i], sums[i], factors[i]);
      epilogues[i].complete(batches[i], epilogues[i].scales<BATCH_GROUPS>(first));
      if (!p.products.gated) epilogues[i].write(first, batches[i], residuals);
    }
    if (p.products.gated) epilogues[0].write_gated(first, batches[0], batches[1]);
  }
}

template <int Groups>
DEVICE void multiply_out_tiles(const GemmParams& p) {
  release_next();
  await_inputs();
  const Work work(p);
  Segment segment;
  for (int number = 0; work.schedule.segment(number, segment); number++) {
    const OutTile out_tile(p, work.m_tiles, segment.out_tile, wave_index());
    float2 factors[2];
#pragma unroll
    for (int i = 0; i < 2; i++) factors[i] = p.half_sums ? half_sums_factors(out_tile.factors(p, i), out_tile.norms(p, i)) : out_tile.factors(p, i);
    float sums[2][Groups][4] = {};
    multiply_segment(p, work.m_tiles, work.tiling.token_stages, out_tile, segment, factors, sums);
    finish_pair(p, out_tile, segment, sums, factors);
    __syncthreads();
  }
}
