// The ways in which a lane keeps its 64 codes of a K tile, and turns them into levels.
//
//   set(row, column, code)  puts a code of file.cuh in its place, which must be zero. The
//                           row is one of the lane's two, and the column one of its 32
//   pair(step, i)           gives register i of a step, with a level in each half
//   consult(book)           looks up the loaded entries in book(), or in a copy of its BOOK_BYTES
//   lift(row)               is what those halves must be multiplied by to be the levels
#pragma once
#include "matrix/codebooks.cuh"
#include "matrix/layout.cuh"

// A lane's bytes. In memory they are pieces of 16 and then at most one each of 8, 4, 2
// and 1, and every piece is interleaved with the other lanes'.
template <int Size>
struct LaneBytes {
  static constexpr int BYTES = Size * WAVE, BOOK_BYTES = 0;

  u32 words[(Size + 3) / 4];

  static DEVICE const u8* book() { return nullptr; }
  DEVICE void consult(const u8*) {}

  DEVICE void load(const u8* bytes, int lane) {
#pragma unroll
    for (int i = 0; i < Size / 16; i++) {
      const uint4 v = load_as<uint4>(bytes, i * WAVE + lane);
      words[4 * i] = v.x, words[4 * i + 1] = v.y, words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
    }
    if constexpr (Size / 8 % 2 == 1) {
      const uint2 v = load_as<uint2>(bytes + start<8> * WAVE, lane);
      words[start<8> / 4] = v.x, words[start<8> / 4 + 1] = v.y;
    }
    if constexpr (Size / 4 % 2 == 1) words[start<4> / 4] = load_as<u32>(bytes + start<4> * WAVE, lane);
    if constexpr (Size % 4 == 2) words[Size / 4] = load_as<u16>(bytes + start<2> * WAVE, lane);
    if constexpr (Size % 4 == 1) words[Size / 4] = bytes[start<1> * WAVE + lane];
  }

  DEVICE void store(u8* bytes, int lane) const {
#pragma unroll
    for (int i = 0; i < Size / 16; i++)
      store_as(bytes, i * WAVE + lane, make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]));
    if constexpr (Size / 8 % 2 == 1) store_as(bytes + start<8> * WAVE, lane, make_uint2(words[start<8> / 4], words[start<8> / 4 + 1]));
    if constexpr (Size / 4 % 2 == 1) store_as(bytes + start<4> * WAVE, lane, words[start<4> / 4]);
    if constexpr (Size % 4 == 2) store_as(bytes + start<2> * WAVE, lane, u16(words[Size / 4]));
    if constexpr (Size % 4 == 1) bytes[start<1> * WAVE + lane] = words[Size / 4];
  }

 protected:
  // These take the words as one string of bits. A field can come out raised by some bits at no cost.
  DEVICE u32 field(int at, int bits, int raised = 0) const {
    if (bits == 8 && at % 8 == 0) return __byte_perm(words[at / 32], 0, 0x4440 | at / 8 % 4) << raised;
    const u64 both = words[at / 32] | (at % 32 + bits > 32 ? u64(words[at / 32 + 1]) << 32 : 0);
    return u32(at % 32 < raised ? both << (raised - at % 32) : both >> (at % 32 - raised)) & (1 << bits) - 1 << raised;
  }

  DEVICE void set_field(int at, int bits, u32 value) {
    words[at / 32] |= value << at % 32;
    if (at % 32 + bits > 32) words[at / 32 + 1] |= value >> (32 - at % 32);
  }

 private:
  static_assert(Size % 4 != 3);
  template <int Piece> static constexpr int start = Size / (2 * Piece) * 2 * Piece;
};

// Several kinds work in quads. Quad 2s+r has the four columns of step s and row r, a byte each.
DEVICE int quad_at(int row, int column) { return column / 4 * 2 + row; }
DEVICE int quad_of(int step, int i) { return 2 * step + i % 2; }

