package block

import (
	"embed"
	"encoding/binary"
	"math/bits"

	"github.com/heddle/heddle/tensor"
)

// A Grid is a codebook of vectors. A file gives the index of a vector, its entry,
// and a flag for each element. Code j of the vector is
//
//	Vectors[Width·entry + j]<<1 | flag
//
// The flag is a sign, except in IQ1_S and IQ1_M, where it says which way the
// level is moved by an eighth.
//
// Every such type has blocks of 256 that begin with D, but for IQ1_M. A stored
// scale s stands for 2s+1, which is what Scales holds.
type Grid struct {
	Width   int
	Vectors []uint8
	OneFlag bool // a vector's flags are all the same
}

//go:embed grids/*.txt
var gridFiles embed.FS

// readGrid reads a file that grids/NOTICE describes.
func readGrid(name string, width int, oneFlag bool) *Grid {
	text, err := gridFiles.ReadFile("grids/" + name + ".txt")
	if err != nil {
		panic(err)
	}
	g := &Grid{Width: width, OneFlag: oneFlag, Vectors: make([]uint8, 0, len(text))}
	for _, c := range text {
		if c >= '0' {
			g.Vectors = append(g.Vectors, c-'0')
		}
	}
	return g
}

// put8 sets the i'th eight codes from a vector of that width, and a bit of flags for each.
func (g *Grid) put8(dst *Planes, i int, entry uint16, flags byte) {
	dst.Entries[i] = entry
	store64(dst.Codes, 8*i, load64(g.Vectors, 8*int(entry))<<1|spread(flags))
}

// put4 is put8 for two vectors of four.
func (g *Grid) put4(dst *Planes, i int, first, second uint16, flags byte) {
	dst.Entries[2*i], dst.Entries[2*i+1] = first, second
	ranks := word(g.Vectors, 4*int(first)) | word(g.Vectors, 4*int(second))<<32
	store64(dst.Codes, 8*i, ranks<<1|spread(flags))
}

func word(b []byte, at int) uint64 { return uint64(binary.LittleEndian.Uint32(b[at : at+4])) }

// evenSigns extends the low seven bits of v to a byte with an even number of ones.
func evenSigns(v uint64) byte { return byte(v&127) | byte(bits.OnesCount8(byte(v&127)))<<7 }

// odd returns the scale that a stored field stands for.
func odd(field uint64) int8 { return int8(2*field + 1) }

// unpackOdds decodes scales of four bits, from the lowest up.
func unpackOdds(scales []int8, in []byte) {
	for i, pair := range in {
		scales[2*i], scales[2*i+1] = odd(uint64(pair&15)), odd(uint64(pair>>4))
	}
}

// signed returns the levels of codes whose flag is a sign.
func signed(magnitudes ...int8) (levels []int8) {
	for _, m := range magnitudes {
		levels = append(levels, m, -m)
	}
	return levels
}

var (
	iq1Levels = []int8{-7, -9, 1, -1, 9, 7} // eighths
	iq2Levels = signed(8, 25, 43)

	iq1Grid    = readGrid("iq1", 8, true)
	iq2XXSGrid = readGrid("iq2_xxs", 8, false)
	iq2XSGrid  = readGrid("iq2_xs", 8, false)
	iq2SGrid   = readGrid("iq2_s", 8, false)
	iq3XXSGrid = readGrid("iq3_xxs", 4, false)
	iq3SGrid   = readGrid("iq3_s", 4, false)
)

// After D, an IQ1_S block is
//
//	32 bytes   the low eight bits of each entry
//	8×2 bytes  for each group: the top three bits of its four entries, its scale and its flag
var iq1S = byBlock(Format{Type: tensor.IQ1_S, Bits: 3, Levels: iq1Levels, Group: 32, ScaleBits: 3, Unit: 1.0 / 8, Grid: iq1Grid},
	func(dst *Planes, b int, in []byte) {
		for g := range 8 {
			rest := binary.LittleEndian.Uint16(in[34+2*g:])
			dst.Scales[8*b+g] = odd(uint64(rest >> 12 & 7))
			for v := range 4 {
				iq1Grid.put8(dst, 32*b+4*g+v, uint16(in[2+4*g+v])|rest>>(3*v)&7<<8, -byte(rest>>15))
			}
		}
	})

