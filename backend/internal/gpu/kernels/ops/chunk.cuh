// The gated delta rule a chunk at a time, for keys of 128.
//
// Let Q, K and V be a chunk's rows, S the state before it, and fade(t, s) the product
// of the decays after token s up to token t, with s = -1 for the chunk's start. What
// token t adds to the state is k ⊗ u, and all the u follow from S at once:
//
//   R = rate (V - fade(t, -1) K S)
//   U = solver R                          solver = (I + rate fade(t, s) K K', for s < t)⁻¹
//   Y = fade(t, -1) Q S + mixer U         mixer = fade(t, s) Q K', for s ≤ t
//   S ← fade(last, -1) S + K' (fade(last, s) U)
//
// One kernel prepares all that does not depend on S, for every chunk at once, and a
// second carries S through a stretch's chunks. Products take F16 and sum in F32. The
// prepared matrices have elements of about 1 at most, and each column of S and of R
// is scaled by a power of two, which keeps the range of F32.
#pragma once
#include "ops/block.cuh"
#include "ops/delta.cuh"
#include "tile.cuh"

constexpr int KEY_SIZE = 128, THREADS = 128;

// Rows are padded by 16 bytes, so that eight of them meet every bank.
constexpr int KEY_PITCH = KEY_SIZE + 8, CHUNK_PITCH = CHUNK + 8;

// Tokens past a chunk's end have zeros, and neither decay nor change the state.
struct __align__(16) KeyHeadChunk { f16 keys[CHUNK][KEY_PITCH], queries[CHUNK][KEY_PITCH]; };

struct __align__(16) HeadChunk {
  f16 solver[CHUNK][CHUNK_PITCH], mixer[CHUNK][CHUNK_PITCH];
  float rates[CHUNK], from_start[CHUNK], to_end[CHUNK];  // the last two are fade(t, -1) and fade(last, t)
};

// A chunk's prepared data is that of its key heads and then that of its heads.
DEVICE u64 prepared_bytes(const DeltaParams& p) { return p.key_heads * u32(sizeof(KeyHeadChunk)) + p.heads * u32(sizeof(HeadChunk)); }

DEVICE KeyHeadChunk* prepared_key_heads(const DeltaParams& p, int chunk) {
  return reinterpret_cast<KeyHeadChunk*>(p.prepared + chunk * prepared_bytes(p));
}

DEVICE HeadChunk* prepared_heads(const DeltaParams& p, int chunk) {
  return reinterpret_cast<HeadChunk*>(prepared_key_heads(p, chunk) + p.key_heads);
}

// K K' and Q K'. The odd pitch lets lanes read down a column as well as along a row.
struct Overlaps { float of[2][CHUNK][CHUNK + 1]; };

// Normalizes a chunk's keys and queries, a row to a wave at a time, into both places.
DEVICE void normalize_chunk(const DeltaParams& p, Chunk chunk, int key_head, KeyHeadChunk& shared, KeyHeadChunk& global) {
  constexpr int OWN = CHUNK / (THREADS / WAVE);
  const float* keys = p.key(chunk.first, key_head) + 4 * lane_index();
  const float* queries = p.query(chunk.first, key_head) + 4 * lane_index();
  float4 rows[2 * OWN];
#pragma unroll
  for (int i = 0; i < 2 * OWN; i++) {
    const int t = wave_index() * OWN + i % OWN;
    rows[i] = *reinterpret_cast<const float4*>((i < OWN ? keys : queries) + min(t, chunk.count - 1) * p.row_size);
  }
#pragma unroll
  for (int i = 0; i < 2 * OWN; i++) {
    const int t = wave_index() * OWN + i % OWN;
    const auto [x, y, z, w] = rows[i];
    const float squares = wave_sum(x * x + y * y + z * z + w * w), scale = t < chunk.count ? p.normalizer(squares) : 0;
    const uint2 halves = make_uint2(pack_f16(x * scale, y * scale), pack_f16(z * scale, w * scale));
    reinterpret_cast<uint2*>((i < OWN ? shared.keys : shared.queries)[t])[lane_index()] = halves;
    reinterpret_cast<uint2*>((i < OWN ? global.keys : global.queries)[t])[lane_index()] = halves;
  }
}

