package arch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/tensor"
)

// anySize stands for a size that is the file's to choose.
const anySize = -1

func (b *builder) has(name string) bool {
	_, ok := b.file.Tensor(name)
	return ok
}

// size returns the size of a tensor's axis, or 0 if there is no such thing.
func (b *builder) size(name string, axis int) int {
	if t, ok := b.file.Tensor(name); ok && axis < len(t.Shape()) {
		return t.Shape()[axis]
	}
	return 0
}

func (b *builder) weight(name string, shape ...int) graph.Value {
	return b.partOf(whole, name, shape...)
}

// partOf finds a tensor of the given shape, or records an error.
func (b *builder) partOf(p part, name string, shape ...int) graph.Value {
	t, ok := b.file.Tensor(name)
	if !ok {
		return b.fail("tensor %q is missing", name)
	}
	b.used[name] = true
	// Some writers drop the leading axes of size 1.
	var src tensor.Source = t
	if lost := len(shape) - len(t.Shape()); lost > 0 && len(t.Shape()) > 0 {
		src = derive.Reshape(t, append(slices.Repeat([]int{1}, lost), t.Shape()...))
	}
	if !slices.EqualFunc(src.Shape(), shape, func(have, want int) bool { return have > 0 && (want == anySize || want == have) }) {
		return b.fail("tensor %q has the shape %v, but the model needs %v", name, t.Shape(), shape)
	}
	return b.g.Weight(p(src))
}

func (b *builder) fail(format string, args ...any) graph.Value {
	b.err = cmp.Or(b.err, fmt.Errorf(format, args...))
	return b.g.Weight(nil)
}

// A part picks from a weight without reading it.
type part func(tensor.Source) tensor.Source

func whole(src tensor.Source) tensor.Source { return src }

// span picks a range of an axis.
func span(axis, first, count int) part {
	return func(src tensor.Source) tensor.Source {
		if axis == len(src.Shape())-1 {
			src = derive.Widen(src) // a range may end within a block
		}
		return derive.Sliced{Source: src, Axis: axis, Start: first, End: first + count}
	}
}

// alternate picks every other run of rows, from the first or from the second.
func alternate(run, which int) part {
	return func(src tensor.Source) tensor.Source {
		rows, rest := src.Shape()[0], src.Shape()[1:]
		pairs := derive.Reshape(src, append(tensor.Shape{rows / (2 * run), 2 * run}, rest...))
		return derive.Reshape(span(1, which*run, run)(pairs), append(tensor.Shape{rows / 2}, rest...))
	}
}
