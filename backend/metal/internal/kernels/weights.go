package kernels

import (
	"fmt"
	"io"
	"math/bits"
	"slices"

	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/tensor"
)

// Widths are the bits of one field of each plane that weights.metal describes. A plane
// that a type lacks has none.
type Widths struct {
	Low, High int // of a code
	Entry     int
	D         int
	Scale     int // and of a minimum
}

// WidthsOf returns the widths of a type's planes.
func WidthsOf(f *block.Format) (w Widths) {
	switch {
	case f.Grid != nil:
		w.Entry = bits.Len(uint(len(f.Grid.Vectors)/f.Grid.Width - 1))
		if Shifted(f) {
			w.Entry++
		} else {
			w.High = 1
		}
	case f.Bits == 1:
		w.High = 1
	default:
		w.Low = 1 << (bits.Len(uint(f.Bits)) - 1)
		w.High = f.Bits - w.Low
	}
	if f.Encoding == block.Integer {
		w.D = 16
	}
	w.Scale = (f.ScaleBits + 3) / 4 * 4
	return w
}

// Shifted reports whether the flags of a type with a codebook move whole vectors, and are not signs.
func Shifted(f *block.Format) bool { return f.Level(1) != -f.Level(0) }

// describeWeights writes the macros that weights.metal takes.
func describeWeights(text io.Writer, t tensor.Type) {
	define := func(name string, value any) { fmt.Fprintf(text, "#define %s %v\n", name, value) }
	define("PLAIN", 1+slices.Index([]tensor.Type{tensor.F32, tensor.F16, tensor.BF16}, t))
	f := block.Of(t)
	if f == nil {
		return
	}
	w := WidthsOf(f)
	define("LOW_BITS", w.Low)
	define("HIGH_BITS", w.High)
	define("ENTRY_BITS", w.Entry)
	define("SCALE_BITS", w.Scale)
	define("ZERO", f.Zero)
	define("GROUP", f.Group)
	define("BLOCK", f.Size())
	define("ENCODING", f.Encoding)
	define("INTEGER", block.Integer)
	define("E8M0", block.E8M0)
	define("E4M3", block.E4M3)
	define("UNIT", fmt.Sprintf("%#gf", f.Unit))
	define("HAS_MIN", Flag[int](f.HasMin))

	var list []byte
	width := 1
	switch {
	case f.Grid != nil:
		for quad := range slices.Chunk(f.Grid.Vectors, 4) {
			var word uint32
			for i, rank := range quad {
				word |= uint32(uint8(f.Level(rank<<1))) << (8 * i)
			}
			list = fmt.Appendf(list, "%du,", word)
		}
		define("VECTORS", string(list))
		width = f.Grid.Width
	case f.Levels != nil:
		for _, level := range f.Levels {
			list = fmt.Appendf(list, "%d.0f,", level)
		}
		define("LEVELS", string(list))
	}
	define("WIDTH", width)
}