// Prepares a head on one wave. Lane s has token s, and then column s of each matrix;
// it finds the solver's by substitution, in F32.
DEVICE void solve_chunk(const DeltaParams& p, Chunk chunk, int head, const Overlaps& overlaps, HeadChunk& out) {
  // A stronger decay leaves nothing either, and would cost the others their precision in the running sum.
  constexpr float LEAST_DECAY = -88;
  __shared__ __align__(16) float all_lower[THREADS / WAVE][CHUNK][CHUNK];
  auto& lower = all_lower[wave_index()];
  const int s = lane_index();
  const DeltaParams::Gates gates = s < chunk.count ? p.gates(chunk.first + s, head) : DeltaParams::Gates{};
  const float rate = gates.rate, decay = strict_max(gates.log_decay, LEAST_DECAY);
  const float decayed = wave_scan(decay).before + decay, at_end = shuffle(decayed, CHUNK - 1);
  out.rates[s] = rate;
  out.from_start[s] = __expf(decayed);
  out.to_end[s] = __expf(at_end - decayed);
  sync_wave();
#pragma unroll
  for (int t = 0; t < CHUNK; t++) {
    const float between = shuffle(decayed, t) - decayed, fade = s <= t ? __expf(between) : 0;
    lower[t][s] = shuffle(rate, t) * fade * overlaps.of[0][t][s];
    out.mixer[t][s] = to_f16(fade * overlaps.of[1][t][s]);
  }
  sync_wave();
  float column[CHUNK];
#pragma unroll
  for (int t = 0; t < CHUNK; t++) {
    column[t] = t == s;
#pragma unroll
    for (int r = 0; r < t; r++) column[t] -= lower[t][r] * column[r];
    out.solver[t][s] = to_f16(column[t]);
  }
}

// A block takes one key head of a chunk, with its heads. find_overlaps(chunk, overlaps) is the card's product.
template <class FindOverlaps>
DEVICE void prepare_all_chunks(const DeltaParams& p, FindOverlaps find_overlaps) {
  __shared__ KeyHeadChunk shared;
  __shared__ Overlaps overlaps;
  release_next();
  const int key_head = blockIdx.x, chunks = p.division.counts->chunks;
  for (int i = blockIdx.y; i < chunks; i += gridDim.y) {
    const Chunk chunk = p.division.chunks[i];
    await_inputs();
    normalize_chunk(p, chunk, key_head, shared, prepared_key_heads(p, i)[key_head]);
    __syncthreads();
    find_overlaps(shared, overlaps);
    __syncthreads();
    for (int head = key_head + wave_index() * p.key_heads; head < p.heads; head += THREADS / WAVE * p.key_heads)
      solve_chunk(p, chunk, head, overlaps, prepared_heads(p, i)[head]);
  }
  if (blockIdx.y == 0) await_inputs();
}

// Starts the block's copy of prepared data into shared memory.
template <class T>
DEVICE void copy_prepared(T& shared, const void* global) {
  constexpr int PIECES = sizeof(T) / sizeof(uint4);
#pragma unroll
  for (int first = 0; first < PIECES; first += THREADS)
    if (first + THREADS <= PIECES || first + threadIdx.x < PIECES)
      copy_async(reinterpret_cast<uint4*>(&shared) + threadIdx.x + first, static_cast<const uint4*>(global) + threadIdx.x + first);
}

// The power of two in whose multiples a column is rounded to F16, given its largest
// magnitude. That becomes about 2⁷, which leaves U room to be a sum of a chunk's R.
DEVICE float column_unit(float largest) {
  constexpr u32 EXPONENT_BITS = 0x7f800000;
  return __uint_as_float(__float_as_uint(fmaxf(largest * 0x1p-7f, 0x1p-120f)) & EXPONENT_BITS);
}

DEVICE float inverse_unit(float unit) { return __uint_as_float(__float_as_uint(0x1p127f) - __float_as_uint(unit)); }
