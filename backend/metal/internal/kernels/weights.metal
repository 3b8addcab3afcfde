// Products with, and lookups in, a packed weight. This file is compiled once for
// each type, which weights.go describes with macros. PLAIN is 1 to 3 for F32, F16
// and BF16, and 0 for a block type, whose terms are those of package block.
//
// A row is read in pieces of 16 weights. A plain row is padded to whole pieces.
// A quantized row holds these planes, each of them only if the type has it:
//
//   lows     the LOW_BITS of the codes: byte b of a word has weights b, b + 4 and so on
//   highs    for each 32 weights, a word for each of the HIGH_BITS: bit q of its byte b
//            belongs to weight 4q + b. With a codebook these are the signs
//   entries  ENTRY_BITS for each WIDTH weights. If there are no signs, the lowest is a flag
//   d, dmin  an F16 each for a BLOCK
//   scales, mins   SCALE_BITS each for a GROUP. With a codebook, n stands for 2n + 1
constant constexpr int PIECE = 16;

struct Piece { float4 quads[4]; };

#if PLAIN

inline Piece load_piece(device const uchar* row, int columns, int index) {
  Piece w;
  for (int i = 0; i < PIECE; i++) {
    int k = index * PIECE + i;
    w.quads[i / 4][i % 4] = PLAIN == 1   ? ((device const float*)row)[k]
                            : PLAIN == 2 ? float(((device const half*)row)[k])
                                         : as_type<float>(uint(((device const ushort*)row)[k]) << 16);
  }
  return w;
}

#else

#if defined(VECTORS)
constant uint vectors[] = {VECTORS};  // four levels a word, as they are without a flag or a sign
#elif defined(LEVELS)
constant float levels[] = {LEVELS};
#endif

// Field i of a plane. One that is wider than a byte spans two.
inline int field_of(device const uchar* plane, int i, int bits) {
  int at = i * bits / 8, both = bits > 8 ? int(plane[at]) | int(plane[at + 1]) << 8 : int(plane[at]);
  return (both >> (i * bits % 8)) & ((1 << bits) - 1);
}

inline float scale_of(int field) {
  if (ENCODING == E8M0) return as_type<float>(field < 2 ? (field + 1) << 21 : (field - 1) << 23);  // 2^(field − 128)
  if (ENCODING == E4M3) {
    int exponent = (field >> 3) & 15, mantissa = field & 7;
    return field == 127 ? 0.0f : float(exponent == 0 ? 2 * mantissa : (8 + mantissa) << exponent) * (UNIT / 1024.0f);
  }
  return UNIT * float(ENTRY_BITS > 0 ? 2 * field + 1 : (field ^ 128) - 128);
}

// The levels of quad q of a row, which has the given codes.
inline float4 levels_of(uchar4 codes, device const uchar* entries, int q) {
#if defined(VECTORS)
  int entry = field_of(entries, 4 * q / WIDTH, ENTRY_BITS);
  float4 level = floats_of(as_type<char4>(vectors[(HIGH_BITS == 0 ? entry / 2 : entry) * (WIDTH / 4) + q % (WIDTH / 4)]));
  return HIGH_BITS == 0 ? level - float(entry % 2 * 2) : level * (1.0f - 2.0f * floats_of(codes));
#elif defined(LEVELS)
  return float4{levels[codes.x], levels[codes.y], levels[codes.z], levels[codes.w]};
#else
  return floats_of(codes) - float(ZERO);
#endif
}

inline Piece load_piece(device const uchar* row, int columns, int index) {
  device const uint* lows = (device const uint*)row;
  device const uint* highs = lows + columns / 32 * LOW_BITS;
  device const uchar* entries = (device const uchar*)(highs + columns / 32 * HIGH_BITS);
  device const half* d = (device const half*)(entries + columns / (8 * WIDTH) * ENTRY_BITS);
  device const uchar* scales = (device const uchar*)(d + (ENCODING == INTEGER ? columns / BLOCK * (1 + HAS_MIN) : 0));

  int block = index * PIECE / BLOCK, part = index * PIECE / GROUP;
  float scale = (ENCODING == INTEGER ? float(d[block]) : 1.0f) * (SCALE_BITS > 0 ? scale_of(field_of(scales, part, SCALE_BITS)) : 1.0f);
  float offset = 0.0f;
  if (HAS_MIN) offset = float(d[columns / BLOCK + block]) * (SCALE_BITS > 0 ? -float(field_of(scales, columns / GROUP + part, SCALE_BITS)) : 1.0f);

  Piece w;
  for (int q = 0; q < 4; q++) {
    uint four = 0u;
    if (LOW_BITS > 0) four = (lows[index * (LOW_BITS / 2) + q * LOW_BITS / 8] >> (q * LOW_BITS % 8)) & (0x01010101u * ((1u << LOW_BITS) - 1u));
    for (int bit = 0; bit < HIGH_BITS; bit++)
      four |= ((highs[index / 2 * HIGH_BITS + bit] >> (index % 2 * 4 + q)) & 0x01010101u) << (LOW_BITS + bit);
    w.quads[q] = levels_of(as_type<uchar4>(four), entries, 4 * index + q) * scale + offset;
  }
  return w;
}

