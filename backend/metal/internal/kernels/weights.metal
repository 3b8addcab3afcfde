// Products with, and lookups in, a packed weight. This file is compiled once for
// each type, which Go describes with macros: PLAIN (0, or 1 to 3 for F32, F16 and
// BF16) and, for a block type, BITS, ZERO, GROUP, BLOCK, HAS_SCALES and HAS_MIN.
//
// A row is read in pieces of 16 weights. A plain row is padded to whole pieces.
// A quantized row holds these planes, each of them only if the type has it:
//
//   codes   a byte each if BITS is 8. Otherwise the low nibbles: byte b of a word
//           has weights b and b + 4 of the word's eight
//   highs   for each 32 weights, a word for each further bit: bit q of its byte b
//           belongs to weight 4q + b
//   d, dmin an F16 each for a BLOCK
//   scales, mins   an int8 each for a GROUP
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

inline Piece load_piece(device const uchar* row, int columns, int index) {
  device const uint* codes = (device const uint*)row;
  device const uint* highs = codes + columns / 8;
  device const half* d = (device const half*)(row + columns / 8 * BITS);
  device const char* scales = (device const char*)(d + columns / BLOCK * (1 + HAS_MIN));

  int block = index * PIECE / BLOCK, part = index * PIECE / GROUP;
  float scale = float(d[block]) * (HAS_SCALES ? float(scales[part]) : 1.0f);
  float offset = 0.0f;
  if (HAS_MIN) offset = float(d[columns / BLOCK + block]) * (HAS_SCALES ? -float(scales[columns / GROUP + part]) : 1.0f);

  Piece w;
  for (int q = 0; q < 4; q++) {
    uint four = BITS == 8 ? codes[index * 4 + q] : (codes[index * 2 + q / 2] >> (q % 2 * 4)) & 0x0f0f0f0fu;
    for (int bit = 4; bit < BITS % 8; bit++)
      four |= ((highs[index / 2 * (BITS - 4) + bit - 4] >> (index % 2 * 4 + q)) & 0x01010101u) << bit;
    uchar4 bytes = as_type<uchar4>(four);
    w.quads[q] = (float4{float(bytes.x), float(bytes.y), float(bytes.z), float(bytes.w)} - float(ZERO)) * scale + offset;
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
