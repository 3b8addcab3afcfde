// Package derive makes weights from weights without reading them. Equal
// derivations of one source are equal under ==, so programs still share them.
package derive

import (
	"bytes"
	"io"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// Scalar is an F32 with no axes, kept as its bits so that NaN equals itself.
type Scalar uint32

func (Scalar) Type() tensor.Type   { return tensor.F32 }
func (Scalar) Shape() tensor.Shape { return nil }

func (s Scalar) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(view.Bytes([]Scalar{s})).ReadAt(p, offset)
}

// Widen returns src as a type that graphs compute with: I32 stays, the rest is F32.
func Widen(src tensor.Source) tensor.Source {
	if t := src.Type(); t == tensor.F32 || t == tensor.I32 {
		return src
	}
	return widened{src}
}

type widened struct{ tensor.Source }

func (widened) Type() tensor.Type { return tensor.F32 }

func (w widened) ReadAt(p []byte, offset int64) (int, error) {
	t := w.Source.Type()
	return readUnits(w, p, offset, 4*t.BlockSize(), func(dst []byte, first, count int) error {
		blocks := make([]byte, count*t.BlockBytes())
		if err := readFull(w.Source, blocks, first*t.BlockBytes()); err != nil {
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
	r := reshaped{Source: src, rank: len(shape)}
	copy(r.sizes[:], shape)
	return r
}

type reshaped struct {
	tensor.Source
	sizes [op.MaxRank]int // a slice would not be comparable
	rank  int
}

func (r reshaped) Shape() tensor.Shape { return r.sizes[:r.rank] }

// Transpose swaps the two axes of a matrix.
func Transpose(src tensor.Source) tensor.Source {
	if t, ok := src.(transposed); ok {
		return t.Source
	}
	if src.Type().BlockSize() > 1 {
		src = Widen(src)
	}
	return transposed{src}
}

type transposed struct{ tensor.Source }

func (t transposed) Shape() tensor.Shape {
	shape := t.Source.Shape()
	return tensor.Shape{shape[1], shape[0]}
}

func (t transposed) ReadAt(p []byte, offset int64) (int, error) {
	shape, element := t.Shape(), t.Type().BlockBytes()
	rows, columns := shape[0], shape[1]
	return readUnits(t, p, offset, columns*element, func(dst []byte, first, count int) error {
		strip := make([]byte, count*element)
		for column := range columns {
			if err := readFull(t.Source, strip, (column*rows+first)*element); err != nil {
				return err
			}
			for row := range count {
				copy(dst[(row*columns+column)*element:], strip[row*element:][:element])
			}
		}
		return nil
	})
}

// readUnits serves a ReadAt of src from a function that can only produce whole
// units of the given size.
func readUnits(src tensor.Source, p []byte, offset int64, unit int, produce func(dst []byte, first, count int) error) (int, error) {
	size, err := src.Type().Size(src.Shape())
	if err != nil {
		return 0, err
	}
	if offset < 0 || offset >= size {
		return 0, io.EOF
	}
	first, end := int(offset)/unit, (min(int(offset)+len(p), int(size))+unit-1)/unit
	units := make([]byte, (end-first)*unit)
	if err := produce(units, first, end-first); err != nil {
		return 0, err
	}
	return bytes.NewReader(units).ReadAt(p, offset%int64(unit))
}

func readFull(r io.ReaderAt, p []byte, offset int) error {
	_, err := io.ReadFull(io.NewSectionReader(r, int64(offset), int64(len(p))), p)
	return err
}
