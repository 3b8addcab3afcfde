// Package block describes each block-quantized type once, in a neutral and
// lossless form. Element i of any such type, with g = i/Group and b = i/Size, is
//
//	D[b]·Scale(Scales[g])·Level(Codes[i]) − DMin[b]·Mins[g]
//
// Package quant computes on that form and backends repack weights from it, so
// nothing else knows how a file arranges its bits.
package block

import (
	"math"

	"github.com/x448/float16"

	"github.com/heddle/heddle/tensor"
)

// A Format is the geometry of one block type.
type Format struct {
	Type  tensor.Type
	Bits  int // codes lie in [0, 1<<Bits)
	Group int // elements that share an entry of Scales and Mins

	// A code stands for its entry of Levels, of which there are at most 16.
	// Without Levels it stands for itself minus Zero.
	Levels []int8
	Zero   int

	// ScaleBits is the width of a stored entry of Scales or Mins. When it is 0
	// the block is one group, whose scale is 1 and whose minimum is −1 or absent.
	// Scales are signed unless the format has minimums or a Grid.
	ScaleBits int
	Encoding  Encoding
	Unit      float32 // a power of two that multiplies every scale
	HasMin    bool    // when false, Mins and DMin are zero

	Grid *Grid // if the file stores codes as whole vectors

	unpack func(dst *Planes, src []byte)
	pack   func(dst []byte, src *Planes) // nil if the type is only read
	dAt    int                           // in a block, with DMin after it
}

// An Encoding says how to read an entry of Scales.
type Encoding int

// With the two float encodings an entry holds the float's bits, and D is 1.
const (
	Integer Encoding = iota
	E8M0             // 2^(bits−127)
	E4M3             // without a sign, and with zero in the place of NaN
)

// Formats lists every block type that heddle computes on.
var Formats = []*Format{
	{Type: tensor.Q8_0, Bits: 8, Zero: 128, Group: 32, Unit: 1, unpack: unpackQ8, pack: packQ8},
	simple(tensor.Q4_0, 4, false),
	simple(tensor.Q4_1, 4, true),
	simple(tensor.Q5_0, 5, false),
	simple(tensor.Q5_1, 5, true),
	affineK(tensor.Q4_K, 4),
	affineK(tensor.Q5_K, 5),
	{Type: tensor.Q6_K, Bits: 6, Zero: 32, Group: 16, ScaleBits: 8, Unit: 1, unpack: unpackQ6K, pack: packQ6K, dAt: q6DAt},
	q2K, q3K,
	iq4NL, iq4XS, mxfp4, nvfp4,
	iq3S, iq3XXS, iq2S, iq2XS, iq2XXS, iq1M, iq1S,
	q2, tq2, tq1, q1,
}

// Of returns the format of t, or nil if t is not in Formats.
func Of(t tensor.Type) *Format {
	for _, f := range Formats {
		if f.Type == t {
			return f
		}
	}
	return nil
}

// Size returns the elements in a block, which share an entry of D and DMin.
func (f *Format) Size() int { return f.Type.BlockSize() }

// Bytes returns the size of a block in a file.
func (f *Format) Bytes() int { return f.Type.BlockBytes() }

// Level returns the number that a code stands for.
func (f *Format) Level(code uint8) int {
	if f.Levels != nil {
		return int(f.Levels[code])
	}
	return int(code) - f.Zero
}

// Scale returns the number that an entry of Scales stands for.
func (f *Format) Scale(entry int8) float32 {
	switch bits := uint8(entry); f.Encoding {
	case E8M0:
		return float32(float64(f.Unit) * power(int(bits)-127))
	case E4M3:
		return f.Unit * fromE4M3(bits)
	}
	return f.Unit * float32(entry)
}

func power(exponent int) float64 { return math.Float64frombits(uint64(1023+exponent) << 52) }

func fromE4M3(bits uint8) float32 {
	const nan = 0x7f
	exponent, mantissa := int(bits>>3&15), float64(bits&7)
	switch {
	case bits == nan:
		return 0
	case exponent == 0:
		return float32(mantissa * power(-9))
	}
	return float32((8 + mantissa) * power(exponent-10))
}

// Planes holds a run of blocks with each field in a slice of its own.
type Planes struct {
	Codes        []uint8           // one for each element
	Entries      []uint16          // with a Grid: the index of each vector of Codes
	Scales, Mins []int8            // one for each group
	D, DMin      []float16.Float16 // one for each block
}

// NewPlanes returns room for n elements, a multiple of Size. The fields that
// the format does not store are set here, so planes serve only their own format.
func (f *Format) NewPlanes(n int) *Planes {
	groups, blocks := n/f.Group, n/f.Size()
	p := &Planes{
		Codes:  make([]uint8, n),
		Scales: make([]int8, groups),
		Mins:   make([]int8, groups),
		D:      make([]float16.Float16, blocks),
		DMin:   make([]float16.Float16, blocks),
	}
	if f.Grid != nil {
		p.Entries = make([]uint16, n/f.Grid.Width)
	}
	for b := 0; b < blocks && f.Encoding != Integer; b++ {
		p.D[b] = float16.Fromfloat32(1)
	}
	for g := 0; g < groups && f.ScaleBits == 0; g++ {
		p.Scales[g] = 1
		if f.HasMin {
			p.Mins[g] = -1
		}
	}
	return p
}

// Unpack decodes all the blocks in src into the start of dst, which must come
// from f.NewPlanes and be large enough. It does not allocate.
func (f *Format) Unpack(dst *Planes, src []byte) { f.unpack(dst, src) }

// Writable reports whether Pack may be called.
func (f *Format) Writable() bool { return f.pack != nil }

// Pack is the inverse of Unpack: it fills dst from the first blocks of src.
func (f *Format) Pack(dst []byte, src *Planes) { f.pack(dst, src) }

// byBlock gives f the Unpack that reads D, and DMin after it, and leaves the rest
// of block b to one.
func byBlock(f Format, one func(dst *Planes, b int, in []byte)) *Format {
	size := f.Bytes()
	f.unpack = func(dst *Planes, src []byte) {
		for b := range len(src) / size {
			in := src[b*size:][:size]
			if f.Encoding == Integer {
				dst.D[b] = f.d(in)
			}
			if f.HasMin {
				dst.DMin[b] = half(in[f.dAt+2:])
			}
			one(dst, b, in)
		}
	}
	return &f
}

// scattered, as dAt, says that D's nibbles top each of a block's last four halves.
const scattered = -1

func (f *Format) d(block []byte) float16.Float16 {
	if f.dAt != scattered {
		return half(block[f.dAt:])
	}
	v := load64(block, len(block)-8)
	return float16.Float16(v>>12&0xf | v>>24&0xf0 | v>>36&0xf00 | v>>48&0xf000)
}

func (f *Format) setD(block []byte, d float16.Float16) {
	if f.dAt != scattered {
		setHalf(block[f.dAt:], d)
		return
	}
	for i := range 4 {
		top := &block[len(block)-7+2*i]
		*top = *top&15 | byte(d>>(4*i))<<4
	}
}
