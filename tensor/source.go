package tensor

import (
	"io"
	"slices"
)

// A Source is a tensor whose bytes are read on demand, so that weights can
// stream from a file to a device without a copy in between.
//
// Offsets count from the tensor's first byte, the data is little-endian, and
// ReadAt may be called concurrently. Programs share a loaded weight when their
// Sources are equal under ==, so a Source must be comparable and never change.
type Source interface {
	Type() Type
	Shape() Shape
	io.ReaderAt
}

// NewSource returns the tensor that is stored in r from the given offset on.
func NewSource(t Type, shape Shape, r io.ReaderAt, offset int64) (Source, error) {
	size, err := t.Size(shape)
	if err != nil {
		return nil, err
	}
	return &section{t, slices.Clone(shape), io.NewSectionReader(r, offset, size)}, nil
}

type section struct {
	typ   Type
	shape Shape
	io.ReaderAt
}

func (s *section) Type() Type   { return s.typ }
func (s *section) Shape() Shape { return s.shape }
