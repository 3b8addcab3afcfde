// Package derive makes weights from weights without reading them. Equal
// derivations of one source are equal under ==, so programs still share them.
package derive

import (
	"bytes"
	"slices"
	"strings"
	"unique"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// Weight returns a value for one use of a source.
func Weight(src tensor.Source) *op.Value {
	return &op.Value{Type: src.Type(), Shape: src.Shape(), Source: src}
}

// WeightFrom is like Weight for a source that is made from v's, and keeps v's name.
func WeightFrom(v *op.Value, src tensor.Source) *op.Value {
	return &op.Value{Type: src.Type(), Shape: src.Shape(), Source: src, Origin: v.Origin}
}

// Scalar is an F32 with no axes, kept as its bits so that NaN equals itself.
type Scalar uint32

func (Scalar) Type() tensor.Type   { return tensor.F32 }
func (Scalar) Shape() tensor.Shape { return nil }

func (s Scalar) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(view.Bytes([]Scalar{s})).ReadAt(p, offset)
}

// Literal returns a copy of t that equals every other with the same contents.
func Literal(t *tensor.Tensor) tensor.Source {
	return literal{t.Type(), SizesOf(t.Shape()), unique.Make(string(t.Bytes()))}
}

type literal struct {
	typ tensor.Type
	Sizes
	data unique.Handle[string]
}

func (l literal) Type() tensor.Type { return l.typ }

func (l literal) ReadAt(p []byte, offset int64) (int, error) {
	return strings.NewReader(l.data.Value()).ReadAt(p, offset)
}

// Range is the I32 vector from 0 up to its value.
type Range int

func (Range) Type() tensor.Type     { return tensor.I32 }
func (r Range) Shape() tensor.Shape { return tensor.Shape{int(r)} }

func (r Range) ReadAt(p []byte, offset int64) (int, error) {
	return ReadUnits(r, p, offset, 4, func(dst []byte, first, _ int) error {
		numbers := view.As[int32](dst)
		for i := range numbers {
			numbers[i] = int32(first + i)
		}
		return nil
	})
}

// Vector returns values as a source. Unlike a derivation, it equals only itself.
func Vector(values []float32) tensor.Source {
	t, _ := tensor.New(values, len(values)) // a vector always fits its own length
	return t
}

// Computed returns the type in which graphs compute with t.
func Computed(t tensor.Type) tensor.Type {
	if t.IsInteger() {
		return tensor.I32
	}
	return tensor.F32
}

// Widen returns src as the type that graphs compute with.
func Widen(src tensor.Source) tensor.Source {
	if t := src.Type(); t == Computed(t) {
		return src
	}
	return Widened{src}
}

// Widened is a source of integers as I32, or of floats as F32.
type Widened struct{ tensor.Source }

func (w Widened) Type() tensor.Type { return Computed(w.Source.Type()) }

func (w Widened) ReadAt(p []byte, offset int64) (int, error) {
	converted, err := quant.Convert(w.Source, w.Type())
	if err != nil {
		return 0, err
	}
	return converted.ReadAt(p, offset)
}

// Narrow reports whether src is stored in 16 bits or fewer for each element,
// however it has been widened or rearranged since.
func Narrow(src tensor.Source) bool {
	switch s := src.(type) {
	case Widened:
		return Narrow(s.Source)
	case Reshaped:
		return Narrow(s.Source)
	case Transposed:
		return Narrow(s.Source)
	case Sliced:
		return Narrow(s.Source)
	}
	return src.Type().BlockBytes() <= 2*src.Type().BlockSize()
}

// Sizes is a shape in a form that is comparable.
type Sizes struct {
	sizes [op.MaxRank]int
	rank  int
}

// SizesOf takes a shape of at most [op.MaxRank] axes.
func SizesOf(shape tensor.Shape) (s Sizes) {
	s.rank = copy(s.sizes[:], shape)
	return s
}

func (s Sizes) Shape() tensor.Shape { return s.sizes[:s.rank] }

// Reshape returns src with another valid shape of as many elements.
func Reshape(src tensor.Source, shape tensor.Shape) tensor.Source {
	if r, ok := src.(Reshaped); ok {
		src = r.Source
	}
	if slices.Equal(src.Shape(), shape) {
		return src
	}
	if shape.RowLength()%src.Type().BlockSize() != 0 {
		src = Widen(src)
	}
	return Reshaped{src, SizesOf(shape)}
}

// Reshaped is a source's bytes with another shape.
type Reshaped struct {
	tensor.Source
	sizes Sizes
}

func (r Reshaped) Shape() tensor.Shape { return r.sizes.Shape() }

// ReadUnits serves a ReadAt of src from a function that can only produce whole
// units of the given size.
func ReadUnits(src tensor.Source, p []byte, offset int64, unit int, produce func(dst []byte, first, count int) error) (int, error) {
	size, err := src.Type().Size(src.Shape())
	if err != nil {
		return 0, err
	}
	return readat.Units(size, p, offset, unit, produce)
}
