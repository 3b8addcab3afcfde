package lower

import (
	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// piece is the number of weights that a kernel unpacks at once.
const piece = 16

// RowBytes returns the size of a packed row, whose layout weights.metal describes.
func RowBytes(t tensor.Type, columns int) int {
	f := block.Of(t)
	if f == nil {
		return covering(columns, piece) * piece * t.BlockBytes()
	}
	scales := 2 * columns / f.Size()
	if f.ScaleBits > 0 {
		scales += columns / f.Group
	}
	if f.HasMin {
		scales *= 2
	}
	return covering(columns/8*f.Bits+scales, 4) * 4
}

// NewPacker returns a function, for one goroutine, that packs a row of a file
// into zeroed memory.
func NewPacker(t tensor.Type, columns int) func(packed, row []byte) {
	f := block.Of(t)
	if f == nil {
		return func(packed, row []byte) { copy(packed, row) }
	}
	planes := f.NewPlanes(columns)
	return func(packed, row []byte) {
		f.Unpack(planes, row)
		packCodes(view.As[uint32](packed), view.As[uint32](planes.Codes), f.Bits)
		rest := packed[columns/8*f.Bits:]
		put := func(present bool, plane []byte) {
			if present {
				rest = rest[copy(rest, plane):]
			}
		}
		put(true, view.Bytes(planes.D))
		put(f.HasMin, view.Bytes(planes.DMin))
		put(f.ScaleBits > 0, view.Bytes(planes.Scales))
		put(f.ScaleBits > 0 && f.HasMin, view.Bytes(planes.Mins))
	}
}

// packCodes takes the codes four to a word.
func packCodes(words, quads []uint32, bits int) {
	if bits == 8 {
		copy(words, quads)
		return
	}
	highs := words[len(quads)/2:]
	for q, four := range quads {
		words[q/2] |= four & 0x0f0f0f0f << (q % 2 * 4)
		for bit := 4; bit < bits; bit++ {
			highs[q/8*(bits-4)+bit-4] |= four >> bit & 0x01010101 << (q % 8)
		}
	}
}
