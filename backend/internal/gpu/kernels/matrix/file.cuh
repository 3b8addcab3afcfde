// How files arrange the bits of each type. Package block describes them in words.
#pragma once
#include "matrix/scales.cuh"

// One block of a file, which may lie at any address.
struct FileBlock {
  const u8* bytes;

  DEVICE u32 operator()(int byte, int shift = 0, int bits = 8) const { return bytes[byte] >> shift & (1 << bits) - 1; }
  DEVICE u32 half(int byte) const { return bytes[byte] | bytes[byte + 1] << 8; }
  DEVICE u32 word(int byte) const { return half(byte) | half(byte + 2) << 16; }

  // Field i of those that fill each byte from its low bits up, starting at a byte.
  DEVICE u32 dense(int at, int i, int bits) const { return (*this)(at + i * bits / 8, i * bits % 8, bits); }

  // Field i of those that fill the low bits of a run of bytes, then their next bits, and in the end the next run.
  DEVICE u32 striped(int at, int i, int bits, int run) const { return (*this)(at + i * bits / (8 * run) * run + i % run, i / run * bits % 8, bits); }
};

// Sign j of eight, of which seven are stored: the last makes the negative ones even in number.
DEVICE u32 paired_sign(u32 seven, int j) { return (j < 7 ? seven >> j : __popc(seven & 127)) & 1; }

// Digit n of a byte that is a fraction in base three.
DEVICE u32 trit(u32 byte, int n) { return u8(byte * power_of_three(n)) * 3 >> 8; }

// The scale and the minimum of group g of Q4_K and Q5_K.
DEVICE Fields sixes(FileBlock b, int g) {
  if (g < 4) return {b.half(0), b.half(2), {b(4 + g, 0, 6)}, b(8 + g, 0, 6)};
  return {b.half(0), b.half(2), {b(8 + g, 0, 4) | b(g, 6, 2) << 4}, b(8 + g, 4, 4) | b(4 + g, 6, 2) << 4};
}

