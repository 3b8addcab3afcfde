// What the kernels of latent attention share. The cache is f16 [pages][PAGE_TOKENS][latent + key].
//
// A batch is divided into the Pieces of schedule.cuh. A piece's rows are all the heads of
// one token after another, and blockIdx.x says which of those a block takes. Where a token's
// keys are in several pieces, each leaves a partial result for merge_latents.
#pragma once
#include "ops/flash.cuh"

// A partial result is divided by its weight already. As a mean of halves, it fits them.
struct LatentPartials {
  f16* means;      // [piece_rows][piece_budget][latent]
  float* weights;  // [piece_rows][piece_budget], as logarithms to the base 2
  i32 piece_rows, piece_budget;

  DEVICE u32 index(int row, int partial) const { return row * piece_budget + partial; }
};

struct LatentParams {
  const float* queries;      // [tokens][heads][latent]
  const float* key_queries;  // [tokens][heads][key]
  const f16* cache;
  float* out;
  const Piece* pieces;
  LatentPartials partials;
  Paging paging;
  i32 heads, latent, key;
  i32 stages;   // pages that a block has room for
  float scale;  // includes log₂ e

  // The position after the last that a row sees.
  DEVICE int end_seen(const Piece& piece, int row) const { return min(piece.end, piece.position + row / heads + 1); }

  DEVICE void store_weight(const Piece& piece, int row, float greatest, float total) const {
    if (piece.parts > 1) partials.weights[partials.index(row, piece.first_partial + piece.part)] = total == 0 ? NO_SCORE : greatest + log2f(total);
  }

  // Stores pairs of a row's sums, eight columns apart, times the share that makes them its mean.
  template <int Count, class Pairs>
  DEVICE void store(const Piece& piece, int row, int column, float share, Pairs pair) const {
    if (piece.parts == 1) {
      float2* to = reinterpret_cast<float2*>(out + ((piece.token * heads + row) * latent + column));
#pragma unroll
      for (int i = 0; i < Count; i++) to[4 * i] = make_float2(pair(i).x * share, pair(i).y * share);
      return;
    }
    u32* to = reinterpret_cast<u32*>(partials.means + (partials.index(row, piece.first_partial + piece.part) * latent + column));
#pragma unroll
    for (int i = 0; i < Count; i++) to[4 * i] = pack_f16(Cache::saturate(pair(i).x * share), Cache::saturate(pair(i).y * share));
  }
};

DEVICE float share_of(float total) { return total == 0 ? 0 : __fdividef(1, total); }
