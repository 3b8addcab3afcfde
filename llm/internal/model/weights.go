package model

import (
	"cmp"
	"fmt"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/tensor"
)

// Has reports whether the model has an optional tensor.
func (b Builder) Has(name string) bool { return b.weights[b.prefix+name] != nil }

func (b Builder) Shape(name string) tensor.Shape { return b.weights[b.prefix+name].Shape() }

func (b Builder) Weight(name string) graph.Value { return b.PartOf(name, whole) }

// PartOf is like Weight for a part of one, or a reordering.
func (b Builder) PartOf(name string, p Part) graph.Value {
	if !b.Has(name) {
		b.err = cmp.Or(b.err, fmt.Errorf("the schema of %s has no tensor %q", b.Architecture, b.prefix+name))
		return b.Graph.Weight(nil)
	}
	delete(b.unused, b.prefix+name)
	return b.Graph.Weight(p(b.weights[b.prefix+name]))
}

// A Part picks from a weight without reading it.
type Part func(tensor.Source) tensor.Source

func whole(src tensor.Source) tensor.Source { return src }

// Span picks a range of an axis.
func Span(axis, first, count int) Part {
	return func(src tensor.Source) tensor.Source {
		if axis == len(src.Shape())-1 {
			src = derive.Widen(src) // a range may end within a block
		}
		return derive.Sliced{Source: src, Axis: axis, Start: first, End: first + count}
	}
}

// Alternate picks every other run of rows, from the first (0) or from the second (1).
func Alternate(run, which int) Part {
	return func(src tensor.Source) tensor.Source {
		rows, rest := src.Shape()[0], src.Shape()[1:]
		pairs := derive.Reshape(src, append(tensor.Shape{rows / (2 * run), 2 * run}, rest...))
		return derive.Reshape(Span(1, which*run, run)(pairs), append(tensor.Shape{rows / 2}, rest...))
	}
}