// Reads group g of a block, which has 32 columns. It calls take with the group's fields, and with a
// function that gives the code of one of the block's columns. With a codebook, that code is twice the
// entry of the column's vector, plus its sign or flag.
template <class Take>
DEVICE void read_group(Type type, FileBlock b, int g, Take take) {
  const auto five_bits = [&](int at, int i) { return b.striped(at + 4, i, 4, 16) | b.dense(at, i, 1) << 4; };
  switch (type) {
    case Type::F16:
    case Type::BF16: return take({}, [&](int i) { return load_as<u16>(b.bytes, i); });

    case Type::Q1_0: return take({b.half(0)}, [&](int i) { return b.dense(2, i, 1); });
    case Type::Q2_0: return take({b.half(0)}, [&](int i) { return b.dense(2, i, 2); });
    case Type::IQ4_NL:
    case Type::Q4_0: return take({b.half(0)}, [&](int i) { return b.striped(2, i, 4, 16); });
    case Type::Q4_1: return take({b.half(0), b.half(2)}, [&](int i) { return b.striped(4, i, 4, 16); });
    case Type::Q5_0: return take({b.half(0)}, [&](int i) { return five_bits(2, i); });
    case Type::Q5_1: return take({b.half(0), b.half(2)}, [&](int i) { return five_bits(4, i); });
    case Type::Q8_0: return take({b.half(0)}, [&](int i) { return b(2 + i) ^ 128; });

    case Type::Q2_K: return take({b.half(80), b.half(82), {b(2 * g), b(2 * g + 1)}}, [&](int i) { return b.striped(16, i, 2, 32); });
    case Type::Q3_K: {
      const auto scale = [&](int j) { return (b.striped(96, j, 4, 8) | b.striped(104, j, 2, 4) << 4) - 32; };
      return take({b.half(108), 0, {scale(2 * g), scale(2 * g + 1)}}, [&](int i) { return b.striped(32, i, 2, 32) | b.striped(0, i, 1, 32) << 2; });
    }
    case Type::Q4_K: return take(sixes(b, g), [&](int i) { return b.striped(16, i, 4, 32); });
    case Type::Q5_K: return take(sixes(b, g), [&](int i) { return b.striped(48, i, 4, 32) | b.striped(16, i, 1, 32) << 4; });
    case Type::Q6_K:
      return take({b.half(208), 0, {b(192 + 2 * g), b(193 + 2 * g)}}, [&](int i) { return b.striped(0, i, 4, 64) | b.striped(128, i, 2, 32) << 4; });

    case Type::TQ1_0:
      return take({b.half(52)}, [&](int i) { return i < 160 ? trit(b(i % 32), i / 32) : i < 240 ? trit(b(32 + i % 16), i / 16 - 10) : trit(b(48 + i % 4), i / 4 - 60); });
    case Type::TQ2_0: return take({b.half(64)}, [&](int i) { return b.striped(0, i, 2, 32); });

    case Type::IQ1_S: {
      const u32 rest = b.half(34 + 2 * g);
      return take({b.half(0), 0, {rest >> 12 & 7}}, [&](int i) { return (b(2 + i / 8) | (rest >> i / 8 % 4 * 3 & 7) << 8) << 1 | rest >> 15; });
    }
    case Type::IQ1_M: {
      const u32 d = b(49, 4) | b(51, 4) << 4 | b(53, 4) << 8 | b(55, 4) << 12, scales = b.half(48 + g / 2 * 2) >> g % 2 * 6;
      return take({d, 0, {scales & 7, scales >> 3 & 7}}, [&](int i) {
        const u32 rest = b.dense(32, i / 8, 4);
        return (b(i / 8) | (rest & 7) << 8) << 1 | rest >> 3;
      });
    }
    case Type::IQ2_XXS: {
      const u32 rest = b.word(6 + 8 * g);
      return take({b.half(0), 0, {rest >> 28}}, [&](int i) { return b(2 + 8 * g + i / 8 % 4) << 1 | paired_sign(rest >> i / 8 % 4 * 7, i % 8); });
    }
    case Type::IQ2_XS:
      return take({b.half(0), 0, {b(66 + g), b(66 + g, 4)}}, [&](int i) {
        const u32 vector = b.half(2 + i / 8 * 2);
        return (vector & 511) << 1 | paired_sign(vector >> 9, i % 8);
      });
    case Type::IQ2_S:
      return take({b.half(0), 0, {b(74 + g), b(74 + g, 4)}}, [&](int i) { return (b(2 + i / 8) | b.dense(66, i / 8, 2) << 8) << 1 | b.dense(34, i, 1); });
    case Type::IQ3_XXS: {
      const u32 rest = b.word(66 + 4 * g);
      return take({b.half(0), 0, {rest >> 28}}, [&](int i) { return b(2 + i / 4) << 1 | paired_sign(rest >> i / 8 % 4 * 7, i % 8); });
    }
    case Type::IQ3_S:
      return take({b.half(0), 0, {b.dense(106, g, 4)}}, [&](int i) { return (b(2 + i / 4) | b.dense(66, i / 4, 1) << 8) << 1 | b.dense(74, i, 1); });
    case Type::IQ4_XS:
      return take({b.half(0), 0, {(b.dense(4, g, 4) | b.dense(2, g, 2) << 4) - 32}}, [&](int i) { return b.striped(8, i, 4, 16); });

    case Type::MXFP4: return take({0, 0, {b(0)}}, [&](int i) { return b.striped(1, i, 4, 16); });
    case Type::NVFP4: {
      const auto scale = [&](int j) { return b(j) == 0x7f ? 0 : b(j); };  // the byte for NaN counts as zero
      return take({0, 0, {scale(2 * g), scale(2 * g + 1)}}, [&](int i) { return b.striped(4, i, 4, 8); });
    }
  }
}