// Register i's two bytes of a quad, below the same two of tops.
DEVICE u32 widen(u32 quad, u32 tops, int i) { return __byte_perm(quad, tops, i / 2 ? 0x7362 : 0x5140); }

// Sixteen-bit floats, as the registers want them.
struct Floats16 : LaneBytes<128> {
  static DEVICE float lift(int) { return 1; }
  DEVICE u32 pair(int step, int i) const { return words[4 * step + i]; }
  DEVICE void set(int row, int column, u32 code) { words[column / 2 * 2 + row] |= code << column % 2 * 16; }
};

// The same in the order of f16_piece_at.
struct SwizzledHalves : Floats16 {
  // Lanes two apart would read the same banks, so one of them takes its pieces in another order.
  DEVICE void load(const u8* bytes, int lane) {
    uint4 pieces[8];
    // Four offsets serve both rows, since gemm has no registers for eight.
    const u32 first = f16_piece_at(lane / 4 * 2, lane % 4 * 4 + (lane & 2));
#pragma unroll
    for (int i = 0; i < 8; i++) pieces[i] = load_as<uint4>(bytes + (first ^ i / 2 * 16) + i % 2 * f16_piece_at(1, 0));
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const uint4 a = pieces[i], b = pieces[i ^ 4], v = make_uint4(lane & 2 ? b.x : a.x, lane & 2 ? b.y : a.y, lane & 2 ? b.z : a.z, lane & 2 ? b.w : a.w);
      u32* w = words + i / 2 * 8 + i % 2;
      w[0] = v.x, w[2] = v.y, w[4] = v.z, w[6] = v.w;
    }
  }

  DEVICE void store(u8* bytes, int lane) const {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const u32* w = words + i / 2 * 8 + i % 2;
      store_as(bytes + f16_piece_at(lane / 4 * 2 + i % 2, lane % 4 * 4 + i / 2), 0, make_uint4(w[0], w[2], w[4], w[6]));
    }
  }
};

// Integers of up to four bits. Even columns lie in the low halves of words and odd ones in
// the high. The codes of the two rows are neighbours, and the odd row's stays above the
// other, which saves it a shift.
template <int Bits>
struct Narrow : LaneBytes<8 * Bits> {
  static DEVICE float lift(int row) { return row ? 0x1p24f / (1 << Bits) : 0x1p24f; }

  DEVICE u32 pair(int step, int i) const {
    const int n = 2 * step + i / 2;
    return word(n / PAIRS) >> n % PAIRS * 2 * Bits & 0x00010001 * ((1 << Bits) - 1) << i % 2 * Bits;
  }

  DEVICE void set(int row, int column, u32 code) {
    const int n = column / 2, v = n / PAIRS;
    const u32 placed = code << (column % 2 * 16 + (n % PAIRS * 2 + row) * Bits);
    if constexpr (Bits != 3) this->words[v] |= placed;
    else if (v % 4 < 3) this->words[v - v / 4] |= placed;
    else
#pragma unroll
      for (int part = 0; part < 3; part++) this->words[v / 4 * 3 + part] |= (placed >> 4 * part & 0x000f000f) << 12;
  }

 private:
  static constexpr int PAIRS = 8 / Bits;  // of columns, in a word

  // Three bits leave a nibble of each half, and those of three words make a fourth.
  DEVICE u32 word(int v) const {
    if constexpr (Bits != 3) return this->words[v];
    else {
      const u32* w = this->words + v / 4 * 3;
      if (v % 4 < 3) return w[v % 4];
      return (w[0] >> 12 & 0x000f000f) | (w[1] >> 8 & 0x00f000f0) | (w[2] >> 4 & 0x0f000f00);
    }
  }
};

// A bit for the levels 0 and 2.
struct Signs : Narrow<1> {
  static DEVICE float lift(int row) { return 2 * Narrow::lift(row); }
};

// Levels from 0 to 2. A byte is a fraction with five of them as its digits in base three, so each
// tripling carries one out. Bytes 0 and 2 of a word, and then 1 and 3, make five registers. The
// last two registers have two bits a level in a thirteenth byte.
struct Trits : LaneBytes<13> {
  static DEVICE float lift(int) { return 0x1p16f; }

