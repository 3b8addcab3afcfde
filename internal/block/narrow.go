package block

import (
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// unpackTwoBits decodes 256 codes of two bits. Each half of them fills 32 bytes,
// with its r'th run of 32 in bits 2r and 2r+1.
func unpackTwoBits(codes *[256]byte, in *[64]byte) {
	for h := range 2 {
		out := (*[128]byte)(codes[128*h:])
		for i := 0; i <= 24; i += 8 {
			x := load64(in[32*h:], i)
			store64(out[0:32], i, x&low2)
			store64(out[32:64], i, x>>2&low2)
			store64(out[64:96], i, x>>4&low2)
			store64(out[96:128], i, x>>6&low2)
		}
	}
}

// A Q2_K block is
//
//	16 bytes  a group's scale in the low half, and its minimum in the high
//	64 bytes  the codes, see unpackTwoBits
//	D, DMin
var q2K = byBlock(Format{Type: tensor.Q2_K, Bits: 2, Group: 16, ScaleBits: 4, Unit: 1, HasMin: true, dAt: 80},
	func(dst *Planes, b int, in []byte) {
		for i := 0; i <= 8; i += 8 {
			store64(view.Bytes(dst.Scales), 16*b+i, load64(in, i)&low4)
			store64(view.Bytes(dst.Mins), 16*b+i, load64(in, i)>>4&low4)
		}
		unpackTwoBits((*[256]byte)(dst.Codes[256*b:]), (*[64]byte)(in[16:]))
	})

// A Q3_K block, whose scales are stored 32 too high, is
//
//	32 bytes  bit r of byte i is the third bit of code 32r+i
//	64 bytes  the codes' low bits, see unpackTwoBits
//	8 bytes   byte i has the low four bits of scales i and i+8
//	4 bytes   byte i has the top two bits of scales i, i+4, i+8 and i+12
//	D
var q3K = byBlock(Format{Type: tensor.Q3_K, Bits: 3, Zero: 4, Group: 16, ScaleBits: 6, Unit: 1, dAt: 108},
	func(dst *Planes, b int, in []byte) {
		codes := (*[256]byte)(dst.Codes[256*b:])
		unpackTwoBits(codes, (*[64]byte)(in[32:]))
		for i := 0; i <= 24; i += 8 {
			for at, thirds := i, load64(in, i); at <= 248; at, thirds = at+32, thirds>>1 {
				store64(codes[:], at, load64(codes[:], at)|thirds&low1<<2)
			}
		}
		scales := dst.Scales[16*b:][:16]
		for g := range scales {
			scales[g] = int8(in[96+g%8]>>(g/8*4)&15|in[104+g%4]>>(g/4*2)&3<<4) - 32
		}
	})

// A Q2_0 block is D and 64 codes, from the lowest bits up.
var q2 = byBlock(Format{Type: tensor.Q2_0, Bits: 2, Zero: 1, Group: 64, Unit: 1},
	func(dst *Planes, b int, in []byte) {
		for i := range 8 {
			x := uint64(in[2+2*i]) | uint64(in[3+2*i])<<32
			x |= x << 12
			store64(dst.Codes, 64*b+8*i, (x|x<<6)&low2)
		}
	})

// A Q1_0 block is D and 128 codes, from the lowest bit up.
var q1 = byBlock(Format{Type: tensor.Q1_0, Bits: 1, Levels: []int8{-1, 1}, Group: 128, Unit: 1},
	func(dst *Planes, b int, in []byte) {
		for i, bits := range in[2:] {
			store64(dst.Codes, 128*b+8*i, spread(bits))
		}
	})

// A TQ2_0 block is its codes, see unpackTwoBits, and D.
var tq2 = byBlock(Format{Type: tensor.TQ2_0, Bits: 2, Zero: 1, Group: 256, Unit: 1, dAt: 64},
	func(dst *Planes, b int, in []byte) {
		unpackTwoBits((*[256]byte)(dst.Codes[256*b:]), (*[64]byte)(in))
	})

// A TQ1_0 block is 32 and 16 bytes of five digits, 4 bytes of four, and D.
var tq1 = byBlock(Format{Type: tensor.TQ1_0, Bits: 2, Zero: 1, Group: 256, Unit: 1, dAt: 52},
	func(dst *Planes, b int, in []byte) {
		codes := dst.Codes[256*b:]
		unpackTrits(codes[:160], in[:32])
		unpackTrits(codes[160:240], in[32:48])
		unpackTrits(codes[240:256], in[48:52])
	})

// unpackTrits reads each byte as a fraction of 256, and writes it in base three.
// The first digits of all the bytes come first.
func unpackTrits(codes, in []byte) {
	for i, fraction := range in {
		for at := i; at < len(codes); at += len(in) {
			tripled := 3 * uint16(fraction)
			codes[at], fraction = byte(tripled>>8), byte(tripled)
		}
	}
}
