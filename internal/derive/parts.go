package derive

import (
	"fmt"
	"io"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/readat"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// A locator says where a byte of a tensor is kept, and how many follow it there.
type locator func(at int) (src tensor.Source, offset, length int)

// readParts serves a ReadAt of a tensor that is made of runs of others' bytes.
func readParts(whole tensor.Source, p []byte, offset int64, locate locator) (n int, err error) {
	size := bytesIn(whole.Type(), whole.Shape().Elements())
	for n < len(p) {
		at := int(offset) + n
		if at < 0 || at >= size {
			return n, io.EOF
		}
		src, from, length := locate(at)
		part := p[n:min(len(p), n+length)]
		if err := readat.Full(src, part, int64(from)); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func bytesIn(t tensor.Type, elements int) int { return elements / t.BlockSize() * t.BlockBytes() }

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

func (s Sliced) ReadAt(p []byte, offset int64) (int, error) {
	_, size, inner := op.Around(s.Source.Shape(), s.Axis)
	t := s.Type()
	run, stride, start := bytesIn(t, (s.End-s.Start)*inner), bytesIn(t, size*inner), bytesIn(t, s.Start*inner)
	return readParts(s, p, offset, func(at int) (tensor.Source, int, int) { return s.Source, at/run*stride + start + at%run, run - at%run })
}

// Assemble returns a tensor that is made of runs of others' bytes. Unlike a derivation, it equals only itself.
func Assemble(t tensor.Type, shape tensor.Shape, locate locator) tensor.Source {
	return &assembled{t, shape, locate}
}

type assembled struct {
	typ    tensor.Type
	shape  tensor.Shape
	locate locator
}

func (a *assembled) Type() tensor.Type   { return a.typ }
func (a *assembled) Shape() tensor.Shape { return a.shape }

func (a *assembled) ReadAt(p []byte, offset int64) (int, error) {
	return readParts(a, p, offset, a.locate)
}

// Join concatenates sources of one type along an axis.
func Join(axis int, parts []tensor.Source) tensor.Source {
	t, shape, starts := parts[0].Type(), slices.Clone(parts[0].Shape()), []int{0}
	shape[axis] = 0
	for i, part := range parts {
		shape[axis] += part.Shape()[axis]
		starts = append(starts, starts[i]+bytesIn(t, part.Shape()[axis:].Elements()))
	}
	run := starts[len(parts)]
	return &assembled{t, shape, func(at int) (tensor.Source, int, int) {
		next, _ := slices.BinarySearch(starts, at%run+1)
		start, end := starts[next-1], starts[next]
		return parts[next-1], at/run*(end-start) + at%run - start, end - at%run
	}}
}

// Pick returns the entries along axis 0 of a table at some I32 indices, in the given shape.
func Pick(table, indices tensor.Source, shape tensor.Shape) (tensor.Source, error) {
	t, err := tensor.Read(indices)
	if err != nil {
		return nil, err
	}
	picks, rows := view.As[int32](t.Bytes()), table.Shape()[0]
	if i := slices.IndexFunc(picks, func(pick int32) bool { return pick < 0 || int(pick) >= rows }); i >= 0 {
		return nil, fmt.Errorf("%w: %d is not in [0, %d)", op.ErrIndex, picks[i], rows)
	}
	row := bytesIn(table.Type(), table.Shape()[1:].Elements())
	return &assembled{table.Type(), shape, func(at int) (tensor.Source, int, int) {
		return table, int(picks[at/row])*row + at%row, row - at%row
	}}, nil
}