  DEVICE u32 pair(int step, int i) const {
    const int n = 4 * step + i;
    if (n >= 30) return words[3] * 0x00100100 >> n % 2 * 2 & 0x03000300;
    u32 both = words[n / 10] >> n / 5 % 2 * 8;
#pragma unroll
    for (int digit = 0; digit <= n % 5; digit++) both = (both & 0x00ff00ff) * 3;
    return both & 0x03000300;
  }

  // Until it is stored, a byte is the digits' integer.
  DEVICE void set(int row, int column, u32 code) {
    const int n = column / 2 * 2 + row;
    if (n >= 30) words[3] |= code << (column % 2 * 4 + row * 2);
    else words[n / 10] += code * power_of_three(4 - n % 5) << (column % 2 * 16 + n / 5 % 2 * 8);
  }

  DEVICE void store(u8* bytes, int lane) const {
    LaneBytes fractions = {{0, 0, 0, words[3]}};
#pragma unroll
    for (int i = 0; i < 12; i++) fractions.words[i / 4] |= ceil_div(field(8 * i, 8) * 256, 243u) << i % 4 * 8;
    fractions.store(bytes, lane);
  }
};

// Integers of five, six or eight bits, in quads. Five bits are a nibble and a bit from the
// last two words. Six bits are three quads in three words, and a fourth in their spare bits.
template <int Bits>
struct Wide : LaneBytes<8 * Bits> {
  static DEVICE float lift(int) { return 0x1p24f; }
  DEVICE u32 pair(int step, int i) const { return widen(quad(quad_of(step, i)), 0, i); }

  DEVICE void set(int row, int column, u32 code) {
    u32* words = this->words;
    const int q = quad_at(row, column), byte = column % 4 * 8;
    if constexpr (Bits == 8) words[q] |= code << byte;
    else if constexpr (Bits == 5) {
      words[q / 2] |= (code & 15) << (byte + 4 * row);
      words[8 + q / 8] |= code >> 4 << (byte + q % 8);
    } else if (q % 4 < 3) words[q - q / 4] |= code << byte;
    else
#pragma unroll
      for (int part = 0; part < 3; part++) words[q / 4 * 3 + part] |= (code >> 2 * part & 3) << (byte + 6);
  }

 private:
  DEVICE u32 quad(int q) const {
    const u32* words = this->words;
    if constexpr (Bits == 8) return words[q];
    else if constexpr (Bits == 5) {
      const u32 fifths = q % 8 < 4 ? words[8 + q / 8] << (4 - q % 8) : words[8 + q / 8] >> (q % 8 - 4);
      return (words[q / 2] >> q % 2 * 4 & 0x0f0f0f0f) | (fifths & 0x10101010);
    } else {
      const u32* w = words + q / 4 * 3;
      if (q % 4 < 3) return w[q % 4] & 0x3f3f3f3f;
      return (w[0] >> 6 & 0x03030303) | (w[1] >> 4 & 0x0c0c0c0c) | (w[2] >> 2 & 0x30303030);
    }
  }
};

// Nibbles that pick one of IQ4's levels, eight below zero and eight above. A word is a step,
// and the level comes out as a byte with 128 added.
struct Nonlinear : LaneBytes<32> {
  static DEVICE float lift(int) { return 0x1p24f; }

  DEVICE u32 pair(int step, int i) const {
    const u32 below = pick_bytes(IQ4_BELOW, words[step], i % 2), above = pick_bytes(IQ4_ABOVE, words[step] ^ 0x88888888, i % 2);
    return widen(0x80808080 + above - below, 0, i);
  }

  DEVICE void set(int row, int column, u32 code) { words[column / 4] |= code << 4 * picking_nibble(row, column % 4); }
};

