// Products of up to eight tokens, where the time goes to reading the weights.
// One launch does a norm, up to four products, and what follows them.
//
// A block takes a run of tiles, which is one run of spans in memory, and each of
// its waves a part of that run. A wave streams its spans through a ring of its own
// in shared memory, and needs no other wave until the end. Where kernels overlap, the
// rings are filled before await_inputs(), so memory stays busy while the kernel ahead finishes.
// Elsewhere the tokens are asked for first, since their loads would queue behind the rings'.
//
// The tokens are the columns of B, as F16 with a power of two for each K tile.
// Whenever a wave leaves a tile it posts its sums. In the end a thread adds those
// of two neighbouring rows and one token, in a fixed order.
#include "matrix/product.cuh"
#include "matrix/unpack.cuh"
#include "ops/cache.cuh"

constexpr int MAX_TOKENS = 8;

// Two blocks fit the registers of a multiprocessor, so that launches overlap.
constexpr int WAVES = 8, THREADS = WAVES * WAVE;

// Makes three products into queries, keys and values.
struct Heads {
  Cache cache;
  const i32* slots;     // null if the products are something else
  const float2* turns;  // [tokens][pairs], for neighbouring elements
  i32 pairs;
};

struct MatvecParams {
  Input in;
  Products products;
  Heads heads;
  i32 block_tiles;
  i32 token_bits;              // there is room for 1 << token_bits tokens
  i32 depths[Products::MOST];  // for each product, the spans in a ring
  i32 spans[Products::MOST];   // and those in a tile

  // Shared memory starts with the codebook, if the block's type has one. These are offsets into it.
  i32 rings_at, ring_bytes;    // u8 [waves][ring_bytes]
  i32 halves_at, token_bytes;  // f16 [tokens][K tiles][128]
  i32 powers_at;               // float [K tiles][MAX_TOKENS]
  i32 factors_at;              // float [sides][block_tiles][16]
  i32 sums_at;                 // float [sides × block_tiles + waves][tokens][16]
  i32 squares_at;              // float [MAX_TOKENS][waves]
};

template <class T> DEVICE T* shared_at(int offset) { return reinterpret_cast<T*>(dynamic_shared<u8>() + offset); }

// A block's work. In a gated product half of the waves take each side.
struct Share {
  int product, first_tile, tiles, tile_spans, side_waves, wave_spans;

  DEVICE explicit Share(const MatvecParams& p) {
    product = p.products.index_of(blockIdx.x);
    first_tile = (blockIdx.x - p.products.each[product].first_block) * p.block_tiles;
    tiles = min(p.block_tiles, ceil_div(p.products.each[product].weight.rows, TILE_ROWS) - first_tile);
    tile_spans = p.spans[product];
    side_waves = WAVES >> p.products.gated;
    wave_spans = ceil_div<u32>(tiles * tile_spans << p.products.gated, WAVES);
  }

  // A wave posts for consecutive tiles, so no two of its posts or its neighbour's meet.
  DEVICE int post(const MatvecParams& p, int side, int tile, int wave) const { return side * (p.block_tiles + side_waves) + tile + wave; }
};

// A wave's run of spans, counted from the block's first.
struct Stream {
  int side, wave, first, end;
  u8* ring;
  const u8* next;  // the lane's first bytes of the next span to fetch

  DEVICE Stream(const MatvecParams& p, const Share& share) {
    side = wave_index() >= share.side_waves;
    wave = wave_index() - side * share.side_waves;
    first = wave * share.wave_spans, end = min(first + share.wave_spans, share.tiles * share.tile_spans);
    ring = shared_at<u8>(p.rings_at + wave_index() * p.ring_bytes);
  }

