package checkpoint

import (
	"io"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A change turns a checkpoint's tensor into GGUF's. Those here read on demand.
type change func(tensor.Source) tensor.Source

func unchanged(t tensor.Source) tensor.Source { return t }

func reshape(shape ...int) change {
	return func(t tensor.Source) tensor.Source { return derive.Reshape(t, shape) }
}

// half keeps the first or the second half of an axis.
func half(axis, which int) change {
	return func(t tensor.Source) tensor.Source {
		size := t.Shape()[axis] / 2
		return derive.Sliced{Source: t, Axis: axis, Start: which * size, End: (which + 1) * size}
	}
}

// regroup views an axis, after its first few entries, as [..., a, b, run], and
// swaps a and b.
func regroup(axis, skip, a, b, run int) change {
	return func(t tensor.Source) tensor.Source {
		_, size, inner := op.Around(t.Shape(), axis)
		entry := inner / t.Type().BlockSize() * t.Type().BlockBytes()
		return &assembled{t.Type(), t.Shape(), func(at int) (io.ReaderAt, int, int) {
			offset := at%(size*entry) - skip*entry
			if offset < 0 {
				return t, at, -offset
			}
			unit := run * entry
			i := offset / unit % (a * b)
			return t, at + (i%a*b+i/a-i)*unit, unit - offset%unit
		}}
	}
}

// stack joins tensors of one type and shape along a new first axis.
func stack(parts []tensor.Source) tensor.Source {
	first := parts[0]
	size := byteSize(first)
	return &assembled{first.Type(), slices.Concat(tensor.Shape{len(parts)}, first.Shape()), func(at int) (io.ReaderAt, int, int) {
		return parts[at/size], at % size, size - at%size
	}}
}

// assembled is a tensor whose bytes are runs of those of others.
type assembled struct {
	typ   tensor.Type
	shape tensor.Shape
	find  func(at int) (from io.ReaderAt, offset, length int)
}

func (t *assembled) Type() tensor.Type   { return t.typ }
func (t *assembled) Shape() tensor.Shape { return t.shape }

func (t *assembled) ReadAt(p []byte, offset int64) (n int, err error) {
	for size := byteSize(t); n < len(p); {
		at := int(offset) + n
		if at < 0 || at >= size {
			return n, io.EOF
		}
		from, start, length := t.find(at)
		piece := p[n:min(len(p), n+length)]
		if read, err := from.ReadAt(piece, int64(start)); read < len(piece) {
			return n + read, err
		}
		n += len(piece)
	}
	return n, nil
}

func byteSize(t tensor.Source) int {
	return t.Shape().Elements() / t.Type().BlockSize() * t.Type().BlockBytes()
}
