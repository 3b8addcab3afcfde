package convert

import (
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// recoded is a tensor in another type, computed as it is read.
type recoded struct {
	tensor.Source
	to tensor.Type
}

// pieceLength elements are recoded at a time. It is a multiple of every block.
const pieceLength = 1 << 15

// A workspace holds one piece in each of its forms.
type workspace struct {
	from, to [4 * pieceLength]byte
	values   [pieceLength]float32
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

func (r recoded) Type() tensor.Type { return r.to }

func (r recoded) ReadAt(p []byte, offset int64) (n int, err error) {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	// A unit is the fewest elements that are whole blocks in both types.
	from, elements := r.Source.Type(), r.Shape().Elements()
	unit := max(from.BlockSize(), r.to.BlockSize())
	unitBytes := bytesOf(r.to, unit)
	for n < len(p) {
		at := int(offset) + n
		first, skip := at/unitBytes*unit, at%unitBytes
		wanted := (skip + len(p) - n + unitBytes - 1) / unitBytes * unit
		count := min(wanted, pieceLength, elements-first)
		if count <= 0 {
			return n, io.EOF
		}
		src, values, dst := w.from[:bytesOf(from, count)], w.values[:count], w.to[:bytesOf(r.to, count)]
		if err := readat.Full(r.Source, src, int64(bytesOf(from, first))); err != nil {
			return n, err
		}
		if err := quant.Dequantize(from, values, src); err != nil {
			return n, err
		}
		if err := checkRange(r.to, values); err != nil {
			return n, err
		}
		if err := quant.Quantize(r.to, dst, values); err != nil {
			return n, err
		}
		n += copy(p[n:], dst[skip:])
	}
	return n, nil
}

func bytesOf(t tensor.Type, elements int) int { return elements / t.BlockSize() * t.BlockBytes() }

// checkRange keeps a finite weight from becoming infinite in F16.
func checkRange(t tensor.Type, values []float32) error {
	const roundsToInfinity = 65520
	if t != tensor.F16 {
		return nil
	}
	for _, v := range values {
		if size := math.Abs(float64(v)); size >= roundsToInfinity && !math.IsInf(size, 0) {
			return fmt.Errorf("F16 cannot hold %v; bf16 and f32 can", v)
		}
	}
	return nil
}
