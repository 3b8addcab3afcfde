package tensor

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
)

// Element lists the Go types that a tensor can hold. Graphs compute with float32 and int32.
type Element interface {
	float32 | float64 | int8 | int16 | int32 | int64 | uint8 | bool
}

// TypeOf returns the Type that stores E.
func TypeOf[E Element]() Type {
	switch any((*E)(nil)).(type) {
	case *float64:
		return F64
	case *int8:
		return I8
	case *int16:
		return I16
	case *int32:
		return I32
	case *int64:
		return I64
	case *uint8:
		return U8
	case *bool:
		return Bool
	}
	return F32
}

// A Tensor is a Source in host memory.
type Tensor struct {
	typ   Type
	shape Shape
	data  []byte
}

// New returns a tensor that shares data's memory.
func New[E Element](data []E, shape ...int) (*Tensor, error) {
	return FromBytes(TypeOf[E](), view.Bytes(data), shape...)
}

// FromBytes returns a tensor of any type that shares data's memory.
func FromBytes(t Type, data []byte, shape ...int) (*Tensor, error) {
	size, err := t.Size(shape)
	if err != nil {
		return nil, err
	}
	if size != int64(len(data)) {
		return nil, fmt.Errorf("%v%v takes %d bytes, but the data has %d", t, shape, size, len(data))
	}
	return &Tensor{t, slices.Clone(shape), data}, nil
}

// Read copies a whole Source into memory.
func Read(src Source) (*Tensor, error) {
	size, err := src.Type().Size(src.Shape())
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	if err := readat.Full(src, data, 0); err != nil {
		return nil, fmt.Errorf("read %v%v: %w", src.Type(), src.Shape(), err)
	}
	return FromBytes(src.Type(), data, src.Shape()...)
}

// Data returns t's elements without copying them. It fails unless E is t's type.
func Data[E Element](t *Tensor) ([]E, error) {
	if want := TypeOf[E](); t.typ != want {
		return nil, fmt.Errorf("the tensor holds %v, not %v", t.typ, want)
	}
	return view.As[E](t.data), nil
}

// Type returns the type of the elements.
func (t *Tensor) Type() Type { return t.typ }

// Shape returns the sizes of the axes, which the caller must not change.
func (t *Tensor) Shape() Shape { return t.shape }

// Bytes returns the tensor's memory.
func (t *Tensor) Bytes() []byte { return t.data }

// ReadAt implements [io.ReaderAt].
func (t *Tensor) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(t.data).ReadAt(p, offset)
}
