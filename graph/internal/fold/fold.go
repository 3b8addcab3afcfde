// Package fold turns an op on constants into a constant, of any size.
//
// Folding reads nothing. Its result is a source that describes the work, and equal
// descriptions are equal under ==, so programs share the result as they do any
// weight. [Resolve] does the work, when a device is about to load it.
package fold

import (
	"context"
	"slices"
	"unique"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// streamedRow is the fewest elements in a row that is worth a read of its own.
const streamedRow = 32

// Node returns the results of a node whose operands are all weights. stored holds
// those as they were before widening: an op that only moves whole blocks keeps their type.
func Node(n *op.Node, stored []tensor.Source) (results []tensor.Source) {
	x, c := stored[0], computation{op: n.Op}
	switch o := n.Op.(type) {
	case op.Reshape:
		return []tensor.Source{derive.Reshape(x, o.Shape)}
	case op.Slice:
		if block := x.Type().BlockSize(); o.Axis == len(x.Shape())-1 && (o.Start%block != 0 || o.End%block != 0) {
			x = derive.Widen(x)
		}
		return []tensor.Source{derive.Sliced{Source: x, Axis: o.Axis, Start: o.Start, End: o.End}}
	case op.Transpose:
		if slices.Equal(o.Order, []int{1, 0}) {
			return []tensor.Source{derive.Transpose(x)}
		}
		c.op = derive.SizesOf(o.Order) // a slice is not comparable
	case op.Concat:
		c.moves = !slices.ContainsFunc(stored, func(s tensor.Source) bool { return s.Type() != x.Type() })
	case op.Gather:
		c.moves = o.Axis == 0 && x.Shape()[1:].Elements() >= streamedRow
	}
	for i, v := range slices.Backward(n.In) {
		src := v.Source
		if c.moves {
			src = stored[i]
		}
		c.operands = operands{src, c.operands}
	}
	for i, v := range n.Out {
		r := result{unique.Make(c), i, v.Type, derive.SizesOf(v.Shape)}
		if c.moves {
			r.typ = x.Type()
		}
		results = append(results, r)
	}
	return results
}

// A computation is a node in a form that is comparable.
type computation struct {
	op       op.Op
	operands any  // a list
	moves    bool // it only copies bytes, so it can stream
}

type operands struct {
	first tensor.Source
	rest  any
}

// A result is one of a computation's. The handle makes comparing it quick, however deep it is.
type result struct {
	of    unique.Handle[computation]
	index int
	typ   tensor.Type
	shape derive.Sizes
}

func (r result) Type() tensor.Type   { return r.typ }
func (r result) Shape() tensor.Shape { return r.shape.Shape() }

// ReadAt does all the work on each call.
func (r result) ReadAt(p []byte, offset int64) (int, error) {
	src, err := Resolve(context.Background(), r)
	if err != nil {
		return 0, err
	}
	return src.ReadAt(p, offset)
}