  // One loop serves every format, since a jump to the code of one would miss the instruction cache.
  DEVICE void fill(const MatvecParams& p, const Share& share) {
    const Weight& weight = p.products.each[share.product + side].weight;
    const int bytes = weight.span_bytes, lane = 16 * lane_index();
    next = weight.spans + (u64(share.first_tile) * share.tile_spans + first) * bytes + lane;
#pragma unroll 1
    for (int i = 0; i < p.depths[share.product]; i++, next += bytes) {
      if (first + i < end)
#pragma unroll 1
        for (int at = 0; at + lane < bytes; at += 16 * WAVE) copy_async<Use::ONCE>(ring + i * bytes + lane + at, next + at);
      commit_copies();
    }
  }

  template <class F>
  DEVICE void fetch(u8* place, int span) {
#pragma unroll
    for (int at = 0; at < F::SPAN_BYTES; at += 16 * WAVE)
      if (span < end && 16 * lane_index() < F::SPAN_BYTES - at) copy_async<Use::ONCE>(place + 16 * lane_index() + at, next + at);
    commit_copies();
    next += F::SPAN_BYTES;
  }
};

// A lane has room for sixteen loads: a long batch of one token, or a short one of a group of four.
constexpr int LONG_BATCH = 16, SHORT_BATCH = 4, GROUP_BITS = 2;

// A wave's group of tokens is in so many low bits of its index.
DEVICE int group_bits(const MatvecParams& p, int bits_in_group) { return max(p.token_bits - bits_in_group, 0); }

// Rounds the tokens to F16 in shared memory. A wave has a run of the K tiles of a group of tokens, and
// takes Batch of them at a time, so that their loads overlap and they share those of the norm. Such a batch
// of a token has one power of two. The 16 bytes for steps 2j and 2j+1 of lane t go to place 4j+t.
// It awaits the inputs only once it has their addresses, and calls meanwhile while the loads are under way.
template <int Batch, int GroupBits, bool Normed, class Work>
DEVICE void stage_tokens(const MatvecParams& p, int tokens, Work meanwhile) {
  constexpr int GROUP = 1 << GroupBits;
  const int lane = lane_index(), bits = group_bits(p, GroupBits), part = wave_index() >> bits;
  const int first_token = (wave_index() & (1 << bits) - 1) * GROUP, fours = u32(p.in.columns) / 4;
  if (first_token >= tokens) return;
  const int run = ceil_div<u32>(p.products.k_tiles << bits, WAVES), end = min((part + 1) * run, p.products.k_tiles);
  float squares[GROUP] = {};
#pragma unroll 1
  for (int first = part * run; first < end; first += Batch) {
    const int at = first * WAVE + lane, left = min(end * WAVE, fours) - at;
    const float4* x = reinterpret_cast<const float4*>(p.in.data) + (first_token * fours + at);
    const float4* norm = reinterpret_cast<const float4*>(p.in.norm) + at;
    float4 values[GROUP][Batch] = {}, scales[Batch] = {};
    await_inputs();
#pragma unroll
    for (int i = 0; i < Batch; i++) {
      if (Normed && i * WAVE < left) scales[i] = norm[i * WAVE];
#pragma unroll
      for (int j = 0; j < GROUP; j++)
        if (i * WAVE < left && first_token + j < tokens) values[j][i] = (x + j * fours)[i * WAVE];
    }
    meanwhile();
#pragma unroll
    for (int j = 0; j < GROUP; j++) {
      const int token = first_token + j;
      if (token >= tokens) break;
      float peak = 0;
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        if (i % SHORT_BATCH == 0 && first + i >= end) break;
        float4& v = values[j][i];
        if constexpr (Normed) squares[j] += sum_of_squares(v), v = v * scales[i];
        peak = fmaxf(peak, magnitude(v));
      }
      const float power = power_for(wave_max_magnitude(peak)), gain = invert_power(power);
      uint2* halves = shared_at<uint2>(p.halves_at + token * p.token_bytes) + (first * WAVE + lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2);
#pragma unroll
      for (int i = 0; i < Batch; i++) {
        if (i % SHORT_BATCH == 0 && first + i >= end) break;
        const float4 v = values[j][i] * gain;
        if (first + i < end) halves[i * WAVE] = make_uint2(pack_f16(v.x, v.y), pack_f16(v.z, v.w));
      }
      if (lane < Batch && first + lane < end) shared_at<float>(p.powers_at)[(first + lane) * MAX_TOKENS + token] = power;
    }
  }
  if constexpr (Normed)
