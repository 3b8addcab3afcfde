package block

import (
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// affineK describes Q4_K and Q5_K, which have eight groups of 32. A block is
//
//	D, DMin
//	12 bytes   the scales and minimums, see unpackSixes
//	32 bytes   if codes have five bits: bit g of byte i is the fifth bit of code i of group g
//	128 bytes  32 for each pair of groups, with the first group in the low halves
func affineK(t tensor.Type, bits int) *Format {
	f := &Format{Type: t, Bits: bits, Group: 32, ScaleBits: 6, Unit: 1, HasMin: true}
	size := t.BlockBytes()
	const sixesAt, fifthAt = 4, 16
	nibblesAt := size - 128

	f.unpack = func(dst *Planes, src []byte) {
		scales, mins := view.Bytes(dst.Scales), view.Bytes(dst.Mins)
		for b := range len(src) / size {
			in := src[b*size:][:size]
			dst.D[b], dst.DMin[b] = half(in), half(in[2:])
			s, m := unpackSixes(in[sixesAt:])
			store64(scales, 8*b, s)
			store64(mins, 8*b, m)
			codes, nibbles := (*[256]byte)(dst.Codes[256*b:]), (*[128]byte)(in[nibblesAt:])
			for pair := range 4 {
				splitNibbles((*[64]byte)(codes[64*pair:]), (*[32]byte)(nibbles[32*pair:]))
			}
			for i := 0; bits == 5 && i <= 24; i += 8 {
				for at, top := i, load64(in[fifthAt:], i); at < len(codes); at, top = at+32, top>>1 {
					store64(codes[:], at, load64(codes[:], at)|top&low1<<4)
				}
			}
		}
	}
	f.pack = func(dst []byte, src *Planes) {
		scales, mins := view.Bytes(src.Scales), view.Bytes(src.Mins)
		for b := range len(dst) / size {
			out, codes := dst[b*size:], src.Codes[256*b:]
			setHalf(out, src.D[b])
			setHalf(out[2:], src.DMin[b])
			packSixes(out[sixesAt:], load64(scales, 8*b), load64(mins, 8*b))
			for i := 0; i < 32; i += 8 {
				var top uint64
				for pair := range 4 {
					first, second := load64(codes, 64*pair+i), load64(codes, 64*pair+32+i)
					store64(out, nibblesAt+32*pair+i, first&low4|second&low4<<4)
					top |= (first>>4&low1 | second>>4&low1<<1) << (2 * pair)
				}
				if bits == 5 {
					store64(out, fifthAt+i, top)
				}
			}
		}
	}
	return f
}

// splitNibbles writes the low halves of 32 bytes, and then the high. Most of a
// model passes through here as it loads, so the loop is spelled out.
func splitNibbles(codes *[64]byte, nibbles *[32]byte) {
	w, x, y, z := load64(nibbles[:], 0), load64(nibbles[:], 8), load64(nibbles[:], 16), load64(nibbles[:], 24)
	store64(codes[:], 0, w&low4)
	store64(codes[:], 8, x&low4)
	store64(codes[:], 16, y&low4)
	store64(codes[:], 24, z&low4)
	store64(codes[:], 32, w>>4&low4)
	store64(codes[:], 40, x>>4&low4)
	store64(codes[:], 48, y>>4&low4)
	store64(codes[:], 56, z>>4&low4)
}

// Masks for the four bytes of half a uint64.
const (
	quad2 = low2 >> 32
	quad4 = low4 >> 32
	quad6 = 63 * low1 >> 32
)

// unpackSixes decodes eight scales and eight minimums of six bits. Bytes 0 to 3
// hold the first four scales and bytes 4 to 7 the first four minimums. The other
// four of each have their top two bits above those, and their low four in bytes
// 8 to 11, scales below minimums.
func unpackSixes(b []byte) (scales, mins uint64) {
	s, m, rest := load64(b, 0), load64(b, 4), load64(b, 4)>>32
	scales = s&quad6 | (rest&quad4|s>>6&quad2<<4)<<32
	mins = m&quad6 | (rest>>4&quad4|m>>6&quad2<<4)<<32
	return scales, mins
}

func packSixes(b []byte, scales, mins uint64) {
	s := scales&quad6 | scales>>36&quad2<<6
	m := mins&quad6 | mins>>36&quad2<<6
	rest := scales>>32&quad4 | mins>>32&quad4<<4
	store64(b, 0, s)
	store64(b, 4, m|rest<<32)
}

// A Q6_K block has two halves of four runs of 32 codes, and is
//
//	2×64 bytes  low four bits: runs 0 and 1 in the bytes' low halves, 2 and 3 in the high
//	2×32 bytes  top two bits: run r in bits 2r and 2r+1
//	16 bytes    signed scales
//	D
const (
	q6TopAt    = 128
	q6ScalesAt = 192
	q6DAt      = 208
	q6Bytes    = 210
)

func unpackQ6K(dst *Planes, src []byte) {
	scales := view.Bytes(dst.Scales)
	for b := range len(src) / q6Bytes {
		in := (*[q6Bytes]byte)(src[b*q6Bytes:])
		dst.D[b] = half(in[q6DAt:])
		*(*[16]byte)(scales[16*b:]) = [16]byte(in[q6ScalesAt:])
		for h := range 2 {
			nibbles, tops := (*[64]byte)(in[64*h:]), (*[32]byte)(in[q6TopAt+32*h:])
			codes := (*[128]byte)(dst.Codes[256*b+128*h:])
			for i := 0; i <= 24; i += 8 {
				x, y, top := load64(nibbles[:32], i), load64(nibbles[32:], i), load64(tops[:], i)
				store64(codes[0:32], i, x&low4|top&low2<<4)
				store64(codes[32:64], i, y&low4|top>>2&low2<<4)
				store64(codes[64:96], i, x>>4&low4|top>>4&low2<<4)
				store64(codes[96:128], i, y>>4&low4|top>>6&low2<<4)
			}
		}
	}
}

func packQ6K(dst []byte, src *Planes) {
	for b := range len(dst) / q6Bytes {
		out := dst[b*q6Bytes:]
		setHalf(out[q6DAt:], src.D[b])
		copy(out[q6ScalesAt:q6DAt], view.Bytes(src.Scales[16*b:]))
		for h := range 2 {
			codes := src.Codes[256*b+128*h:]
			for i := 0; i < 32; i += 8 {
				r0, r1, r2, r3 := load64(codes, i), load64(codes, 32+i), load64(codes, 64+i), load64(codes, 96+i)
				store64(out, 64*h+i, r0&low4|r2&low4<<4)
				store64(out, 64*h+32+i, r1&low4|r3&low4<<4)
				store64(out, q6TopAt+32*h+i, r0>>4&low2|r1>>4&low2<<2|r2>>4&low2<<4|r3>>4&low2<<6)
			}
		}
	}
}
