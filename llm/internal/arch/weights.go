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

// source finds a tensor of the given shape, or records an error and returns nil.
func (b *builder) source(name string, shape ...int) tensor.Source {
	t, ok := b.file.Tensor(name)
	if !ok {
		b.err = cmp.Or(b.err, fmt.Errorf("tensor %q is missing", name))
		return nil
	}
	b.used[name] = true
	if !slices.EqualFunc(t.Shape(), shape, func(have, want int) bool { return want == anySize || want == have }) {
		b.err = cmp.Or(b.err, fmt.Errorf("tensor %q has the shape %v, but the model needs %v", name, t.Shape(), shape))
		return nil
	}
	return t
}

func (b *builder) weight(name string, shape ...int) graph.Value {
	return b.g.Weight(b.source(name, shape...))
}

// rows is like weight, for a range of the tensor's leading axis.
func (b *builder) rows(name string, first, count int, shape ...int) graph.Value {
	src := b.source(name, shape...)
	if src != nil {
		src = derive.Sliced{Source: src, Start: first, End: first + count}
	}
	return b.g.Weight(src)
}