// An IQ1_M block is
//
//	32 bytes   the low eight bits of each entry
//	16 bytes   a nibble for each entry: its top three bits and its flag
//	4×2 bytes  four scales, and a nibble of D
var iq1M = byBlock(Format{Type: tensor.IQ1_M, Bits: 3, Levels: iq1Levels, Group: 16, ScaleBits: 3, Unit: 1.0 / 8, Grid: iq1Grid, dAt: scattered},
	func(dst *Planes, b int, in []byte) {
		for i := range 32 {
			rest := in[32+i/2] >> (i % 2 * 4)
			iq1Grid.put8(dst, 32*b+i, uint16(in[i])|uint16(rest&7)<<8, -(rest >> 3 & 1))
		}
		for g := range 16 {
			dst.Scales[16*b+g] = odd(load64(in, 48) >> (g/4*16 + g%4*3) & 7)
		}
	})

// After D, each group of an IQ2_XXS block is
//
//	4 bytes  the entries
//	4 bytes  seven signs for each entry, and the scale
var iq2XXS = byBlock(Format{Type: tensor.IQ2_XXS, Bits: 3, Levels: iq2Levels, Group: 32, ScaleBits: 4, Unit: 1.0 / 8, Grid: iq2XXSGrid},
	func(dst *Planes, b int, in []byte) {
		for g := range 8 {
			group := load64(in, 2+8*g)
			dst.Scales[8*b+g] = odd(group >> 60)
			for v := range 4 {
				iq2XXSGrid.put8(dst, 32*b+4*g+v, uint16(group>>(8*v)&0xff), evenSigns(group>>(32+7*v)))
			}
		}
	})

// After D, an IQ2_XS block is
//
//	32×2 bytes  an entry of nine bits, and seven signs
//	8 bytes     the scales
var iq2XS = byBlock(Format{Type: tensor.IQ2_XS, Bits: 3, Levels: iq2Levels, Group: 16, ScaleBits: 4, Unit: 1.0 / 8, Grid: iq2XSGrid},
	func(dst *Planes, b int, in []byte) {
		for i := range 32 {
			vector := binary.LittleEndian.Uint16(in[2+2*i:])
			iq2XSGrid.put8(dst, 32*b+i, vector&511, evenSigns(uint64(vector>>9)))
		}
		unpackOdds(dst.Scales[16*b:], in[66:])
	})

// After D, an IQ2_S block is
//
//	32 bytes  the low eight bits of each entry
//	32 bytes  the signs
//	8 bytes   the top two bits of each entry
//	8 bytes   the scales
var iq2S = byBlock(Format{Type: tensor.IQ2_S, Bits: 3, Levels: iq2Levels, Group: 16, ScaleBits: 4, Unit: 1.0 / 8, Grid: iq2SGrid},
	func(dst *Planes, b int, in []byte) {
		for i, tops := 0, load64(in, 66); i < 32; i, tops = i+1, tops>>2 {
			iq2SGrid.put8(dst, 32*b+i, uint16(in[2+i])|uint16(tops&3)<<8, in[34+i])
		}
		unpackOdds(dst.Scales[16*b:], in[74:])
	})

// After D, an IQ3_XXS block is
//
//	64 bytes   the entries
//	8×4 bytes  for each group: seven signs for every two entries, and the scale
var iq3XXS = byBlock(Format{Type: tensor.IQ3_XXS, Bits: 4, Levels: signed(4, 12, 20, 28, 36, 44, 52, 62), Group: 32, ScaleBits: 4, Unit: 1.0 / 4, Grid: iq3XXSGrid},
	func(dst *Planes, b int, in []byte) {
		for g := range 8 {
			entries, rest := in[2+8*g:][:8], word(in, 66+4*g)
			dst.Scales[8*b+g] = odd(rest >> 28)
			for v := range 4 {
				iq3XXSGrid.put4(dst, 32*b+4*g+v, uint16(entries[2*v]), uint16(entries[2*v+1]), evenSigns(rest>>(7*v)))
			}
		}
	})

// After D, an IQ3_S block is
//
//	64 bytes  the low eight bits of each entry
//	8 bytes   the top bit of each entry
//	32 bytes  the signs
//	4 bytes   the scales
var iq3S = byBlock(Format{Type: tensor.IQ3_S, Bits: 4, Levels: signed(1, 3, 5, 7, 9, 11, 13, 15), Group: 32, ScaleBits: 4, Unit: 1, Grid: iq3SGrid},
	func(dst *Planes, b int, in []byte) {
		for i, tops := 0, load64(in, 66); i < 32; i, tops = i+1, tops>>2 {
			iq3SGrid.put4(dst, 32*b+i, uint16(in[2+2*i])|uint16(tops&1)<<8, uint16(in[3+2*i])|uint16(tops&2)<<7, in[74+i])
		}
		unpackOdds(dst.Scales[8*b:], in[106:])
	})