#pragma unroll
    for (int j = 0; j < GROUP; j++) {
      const float sum = wave_sum(squares[j]);
      if (lane == 0) shared_at<float>(p.squares_at)[(first_token + j) * WAVES + part] = sum;
    }
}

template <bool Normed, class Work>
DEVICE void stage_short_batches(const MatvecParams& p, int tokens, Work meanwhile) {
  if (p.token_bits == 0) stage_tokens<SHORT_BATCH, 0, Normed>(p, tokens, meanwhile);
  else stage_tokens<SHORT_BATCH, GROUP_BITS, Normed>(p, tokens, meanwhile);
}

template <class Work>
DEVICE void stage_all_tokens(const MatvecParams& p, int tokens, Work meanwhile) {
  if (p.in.norm) stage_short_batches<true>(p, tokens, meanwhile);
  else if (p.products.k_tiles <= SHORT_BATCH * WAVES) stage_short_batches<false>(p, tokens, meanwhile);
  else stage_tokens<LONG_BATCH, 0, false>(p, tokens, meanwhile);
}

template <class F>
DEVICE void multiply(const MatvecParams& p, const Share& share, Stream& stream, int tokens) {
  const int g = lane_index() / 4, t = lane_index() % 4, depth = p.depths[share.product];
  const uint4* halves = shared_at<uint4>(p.halves_at + g * p.token_bytes) + t;
  const float2* powers = shared_at<float2>(p.powers_at) + t;
  u8 *place = stream.ring, *ring_end = stream.ring + depth * F::SPAN_BYTES;
  uint4 x[F::SPAN_K_TILES][STEPS / 2] = {};  // only the lanes of real tokens load these

  for (int span = stream.first, tile = u32(span) / share.tile_spans; span < stream.end; tile++) {
    const float2 factor = shared_at<float2>(p.factors_at)[(stream.side * p.block_tiles + tile) * (TILE_ROWS / 2) + g];
    const float2 gain = invert_powers(factor);
    const int end = min(stream.end, (tile + 1) * share.tile_spans);
    float sums[4] = {};
#pragma unroll 1
    for (int k_tile = (span - tile * share.tile_spans) * F::SPAN_K_TILES; span < end; span++, k_tile += F::SPAN_K_TILES) {
      if (g < tokens)
#pragma unroll
        for (int j = 0; j < F::SPAN_K_TILES * STEPS / 2; j++) x[j / 4][j % 4] = halves[k_tile * 16 + 4 * j];
      await_copies_but(depth - 1);
      sync_wave();
      // Floats leave the ring before they are multiplied. For the other types that measured slower.
      const auto refill = [&] { sync_wave(), stream.fetch<F>(place, span + depth); };
#pragma unroll
      for (int i = 0; i < F::SPAN_K_TILES; i++) {
        KTile<F> weights;
        weights.load(place + F::codes_in_span(i), place + F::own_in_span(i), place + F::SHARED_IN_SPAN, gain, dynamic_shared<u8>());
        if constexpr (!F::QUANTIZED) refill();
        float c[4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
          u32 a[4];
          weights.unpack(a, step);
          const uint4 v = x[i][step / 2];
          mma_f16(c, a, {step % 2 ? v.z : v.x, step % 2 ? v.w : v.y});
        }
        const float2 power = powers[(k_tile + i) * (MAX_TOKENS / 2)];
#pragma unroll
        for (int j = 0; j < 4; j++) sums[j] += c[j] * (j % 2 ? power.y : power.x);
      }
      if constexpr (F::QUANTIZED) refill();
      place = place + F::SPAN_BYTES == ring_end ? stream.ring : place + F::SPAN_BYTES;
    }

    float2* post = shared_at<float2>(p.sums_at) + (share.post(p, stream.side, tile, stream.wave) << p.token_bits) * (TILE_ROWS / 2) + g;
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (2 * t + i < tokens) post[(2 * t + i) * (TILE_ROWS / 2)] = make_float2(sums[i] * factor.x, sums[2 + i] * factor.y);
  }
}

