package hf

import (
	"io"
	"slices"
	"sync"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/tensor"
)

// A transposeCache holds the matrices that were read last. Any part of a transpose
// touches all of the original, and a conversion reads one matrix after another.
type transposeCache struct {
	sync.Mutex
	recent []transposition
}

// cachedMatrices is enough for threads that read on both sides of a boundary.
const cachedMatrices = 4

type transposition struct {
	of   transposed
	data []byte
}

// transposed is one matrix of a tensor, with its axes swapped.
type transposed struct {
	source tensor.Source
	matrix int
	cache  *transposeCache
}

// Transposed is for matrices that the checkpoint keeps as [in, out].
func Transposed(w *Weights, name string, shape tensor.Shape, read Reader) tensor.Source {
	stored := slices.Clone(shape)
	last := stored[len(stored)-2:]
	slices.Reverse(last)
	t := read(name, stored)
	size := last.Elements() * t.Type().BlockBytes()
	return &assembled{t.Type(), shape, func(at int) (io.ReaderAt, int, int) {
		return transposed{t, at / size, &w.transposes}, at % size, size - at%size
	}}
}

// ReadAt is only asked for bytes that the matrix has.
func (t transposed) ReadAt(p []byte, offset int64) (int, error) {
	data, err := t.whole()
	if err != nil {
		return 0, err
	}
	return copy(p, data[offset:]), nil
}

func (t transposed) whole() ([]byte, error) {
	c := t.cache
	c.Lock()
	defer c.Unlock()
	if i := slices.IndexFunc(c.recent, func(r transposition) bool { return r.of == t }); i >= 0 {
		return c.recent[i].data, nil
	}
	shape, size := t.source.Shape(), t.source.Type().BlockBytes()
	columns, rows := shape[len(shape)-2], shape[len(shape)-1]
	src, dst := make([]byte, rows*columns*size), make([]byte, rows*columns*size)
	if err := readat.Full(t.source, src, int64(t.matrix*len(src))); err != nil {
		return nil, err
	}
	for r := range rows {
		for column := range columns {
			copy(dst[(r*columns+column)*size:][:size], src[(column*rows+r)*size:])
		}
	}
	if len(c.recent) == cachedMatrices {
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	c.recent = append(c.recent, transposition{t, dst})
	return dst, nil
}
