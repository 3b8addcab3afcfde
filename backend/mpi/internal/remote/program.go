package remote

import (
	"encoding/gob"
	"errors"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func init() {
	gob.Register(op.AllReduce{})
	for _, o := range op.Primitives {
		gob.Register(o)
	}
}

// A wireProgram is a program with numbers for pointers. They count from 1, and 0 is nil.
type wireProgram struct {
	Dims                             []backend.Dim
	Values                           []wireValue
	Nodes                            []wireNode
	ProgramDims                      []int
	Inputs, Outputs, Weights, States []int
	Precision                        backend.Precision
}

type wireValue struct {
	Type               tensor.Type
	Shape              tensor.Shape
	Dim, Source, State int
	Opaque             bool
	Origin             op.Origin
}

type wireNode struct {
	Op      backend.Op
	In, Out []int
}

// A numbering gives each distinct thing the next number.
type numbering[T comparable] struct {
	numbers map[T]int
	things  []T
}

func (n *numbering[T]) of(thing T) int {
	var none T
	if n.numbers == nil {
		n.numbers = map[T]int{none: 0}
	}
	if _, ok := n.numbers[thing]; !ok {
		n.things = append(n.things, thing)
		n.numbers[thing] = len(n.things)
	}
	return n.numbers[thing]
}

func each[A, B any](list []A, f func(A) B) []B {
	result := make([]B, len(list))
	for i, a := range list {
		result[i] = f(a)
	}
	return result
}

func packProgram(p *backend.Program) wireProgram {
	var (
		dims    numbering[*backend.Dim]
		values  numbering[*backend.Value]
		sources numbering[tensor.Source]
	)
	w := wireProgram{
		ProgramDims: each(p.Dims, dims.of), Precision: p.Precision,
		Inputs: each(p.Inputs, values.of), Outputs: each(p.Outputs, values.of),
		Weights: each(p.Weights, values.of), States: each(p.States, values.of),
		Nodes: each(p.Nodes, func(n *backend.Node) wireNode { return wireNode{n.Op, each(n.In, values.of), each(n.Out, values.of)} }),
	}
	for i := 0; i < len(values.things); i++ { // a state may add its first version
		v := values.things[i]
		w.Values = append(w.Values, wireValue{v.Type, v.Shape, dims.of(v.Dim), sources.of(v.Source), values.of(v.State), v.Opaque, v.Origin})
	}
	w.Dims = each(dims.things, func(d *backend.Dim) backend.Dim { return *d })
	return w
}

func (w wireProgram) unpack() *backend.Program {
	values, sources := make([]backend.Value, len(w.Values)), make(map[int]tensor.Source)
	dim := func(n int) *backend.Dim { return numbered(w.Dims, n) }
	value := func(n int) *backend.Value { return numbered(values, n) }
	for i, v := range w.Values {
		if v.Source != 0 && sources[v.Source] == nil {
			sources[v.Source] = &unread{v.Type, v.Shape}
		}
		values[i] = backend.Value{Type: v.Type, Shape: v.Shape, Dim: dim(v.Dim), Source: sources[v.Source], State: value(v.State), Opaque: v.Opaque, Origin: v.Origin}
	}
	return &backend.Program{
		Dims: each(w.ProgramDims, dim), Precision: w.Precision,
		Inputs: each(w.Inputs, value), Outputs: each(w.Outputs, value), Weights: each(w.Weights, value), States: each(w.States, value),
		Nodes: each(w.Nodes, func(n wireNode) *backend.Node {
			return &backend.Node{Op: n.Op, In: each(n.In, value), Out: each(n.Out, value)}
		}),
	}
}

func numbered[T any](things []T, n int) *T {
	if n == 0 {
		return nil
	}
	return &things[n-1]
}

// unread stands for a weight in a program. Only Load reads weights.
type unread struct {
	typ   tensor.Type
	shape tensor.Shape
}

func (u *unread) Type() tensor.Type   { return u.typ }
func (u *unread) Shape() tensor.Shape { return u.shape }

func (*unread) ReadAt([]byte, int64) (int, error) {
	return 0, errors.New("a program's weights are read only when they are loaded")
}