// A thread's two results. It reads what they need ahead of the products, since
// nothing would hide that wait after them. Sixteen neighbouring lanes have two
// tiles of one token, which are a block of a Q8_0 cache.
struct Result {
  int token, tile, row, first_wave, last_wave, slot;
  bool wanted;
  float2 bias, operand;  // the second side's bias, a turn or the residual

  DEVICE Result(const MatvecParams& p, const Share& share, int tokens) {
    const Product& product = p.products.each[share.product];
    token = threadIdx.x / TILE_ROWS & (1 << p.token_bits) - 1;
    tile = (threadIdx.x / TILE_ROWS >> p.token_bits) * 2 + threadIdx.x / (TILE_ROWS / 2) % 2;
    row = (share.first_tile + tile) * TILE_ROWS + threadIdx.x % (TILE_ROWS / 2) * 2;
    wanted = token < tokens && tile < share.tiles && row < product.weight.rows;
    if (!wanted) return;
    first_wave = u32(tile * share.tile_spans) / share.wave_spans;
    last_wave = u32((tile + 1) * share.tile_spans - 1) / share.wave_spans;
    bias = read(product.bias, product.weight.rows);
    operand = read(p.products.gated ? p.products.each[1].bias : nullptr, product.weight.rows);
    if (p.heads.slots) {
      const int pair = u32(row) % p.heads.cache.size / 2;
      slot = p.heads.slots[token];
      operand = share.product < 2 && pair < p.heads.pairs ? p.heads.turns[token * p.heads.pairs + pair] : make_float2(1, 0);
    }
  }

  DEVICE float2 read(const float* from, int rows) const { return from ? make_float2(from[row], row + 1 < rows ? from[row + 1] : 0) : float2{}; }

  DEVICE void read_residual(const MatvecParams& p) {
    const int rows = p.products.each[0].weight.rows;
    if (wanted && p.products.residual) operand = read(p.products.residual + i64(token) * rows, rows);
  }

  DEVICE float2 total(const MatvecParams& p, const Share& share, int side, float scale, float2 addend) const {
    float2 sum = {};
#pragma unroll 4
    for (int wave = first_wave; wave <= last_wave; wave++) {
      const int at = (share.post(p, side, tile, wave) << p.token_bits) + token;
      const float2 part = shared_at<float2>(p.sums_at)[at * (TILE_ROWS / 2) + row % TILE_ROWS / 2];
      sum.x += part.x, sum.y += part.y;
    }
    return make_float2(sum.x * scale + addend.x, sum.y * scale + addend.y);
  }

  DEVICE void write(const MatvecParams& p, const Share& share, float scale) const {
    float2 y = total(p, share, 0, scale, bias);
    if (p.heads.slots) {
      y = rotate(y, operand);
      const u32 size = p.heads.cache.size;
      if (share.product > 0) return p.heads.cache.store(share.product == 1 ? Cache::KEYS : Cache::VALUES, slot, row / size, row % size, y);
    } else {
      y = make_float2(activate(p.products.activation, y.x), activate(p.products.activation, y.y));
      if (p.products.gated) {
        const float2 up = total(p, share, 1, scale, operand);
        y.x *= up.x, y.y *= up.y;
      } else y.x += operand.x, y.y += operand.y;
    }
    const Product& product = p.products.each[share.product];
    float* out = product.out + i64(token) * product.weight.rows;
    out[row] = y.x;
    if (row + 1 < product.weight.rows) out[row + 1] = y.y;
  }

