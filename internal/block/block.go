// Package block describes each block-quantized type once, in a neutral and
// lossless form. Element i of any such type, with g = i/Group and b = i/Size, is
//
//	D[b]·Scales[g]·(Codes[i] − Zero) − DMin[b]·Mins[g]
//
// Package quant computes on that form and backends repack weights from it, so
// nothing else knows how a file arranges its bits.
package block

import (
	"github.com/x448/float16"

	"github.com/heddle/heddle/tensor"
)

// A Format is the geometry of one block type.
type Format struct {
	Type  tensor.Type
	Bits  int // codes lie in [0, 1<<Bits)
	Zero  int // the code that stands for zero
	Group int // elements that share an entry of Scales and Mins

	// ScaleBits is the width of a stored entry of Scales or Mins. When it is 0
	// the block is one group, whose scale is 1 and whose minimum is −1 or absent.
	// Scales are signed unless the format has minimums.
	ScaleBits int
	HasMin    bool // when false, Mins and DMin are zero

	unpack func(dst *Planes, src []byte)
	pack   func(dst []byte, src *Planes)
}

// Formats lists every block type that heddle computes on.
var Formats = []*Format{
	{Type: tensor.Q8_0, Bits: 8, Zero: 128, Group: 32, unpack: unpackQ8, pack: packQ8},
	simple(tensor.Q4_0, 4, false),
	simple(tensor.Q4_1, 4, true),
	simple(tensor.Q5_0, 5, false),
	simple(tensor.Q5_1, 5, true),
	affineK(tensor.Q4_K, 4),
	affineK(tensor.Q5_K, 5),
	{Type: tensor.Q6_K, Bits: 6, Zero: 32, Group: 16, ScaleBits: 8, unpack: unpackQ6K, pack: packQ6K},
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

// Planes holds a run of blocks with each field in a slice of its own.
type Planes struct {
	Codes        []uint8           // one for each element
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
	if f.ScaleBits == 0 {
		for g := range groups {
			p.Scales[g] = 1
			if f.HasMin {
				p.Mins[g] = -1
			}
		}
	}
	return p
}

// Unpack decodes all the blocks in src into the start of dst, which must come
// from f.NewPlanes and be large enough. It does not allocate.
func (f *Format) Unpack(dst *Planes, src []byte) { f.unpack(dst, src) }

// Pack is the inverse of Unpack: it fills dst from the first blocks of src.
func (f *Format) Pack(dst []byte, src *Planes) { f.pack(dst, src) }
