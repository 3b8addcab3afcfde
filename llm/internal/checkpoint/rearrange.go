package checkpoint

import (
	"io"
	"sync"

	"github.com/heddle/heddle/tensor"
)

// interleaved deals out the two halves of each head along the first axis, so
// that rows i and i+headSize/2 become rows 2i and 2i+1.
type interleaved struct {
	tensor.Source
	headSize int
}

func (t *interleaved) ReadAt(p []byte, offset int64) (n int, err error) {
	rows, head := int64(t.Shape()[0]), int64(t.headSize)
	rowBytes := int64(t.Shape()[1:].Elements() * t.Type().BlockBytes())
	for n < len(p) {
		row, skip := (offset+int64(n))/rowBytes, (offset+int64(n))%rowBytes
		if row >= rows {
			return n, io.EOF
		}
		i := row % head
		from := row - i + i/2 + i%2*head/2
		piece := p[n:min(len(p), n+int(rowBytes-skip))]
		if read, err := t.Source.ReadAt(piece, from*rowBytes+skip); read < len(piece) {
			return n + read, err
		}
		n += len(piece)
	}
	return n, nil
}

// transposed is a matrix with its axes swapped.
type transposed struct {
	tensor.Source
	shape tensor.Shape
	cache *transposeCache
}

// A transposeCache holds the matrix that was read last. Any part of a transpose
// touches all of the original, and a conversion reads one matrix after another.
type transposeCache struct {
	sync.Mutex
	of     *transposed
	result *tensor.Tensor
}

func (t *transposed) Shape() tensor.Shape { return t.shape }

func (t *transposed) ReadAt(p []byte, offset int64) (int, error) {
	result, err := t.whole()
	if err != nil {
		return 0, err
	}
	return result.ReadAt(p, offset)
}

func (t *transposed) whole() (*tensor.Tensor, error) {
	t.cache.Lock()
	defer t.cache.Unlock()
	if t.cache.of == t {
		return t.cache.result, nil
	}
	original, err := tensor.Read(t.Source)
	if err != nil {
		return nil, err
	}
	src, size := original.Bytes(), t.Type().BlockBytes()
	dst, rows, columns := make([]byte, len(src)), t.shape[0], t.shape[1]
	for r := range rows {
		for c := range columns {
			copy(dst[(r*columns+c)*size:][:size], src[(c*rows+r)*size:])
		}
	}
	result, err := tensor.FromBytes(t.Type(), dst, rows, columns)
	if err == nil {
		t.cache.of, t.cache.result = t, result
	}
	return result, err
}
