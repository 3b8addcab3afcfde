package proto

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/tensor"
)

// A Tensor is a TensorProto.
type Tensor struct {
	Name   string
	Type   Type
	Source tensor.Source // nil unless the type is supported
}

// smallBytes is the largest tensor that is read at once: shapes, axes and scalars,
// which every translation looks at.
const smallBytes = 512

func (f field) tensor() *Tensor {
	t, raw, external, isExternal := &Tensor{}, field{}, map[string]string{}, false
	var sizes []int64
	var listed []uint64 // the bits of each element
	bits := func(x uint64) uint64 { return x }
	for number, f := range f.fields() {
		switch number {
		case 1:
			sizes = f.appendInts(sizes)
		case 2:
			t.Type = Type(f.integer())
		case 4:
			listed = appendNumbers(listed, f, protowire.Fixed32Type, bits)
		case 5, 7:
			listed = appendNumbers(listed, f, protowire.VarintType, bits)
		case 8:
			t.Name = f.text()
		case 9:
			raw = f
		case 10:
			listed = appendNumbers(listed, f, protowire.Fixed64Type, bits)
		case 13:
			key, value := f.pair()
			external[key] = value
		case 14:
			isExternal = f.integer() == 1
		}
	}
	if f.err != nil || !t.Type.Supported() {
		return t
	}

	shape, size, err := t.Type.measure(sizes)
	data := io.NewSectionReader(f.file, raw.at, raw.length)
	switch {
	case err != nil:
	case isExternal:
		data, err = f.external.section(external, size)
	case raw.length == 0:
		width := t.Type.Storage().BlockBytes()
		var b []byte
		for _, x := range listed {
			b = binary.LittleEndian.AppendUint64(b, x)[:len(b)+width]
		}
		data = io.NewSectionReader(bytes.NewReader(b), 0, int64(len(b)))
	}
	if err == nil && data.Size() != size {
		err = fmt.Errorf("%v%v takes %d bytes, but has %d", t.Type, shape, size, data.Size())
	}
	if err == nil {
		t.Source, err = t.Type.Source(shape, data)
	}
	if err == nil && size <= smallBytes && f.reserve(size) {
		t.Source, err = tensor.Read(t.Source)
	}
	if err != nil {
		f.fail("tensor %q: %w", t.Name, err)
	}
	return t
}

// measure returns a shape, and its bytes in a file.
func (t Type) measure(sizes []int64) (shape tensor.Shape, size int64, err error) {
	if len(sizes) > MaxRank {
		return nil, 0, fmt.Errorf("there are more than %d axes", MaxRank)
	}
	for _, n := range sizes {
		shape = append(shape, int(n))
	}
	if size, err = t.Storage().Size(shape); t.Packed() {
		size = (size + 1) / 2
	}
	return shape, size, err
}

// Source returns the tensor whose bytes, as a file has them, are in data.
func (t Type) Source(shape tensor.Shape, data io.ReaderAt) (tensor.Source, error) {
	if t.Packed() {
		return tensor.NewSource(t.Storage(), shape, nibbles{data, t == Int4}, 0)
	}
	return tensor.NewSource(t.Storage(), shape, data, 0)
}

// section returns the bytes that a tensor's external_data names.
func (open Opener) section(entries map[string]string, size int64) (*io.SectionReader, error) {
	location := entries["location"]
	file, total, err := open(location)
	if err != nil {
		return nil, fmt.Errorf("external data %q: %w", location, err)
	}
	offset, badOffset := strconv.ParseInt(cmp.Or(entries["offset"], "0"), 10, 64)
	length, badLength := strconv.ParseInt(cmp.Or(entries["length"], strconv.FormatInt(size, 10)), 10, 64)
	if badOffset != nil || badLength != nil || offset < 0 || length < 0 || length > total-offset {
		return nil, fmt.Errorf("external data %q has %d bytes, and so not %s at offset %s", location, total,
			cmp.Or(entries["length"], strconv.FormatInt(size, 10)), cmp.Or(entries["offset"], "0"))
	}
	return io.NewSectionReader(file, offset, length), nil
}

// nibbles gives a byte for each 4-bit element. The low half of a byte comes first.
type nibbles struct {
	packed io.ReaderAt
	signed bool
}

func (n nibbles) ReadAt(p []byte, offset int64) (int, error) {
	skip := int(offset % 2)
	packed := make([]byte, (skip+len(p)+1)/2)
	if err := readat.Full(n.packed, packed, offset/2); err != nil {
		return 0, err
	}
	for i := range p {
		if p[i] = packed[(skip+i)/2] >> ((skip + i) % 2 * 4) & 15; n.signed {
			p[i] = byte(int8(p[i]<<4) >> 4)
		}
	}
	return len(p), nil
}