#endif

// Four activations, with zeros past the end of the row.
inline float4 load_quad(device const float* x, int columns, int k) {
  if (!PLAIN || k + 4 <= columns) return float4(*(device const packed_float4*)(x + k));
  float4 quad = float4(0.0f);
  for (int i = 0; k + i < columns; i++) quad[i] = x[k + i];
  return quad;
}

// out = activation(x · weightᵀ + shift), which then meets another value.
struct Product {
  int tokens, outputs, columns, row_bytes;
  int has_shift, activation;
  int meeting;  // FUNC_Add, FUNC_Mul or FUNC_Identity for none
};

inline void store_product(constant Product& p, float sum, int token, int output, device const float* shift,
                          device const float* other, device float* out) {
  int i = token * p.outputs + output;
  float y = apply_unary(p.activation, p.has_shift != 0 ? sum + shift[output] : sum);
  out[i] = p.meeting == FUNC_Add ? y + other[i] : p.meeting == FUNC_Mul ? y * other[i] : y;
}

// A SIMD-group keeps a piece of one token in registers while it meets this many rows.
constant constexpr int VECTOR_ROWS = 4;
constant constexpr int VECTOR_THREADS = 64;

inline int first_vector_row(uint3 group, uint member) { return (int(group.y) * VECTOR_THREADS + int(member)) / LANES * VECTOR_ROWS; }

// The products of a token with the rows from first on, for a whole SIMD-group.
inline float4 sum_vector(device const float* token, device const uchar* weight, int first, int rows, int columns, int row_bytes, int lane) {
  float4 sums = float4(0.0f);
  for (int index = lane; index * PIECE < columns; index += LANES) {
    Piece own;
    for (int q = 0; q < 4; q++) own.quads[q] = load_quad(token, columns, index * PIECE + 4 * q);
    for (int r = 0; r < VECTOR_ROWS; r++) {
      Piece w = load_piece(weight + ulong(min(first + r, rows - 1)) * ulong(row_bytes), columns, index);
      for (int q = 0; q < 4; q++) sums[r] += dot(w.quads[q], own.quads[q]);
    }
  }
  return simd_sum(sums);
}

kernel void multiply_vector(constant Product& p [[buffer(0)]], device const float* x [[buffer(1)]],
                            device const uchar* weight [[buffer(2)]], device const float* shift [[buffer(3)]],
                            device const float* other [[buffer(4)]], device float* out [[buffer(5)]], POSITION) {
  // Tokens vary fastest, so that the threadgroups that share rows run together.
  int token = int(group.x), lane = int(member) % LANES, first = first_vector_row(group, member);
  float4 sums = sum_vector(x + token * p.columns, weight, first, p.outputs, p.columns, p.row_bytes, lane);
  if (lane < VECTOR_ROWS && first + lane < p.outputs) store_product(p, sums[lane], token, first + lane, shift, other, out);
}

// Leaves a tile's sums in b. A thread is given token member / 4 and row member % TILE_N of
// the tile. For each step it unpacks one piece of the row and copies two quads of the token.
inline void sum_tile(device const float* token, device const uchar* row, int columns, threadgroup float* a, threadgroup float* b, uint member) {
  int own = int(member), column = own % TILE_N, piece = own / TILE_N;
  Tile tile;
  tile_clear(tile);
  for (int k = 0; k < columns; k += TILE_K) {
    bool inside = k + piece * PIECE < columns;
    Piece w = load_piece(row, columns, inside ? k / PIECE + piece : 0);
    for (int i = 0; i < PIECE; i++) b[(piece * PIECE + i) * TILE_N + column] = inside ? w.quads[i / 4][i % 4] : 0.0f;
    for (int q = 0; q < 2; q++) {
      float4 quad = load_quad(token, columns, k + own % 4 * 8 + 4 * q);
      for (int i = 0; i < 4; i++) a[own * 8 + 4 * q + i] = quad[i];
    }
    tile_step(tile, a, b, member);
  }
  tile_finish(tile, b, member);
}

