package quant

import (
	"fmt"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// Convert returns src as another type. The work is done as the result is read, so
// a large matrix is quantized on its way to a device. Equal conversions of one
// source are equal under ==, and programs share them.
//
// Floats, blocks and integers convert to F64 and to any [Writable] type. Only
// integers convert to integers: reading one that does not fit is an error, except
// that a Bool is true for all but 0.
func Convert(src tensor.Source, t tensor.Type) (tensor.Source, error) {
	from := src.Type()
	switch {
	case from == t:
		return src, nil
	case t.IsInteger() && from.IsInteger():
	case !Supported(from) && from != tensor.F64 && !from.IsInteger(), !Writable(t) && t != tensor.F64:
		return nil, fmt.Errorf("cannot convert %v to %v", from, t)
	}
	if _, err := t.Size(src.Shape()); err != nil {
		return nil, err
	}
	return converted{src, t}, nil
}

type converted struct {
	tensor.Source
	to tensor.Type
}

func (c converted) Type() tensor.Type { return c.to }

// convertLength bounds the elements that a conversion holds at once. Every block divides it.
const convertLength = 1 << 16

func (c converted) ReadAt(p []byte, offset int64) (int, error) {
	from := c.Source.Type()
	bytesOf := func(t tensor.Type, elements int) int { return elements / t.BlockSize() * t.BlockBytes() }
	unit := max(from.BlockSize(), c.to.BlockSize()) // blocks are powers of two
	size := int64(bytesOf(c.to, c.Shape().Elements()))
	return readat.Units(size, p, offset, bytesOf(c.to, unit), func(dst []byte, first, count int) error {
		buffer := make([]byte, bytesOf(from, min(count*unit, convertLength)))
		for done := 0; done < count*unit; done += convertLength {
			n := min(count*unit-done, convertLength)
			src := buffer[:bytesOf(from, n)]
			if err := readat.Full(c.Source, src, int64(bytesOf(from, first*unit+done))); err != nil {
				return err
			}
			if err := convert(c.to, dst[bytesOf(c.to, done):][:bytesOf(c.to, n)], from, src, n); err != nil {
				return err
			}
		}
		return nil
	})
}

func convert(to tensor.Type, dst []byte, from tensor.Type, src []byte, n int) (err error) {
	switch {
	case to.IsInteger():
		return putIntegers(to, dst, plain[int64](from, src))
	case !Supported(from) && to == tensor.F64:
		copy(view.As[float64](dst), plain[float64](from, src))
		return nil
	case !Supported(from):
		return Quantize(to, dst, plain[float32](from, src))
	case to == tensor.F32:
		return Dequantize(from, view.As[float32](dst), src)
	}
	floats := view.As[float32](src)
	if from != tensor.F32 {
		floats = make([]float32, n)
		if err := Dequantize(from, floats, src); err != nil {
			return err
		}
	}
	if to == tensor.F64 {
		copy(view.As[float64](dst), cast[float64, float32](view.Bytes(floats)))
		return nil
	}
	return Quantize(to, dst, floats)
}

type number interface {
	int8 | int16 | int32 | int64 | uint8 | float32 | float64
}

// plain reads integers or F64.
func plain[To number](t tensor.Type, src []byte) []To {
	switch t {
	case tensor.F64:
		return cast[To, float64](src)
	case tensor.I8:
		return cast[To, int8](src)
	case tensor.I16:
		return cast[To, int16](src)
	case tensor.I32:
		return cast[To, int32](src)
	case tensor.I64:
		return cast[To, int64](src)
	}
	return cast[To, uint8](src)
}

func cast[To, From number](src []byte) []To {
	from := view.As[From](src)
	to := make([]To, len(from))
	for i, x := range from {
		to[i] = To(x)
	}
	return to
}

func putIntegers(t tensor.Type, dst []byte, src []int64) error {
	switch t {
	case tensor.I8:
		return narrow[int8](dst, src)
	case tensor.I16:
		return narrow[int16](dst, src)
	case tensor.I32:
		return narrow[int32](dst, src)
	case tensor.I64:
		return narrow[int64](dst, src)
	case tensor.U8:
		return narrow[uint8](dst, src)
	}
	for i, x := range src {
		view.As[bool](dst)[i] = x != 0
	}
	return nil
}

func narrow[To number](dst []byte, src []int64) error {
	to := view.As[To](dst)
	for i, x := range src {
		if to[i] = To(x); int64(to[i]) != x {
			return fmt.Errorf("%v cannot hold %d", tensor.TypeOf[To](), x)
		}
	}
	return nil
}