// Floats of a sign, two bits of exponent and one of mantissa. With the sign in bit 7 and the rest
// in bits 1 to 3, a byte is the top of a half that has the same value × 2^-14. A word is a step:
// the even row's codes lie just so, and the odd row's have their sign in bit 0 and the rest from 4.
struct Floats4 : LaneBytes<32> {
  // Files count levels in halves, so that they are integers.
  static DEVICE float lift(int) { return 0x1p15f; }

  DEVICE u32 pair(int step, int i) const {
    const u32 w = words[step], tops = i % 2 ? (w >> 3 & 0x0e0e0e0e) | (w << 7 & ~0x0e0e0e0e) : w;
    return (i / 2 ? tops << 8 : tops) & 0x8e008e00;
  }

  DEVICE void set(int row, int column, u32 code) {
    const u32 byte = row ? code >> 3 | (code & 7) << 4 : code >> 3 << 7 | (code & 7) << 1;
    words[column / 4] |= byte << (column % 2 * 16 + (column % 4 < 2 ? 8 : 0));
  }
};

// Entries of a codebook, which gives the magnitudes of one quad or two, and a sign for each column.
// Two words of signs come first, where quad q has bit 7 − q % 8 of each byte. The entries follow.
template <auto& Book, int Bits, int Quads = sizeof Book[0] / 4>
struct Vectors : LaneBytes<8 + 2 * Bits / Quads> {
  static constexpr int BOOK_BYTES = sizeof Book;
  static_assert(BOOK_BYTES == 4 * Quads << Bits);

  static DEVICE const u8* book() { return reinterpret_cast<const u8*>(Book); }
  static DEVICE float lift(int) { return 0x1p24f; }

  DEVICE void consult(const u8* book) {
#pragma unroll
    for (int n = 0; n < 2 * STEPS / Quads; n++) {
      const u8* vector = book + this->field(64 + n * Bits, Bits, 1 + Quads);
      if constexpr (Quads == 1) magnitudes[n] = load_as<u32>(vector);
      else {
        const uint2 both = load_as<uint2>(vector);
        magnitudes[2 * n - n % 2] = both.x, magnitudes[2 * n - n % 2 + 2] = both.y;
      }
    }
  }

  DEVICE u32 pair(int step, int i) const {
    const int q = quad_of(step, i);
    return widen(magnitudes[q], this->words[q / 8] << q % 8 & 0x80808080, i);
  }

  DEVICE void set(int row, int column, u32 code) {
    const int q = quad_at(row, column), width = 4 * Quads;
    this->words[q / 8] |= (code & 1) << (column % 4 * 8 + 7 - q % 8);
    if (column % width == 0) this->set_field(64 + (column / width * 2 + row) * Bits, Bits, code >> 1);
  }

  u32 magnitudes[2 * STEPS];  // of each quad
};

// Entries of IQ1's codebook, which gives eight trits from 0 to 2, each with a flag. The level
// is 8 × trit + 2, or 8 × trit under the flag, and is made in bits 6 to 10 of a half.
struct TritVectors : LaneBytes<12> {
  static constexpr int BOOK_BYTES = sizeof IQ1_VECTORS;

  static DEVICE const u8* book() { return reinterpret_cast<const u8*>(IQ1_VECTORS); }
  static DEVICE float lift(int) { return 0x1p18f; }

  DEVICE void consult(const u8* book) {
#pragma unroll
    for (int n = 0; n < STEPS; n++) trits[n] = widen(load_as<u16>(book + field(12 * n, 11, 1)), 0, 0);
  }

  DEVICE u32 pair(int step, int i) const {
    const int n = step / 2 * 2 + i % 2, place = step % 2 * 2 + i / 2;
    return (trits[n] << (9 - 2 * place) & 0x06000600) | field(12 * n + 11, 1) * 0x00800080;
  }

  DEVICE void set(int row, int column, u32 code) {
    if (column % 8 == 0) set_field(12 * (column / 8 * 2 + row), 12, code >> 1 | (~code & 1) << 11);
  }

  u32 trits[STEPS];  // two bits each: the even columns in the low half, and the odd in the high
};