  // Writes keys or values to a Q8_0 cache, on a whole wave.
  DEVICE void quantize(const MatvecParams& p, const Share& share, float scale) const {
    const float2 y = wanted ? rotate(total(p, share, 0, scale, bias), operand) : float2{};
    const u32 size = p.heads.cache.size;
    p.heads.cache.quantize<2>(share.product == 1 ? Cache::KEYS : Cache::VALUES, wanted ? slot : Cache::NO_SLOT, row / size, row % size, {y.x, y.y});
  }
};

DEVICE void copy_codebook(const MatvecParams& p, Type type) {
  if (p.rings_at == 0) return;
  with_format(type, []<class F>(F) {
    if constexpr (constexpr int pieces = F::LaneCodes::BOOK_BYTES / 16; pieces > 0)
#pragma unroll 1
      for (int i = threadIdx.x; i < pieces; i += THREADS) dynamic_shared<uint4>()[i] = load_as<uint4>(F::LaneCodes::book(), i);
  });
}

// A thread may bring the factors of two of the block's rows to shared memory, for each side.
DEVICE bool brings_factors(const Share& share) { return int(threadIdx.x) < share.tiles * (TILE_ROWS / 2); }
DEVICE float2& shared_factors(const MatvecParams& p, int side) { return shared_at<float2>(p.factors_at)[side * p.block_tiles * (TILE_ROWS / 2) + threadIdx.x]; }
DEVICE float2 read_factors(const MatvecParams& p, const Share& share, int side) {
  return reinterpret_cast<const float2*>(p.products.each[share.product + side].weight.factors)[share.first_tile * (TILE_ROWS / 2) + threadIdx.x];
}

KERNEL(matvec, MatvecParams, THREADS, 2) {
  release_next();
#if __CUDA_ARCH__ >= 900
  const int tokens = p.in.tokens.get();
#else
  // threadIdx.y is zero. It keeps the count out of a uniform register, which would have to wait for it here.
  const i32 dimension = p.in.tokens.dimension ? p.in.tokens.dimension[threadIdx.y] : 1;
#endif
  const Share share(p);
  const Type type = p.products.each[share.product].weight.type;
  Stream stream(p, share);

#if __CUDA_ARCH__ >= 900
  stream.fill(p, share);
  copy_codebook(p, type);
  if (p.in.norm)
    for (int at = threadIdx.x * 8; at < p.in.columns; at += THREADS * 8) prefetch_l2(p.in.norm + at);
  for (int side = 0; side <= p.products.gated; side++)
    if (brings_factors(share)) shared_factors(p, side) = read_factors(p, share, side);
  Result result(p, share, tokens);
  stage_all_tokens(p, tokens, [] {});
#else
  float2 factors[2];
#pragma unroll
  for (int side = 0; side < 2; side++)
    if (brings_factors(share) && side <= p.products.gated) factors[side] = read_factors(p, share, side);
  bool filled = false;
  const auto fill = [&] {
    if (!filled) stream.fill(p, share);
    filled = true;
  };
  stage_all_tokens(p, p.token_bits ? p.in.tokens.get() : 1, fill);  // a bucket of one need not wait for the count
  fill();
  copy_codebook(p, type);
  const int tokens = dimension * p.in.tokens.factor;
  Result result(p, share, tokens);
#pragma unroll
  for (int side = 0; side < 2; side++)
    if (brings_factors(share) && side <= p.products.gated) shared_factors(p, side) = factors[side];
#endif
  await_inputs();
  if (tokens == 0) return await_copies<0>();
  result.read_residual(p);
  __syncthreads();

  float squares = 0;
  if (result.wanted && p.in.norm)
#pragma unroll 4
    for (int i = 0; i < WAVES >> group_bits(p, GROUP_BITS); i++) squares += shared_at<float>(p.squares_at)[result.token * WAVES + i];
  const float scale = p.in.norm_factor(squares);

  with_likely_format(type, [&]<class F>(F) { multiply<F>(p, share, stream, tokens); });
  __syncthreads();
  if (p.heads.cache.strips && share.product > 0) result.quantize(p, share, scale);
  else if (result.wanted) result.write(p, share, scale);
}
