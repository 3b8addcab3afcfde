package block

import "github.com/heddle/heddle/tensor"

var (
	// iq4Levels are closer together near zero. See grids/NOTICE.
	iq4Levels = []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

	// fp4Levels are twice the floats with a sign, two bits of exponent and one of mantissa.
	fp4Levels = []int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
)

// unpackNibbles writes the low halves of some bytes, and then their high halves.
func unpackNibbles(codes, in []byte) {
	for i := 0; i < len(in); i += 8 {
		x := load64(in, i)
		store64(codes, i, x&low4)
		store64(codes, len(in)+i, x>>4&low4)
	}
}

// An IQ4_NL block is D and 16 bytes of codes.
var iq4NL = byBlock(Format{Type: tensor.IQ4_NL, Bits: 4, Levels: iq4Levels, Group: 32, Unit: 1},
	func(dst *Planes, b int, in []byte) { unpackNibbles(dst.Codes[32*b:], in[2:]) })

// An IQ4_XS block, whose scales are stored 32 too high, is
//
//	D
//	2 bytes     the top two bits of each scale, from the lowest up
//	4 bytes     their low four bits, likewise
//	8×16 bytes  each group's codes
var iq4XS = byBlock(Format{Type: tensor.IQ4_XS, Bits: 4, Levels: iq4Levels, Group: 32, ScaleBits: 6, Unit: 1},
	func(dst *Planes, b int, in []byte) {
		tops, lows := load64(in, 2), load64(in, 4)
		for g := range 8 {
			dst.Scales[8*b+g] = int8(lows>>(4*g)&15|tops>>(2*g)&3<<4) - 32
			unpackNibbles(dst.Codes[256*b+32*g:], in[8+16*g:][:16])
		}
	})

// An MXFP4 block is its scale and 16 bytes of codes.
var mxfp4 = byBlock(Format{Type: tensor.MXFP4, Bits: 4, Levels: fp4Levels, Group: 32, ScaleBits: 8, Encoding: E8M0, Unit: 0.5},
	func(dst *Planes, b int, in []byte) {
		dst.Scales[b] = int8(in[0])
		unpackNibbles(dst.Codes[32*b:], in[1:])
	})

// An NVFP4 block is four scales, and 8 bytes of codes for each.
var nvfp4 = byBlock(Format{Type: tensor.NVFP4, Bits: 4, Levels: fp4Levels, Group: 16, ScaleBits: 8, Encoding: E4M3, Unit: 0.5},
	func(dst *Planes, b int, in []byte) {
		for g := range 4 {
			dst.Scales[4*b+g] = int8(in[g])
			unpackNibbles(dst.Codes[64*b+16*g:], in[4+8*g:][:8])
		}
	})
