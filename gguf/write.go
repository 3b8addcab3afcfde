package gguf

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"sort"

	"github.com/heddle/heddle/tensor"
)

const (
	writtenVersion = 3
	maxNameBytes   = 63 // ggml's limit, one below the specification's
)

// Write writes one whole file, streaming the tensors from their sources. It
// refuses what llama.cpp would not load, and leaves out the keys that mark a shard.
func Write(w io.Writer, m *Metadata, tensors []Tensor) error {
	image, err := Image(m, tensors)
	if err != nil {
		return err
	}
	_, err = io.Copy(struct{ io.Writer }{w}, bufio.NewReaderSize(image, 1<<20))
	return err
}

// Image returns the bytes that [Write] would write, without storing them: each
// read goes to the tensors' sources. It suits [NewFile], and parallel writing.
func Image(m *Metadata, tensors []Tensor) (*io.SectionReader, error) {
	alignment, err := m.alignment()
	if err != nil {
		return nil, err
	}
	if v, ok := m.Lookup(keyAlignment); ok && (v != uint32(alignment) || alignment < 8 || alignment&(alignment-1) != 0) {
		return nil, fmt.Errorf("%s must be a uint32, a power of two and at least 8", keyAlignment)
	}
	keys := slices.DeleteFunc(slices.Clone(m.keys), func(key string) bool {
		return key == keySplitIndex || key == keySplitCount || key == keySplitTensors
	})

	e := new(encoder)
	e.WriteString(magic)
	e.put(uint32(writtenVersion), uint64(len(tensors)), uint64(len(keys)))
	for _, key := range keys {
		if err := e.pair(key, m.values[key]); err != nil {
			return nil, fmt.Errorf("metadata key %q: %w", key, err)
		}
	}
	var data []part
	var end int64
	seen := make(map[string]bool)
	for _, t := range tensors {
		size, err := e.entry(t, end)
		if seen[t.Name] {
			err = errors.New("it appears twice")
		}
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		seen[t.Name] = true
		data = append(data, part{t, end, size})
		end += alignUp(size, alignment)
	}
	if e.Len() > maxHeaderBytes || len(keys) > maxKeys || e.elements > maxElements || len(tensors) > maxTensors {
		return nil, fmt.Errorf("the header is past the limits of %d MiB, %d keys, %d elements of arrays and %d tensors",
			maxHeaderBytes>>20, maxKeys, maxElements, maxTensors)
	}

	start := alignUp(int64(e.Len()), alignment)
	parts := image{{bytes.NewReader(e.Bytes()), 0, int64(e.Len())}}
	for _, p := range data {
		p.offset += start
		parts = append(parts, p)
	}
	return io.NewSectionReader(parts, 0, start+end), nil
}

type encoder struct {
	bytes.Buffer
	elements int // of arrays
}

// put appends strings, numbers and slices of either.
func (e *encoder) put(values ...any) {
	for _, value := range values {
		switch v := value.(type) {
		case string:
			e.Write(binary.LittleEndian.AppendUint64(e.AvailableBuffer(), uint64(len(v))))
			e.WriteString(v)
		case []string:
			for _, s := range v {
				e.put(s)
			}
		default:
			_ = binary.Write(e, binary.LittleEndian, v) // callers pass only types of fixed size
		}
	}
}

func (e *encoder) pair(key string, value any) error {
	if key == "" {
		return errors.New("a key cannot be empty")
	}
	t := reflect.TypeOf(value)
	if id, ok := scalarType(t); ok {
		e.put(key, id, value)
		return nil
	}
	if t != nil && t.Kind() == reflect.Slice && t.Name() == "" {
		if id, ok := scalarType(t.Elem()); ok {
			n := reflect.ValueOf(value).Len()
			e.put(key, uint32(typeArray), id, uint64(n), value)
			e.elements += n
			return nil
		}
	}
	return fmt.Errorf("a value of type %T cannot be written", value)
}

func (e *encoder) entry(t Tensor, offset int64) (size int64, err error) {
	switch {
	case t.Source == nil:
		return 0, errors.New("it has no source")
	case len(t.Name) > maxNameBytes:
		return 0, fmt.Errorf("its name is longer than %d bytes", maxNameBytes)
	case t.Type() >= tensor.U8:
		return 0, fmt.Errorf("GGUF has no type %v", t.Type())
	case len(t.Shape()) > maxRank:
		return 0, fmt.Errorf("it has %d axes, more than %d", len(t.Shape()), maxRank)
	}
	if size, err = t.Type().Size(t.Shape()); err != nil {
		return 0, err
	}
	if size > math.MaxInt64/2-offset {
		return 0, errors.New("the file would be too large")
	}
	e.put(t.Name, uint32(len(t.Shape())))
	for _, n := range slices.Backward(t.Shape()) {
		e.put(uint64(n))
	}
	e.put(uint32(t.Type()), uint64(offset))
	return size, nil
}

// An image is parts in ascending order, with zeros between them.
type image []part

type part struct {
	r            io.ReaderAt
	offset, size int64
}

func (parts image) ReadAt(p []byte, offset int64) (int, error) {
	end, filled := offset+int64(len(p)), 0
	first := sort.Search(len(parts), func(i int) bool { return parts[i].offset+parts[i].size > offset })
	for _, part := range parts[first:] {
		if part.offset >= end {
			break
		}
		from, to := max(part.offset, offset), min(part.offset+part.size, end)
		clear(p[filled : from-offset])
		if n, err := part.r.ReadAt(p[from-offset:to-offset], from-part.offset); n < int(to-from) {
			if err == io.EOF { // which would end a copy early, and silently
				err = io.ErrUnexpectedEOF
			}
			if t, ok := part.r.(Tensor); ok {
				err = fmt.Errorf("tensor %q: %w", t.Name, err)
			}
			return int(from-offset) + n, err
		}
		filled = int(to - offset)
	}
	clear(p[filled:])
	return len(p), nil
}