kernel void multiply_tiles(constant Product& p [[buffer(0)]], device const float* x [[buffer(1)]],
                           device const uchar* weight [[buffer(2)]], device const float* shift [[buffer(3)]],
                           device const float* other [[buffer(4)]], device float* out [[buffer(5)]], POSITION) {
  threadgroup float a[TILE_M * TILE_K];
  threadgroup float b[TILE_K * TILE_N];
  int tokens = int(group.x) * TILE_M, outputs = int(group.y) * TILE_N, own = int(member);
  int column = own % TILE_N;
  device const uchar* row = weight + ulong(min(outputs + column, p.outputs - 1)) * ulong(p.row_bytes);
  device const float* token = x + min(tokens + own / 4, p.tokens - 1) * p.columns;
  sum_tile(token, row, p.columns, a, b, member);
  for (int i = own; i < TILE_M * TILE_N; i += TILE_THREADS)
    if (tokens + i / TILE_N < p.tokens && outputs + column < p.outputs)
      store_product(p, b[i], tokens + i / TILE_N, outputs + column, shift, other, out);
}

struct Lookup { int picks, rows, columns, row_bytes; };

// A thread unpacks one piece of an embedding.
kernel void look_up(constant Lookup& p [[buffer(0)]], device const uchar* weight [[buffer(1)]],
                    device const int* picks [[buffer(2)]], device float* out [[buffer(3)]],
                    device int* fault [[buffer(4)]], POSITION) {
  int pieces = (p.columns + PIECE - 1) / PIECE, e = element_of(group, member), pick = e / pieces, index = e % pieces;
  if (pick >= p.picks) return;
  Piece w = load_piece(weight + ulong(checked_index(picks[pick], p.rows, fault)) * ulong(p.row_bytes), p.columns, index);
  for (int i = 0; i < PIECE && index * PIECE + i < p.columns; i++) out[pick * p.columns + index * PIECE + i] = w.quads[i / 4][i % 4];
}

// Rounds up to 32 elements, from the first on, into a row, as op.RoundRow does for the types of a matrix.
inline void store_block(device uchar* row, device const float* x, int columns, int first) {
#if PLAIN
  for (int k = first; k < min(first + 32, columns); k++) {
    uint bits = as_type<uint>(x[k]);
    if (PLAIN == 1) ((device float*)row)[k] = x[k];
    if (PLAIN == 2) ((device half*)row)[k] = half(lesser(greater(x[k], -65504.0f), 65504.0f));
    if (PLAIN == 3) ((device ushort*)row)[k] = ushort(isnan(x[k]) ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
  }
#elif LOW_BITS == 8
  float values[32], peak = 0.0f;
  for (int i = 0; i < 32; i++) {
    values[i] = isnan(x[first + i]) ? 0.0f : fmin(fmax(x[first + i], -127.0f * 65504.0f), 127.0f * 65504.0f);
    peak = fmax(peak, fabs(values[i]));
  }
  float d = peak / 127.0f, inverse = d > 1e-30f ? 1.0f / d : 0.0f;
  ((device half*)(row + columns))[first / 32] = half(d);
  for (int i = 0; i < 32; i++) row[first + i] = uchar(int(round(values[i] * inverse)) + ZERO);
#endif
}

// The rows are dealt out among the values of group.y, so that the later of two equal picks wins.
struct Writing { Lookup shape; int stripes; };

kernel void write_rows(constant Writing& w [[buffer(0)]], device uchar* matrix [[buffer(1)]], device const int* picks [[buffer(2)]],
                       device const float* x [[buffer(3)]], device int* fault [[buffer(4)]], POSITION) {
  constant Lookup& p = w.shape;
  int first = 32 * (int(group.x) * LANES + int(member));
  for (int i = 0; i < p.picks && first < p.columns; i++) {
    int row = checked_index(picks[i], p.rows, fault);
    if (row % w.stripes == int(group.y)) store_block(matrix + ulong(row) * ulong(p.row_bytes), x + i * p.columns, p.columns, first);
  }
}
