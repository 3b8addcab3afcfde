// Package derive makes weights from weights without reading them. Equal
// derivations of one source are equal under ==, so programs still share them.
package derive

import (
	"bytes"
	"io"
	"slices"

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

// Scalar is an F32 with no axes, kept as its bits so that NaN equals itself.
type Scalar uint32

func (Scalar) Type() tensor.Type   { return tensor.F32 }
func (Scalar) Shape() tensor.Shape { return nil }

func (s Scalar) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(view.Bytes([]Scalar{s})).ReadAt(p, offset)
}

// Vector returns values as a source. Unlike a derivation, it equals only itself.
func Vector(values []float32) tensor.Source {
	t, _ := tensor.New(values, len(values)) // a vector always fits its own length
	return t
}

// Widen returns src as a type that graphs compute with: I32 stays, the rest is F32.
func Widen(src tensor.Source) tensor.Source {
	if t := src.Type(); t == tensor.F32 || t == tensor.I32 {
		return src
	}
	return Widened{src}
}

// Widened is a source of floats as F32.
type Widened struct{ tensor.Source }

func (Widened) Type() tensor.Type { return tensor.F32 }

func (w Widened) ReadAt(p []byte, offset int64) (int, error) {
	t := w.Source.Type()
	return ReadUnits(w, p, offset, 4*t.BlockSize(), func(dst []byte, first, count int) error {
		blocks := make([]byte, count*t.BlockBytes())
		if err := readat.Full(w.Source, blocks, int64(first*t.BlockBytes())); err != nil {
			return err
		}
		return quant.Dequantize(t, view.As[float32](dst), blocks)
	})
}

// Reshape returns src with another valid shape of as many elements.
func Reshape(src tensor.Source, shape tensor.Shape) tensor.Source {
	if shape.RowLength()%src.Type().BlockSize() != 0 {
		src = Widen(src)
	}
	r := Reshaped{Source: src, rank: len(shape)}
	copy(r.sizes[:], shape)
	return r
}

// Reshaped is a source's bytes with another shape.
type Reshaped struct {
	tensor.Source
	sizes [op.MaxRank]int // a slice would not be comparable
	rank  int
}

func (r Reshaped) Shape() tensor.Shape { return r.sizes[:r.rank] }

// Transpose swaps the two axes of a matrix.
func Transpose(src tensor.Source) tensor.Source {
	if t, ok := src.(Transposed); ok {
		return t.Source
	}
	if src.Type().BlockSize() > 1 {
		src = Widen(src)
	}
	return Transposed{src}
}

// Transposed is a matrix of a plain type with its axes swapped.
type Transposed struct{ tensor.Source }

func (t Transposed) Shape() tensor.Shape {
	shape := t.Source.Shape()
	return tensor.Shape{shape[1], shape[0]}
}

func (t Transposed) ReadAt(p []byte, offset int64) (int, error) {
	shape, element := t.Shape(), t.Type().BlockBytes()
	rows, columns := shape[0], shape[1]
	return ReadUnits(t, p, offset, columns*element, func(dst []byte, first, count int) error {
		strip := make([]byte, count*element)
		for column := range columns {
			if err := readat.Full(t.Source, strip, int64((column*rows+first)*element)); err != nil {
				return err
			}
			for row := range count {
				copy(dst[(row*columns+column)*element:], strip[row*element:][:element])
			}
		}
		return nil
	})
}

// Sliced is the part of a source from Start to End along an axis. Along the last
// one, those are multiples of the type's block. It reads nothing outside the part.
type Sliced struct {
	tensor.Source
	Axis, Start, End int
}

func (s Sliced) Shape() tensor.Shape {
	shape := slices.Clone(s.Source.Shape())
	shape[s.Axis] = s.End - s.Start
	return shape
}

func (s Sliced) ReadAt(p []byte, offset int64) (n int, err error) {
	t := s.Type()
	outer, size, inner := op.Around(s.Source.Shape(), s.Axis)
	bytesOf := func(entries int) int { return entries * inner / t.BlockSize() * t.BlockBytes() }
	run := bytesOf(s.End - s.Start)
	for at := int(offset); n < len(p); at = int(offset) + n {
		if at < 0 || at >= outer*run {
			return n, io.EOF
		}
		part := p[n:min(len(p), n+run-at%run)]
		if err := readat.Full(s.Source, part, int64(at/run*bytesOf(size)+bytesOf(s.Start)+at%run)); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// ReadUnits serves a ReadAt of src from a function that can only produce whole
// units of the given size.
func ReadUnits(src tensor.Source, p []byte, offset int64, unit int, produce func(dst []byte, first, count int) error) (int, error) {
	size, err := src.Type().Size(src.Shape())
	if err != nil {
		return 0, err
	}
	if offset < 0 || offset >= size {
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	first, end := int(offset)/unit, (min(int(offset)+len(p), int(size))+unit-1)/unit
	units := make([]byte, (end-first)*unit)
	if err := produce(units, first, end-first); err != nil {
		return 0, err
	}
	return bytes.NewReader(units).ReadAt(p, offset%int64(unit))
}
