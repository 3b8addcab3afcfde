package graph

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/graph/internal/fold"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A Value is a tensor in a graph. It is immutable, and cheap to copy.
// In an options struct, the zero Value means "none".
type Value struct {
	g *Graph
	v *op.Value // nil after an error
}

// Type returns the type of the elements.
func (x Value) Type() tensor.Type {
	if x.v == nil {
		return tensor.F32
	}
	return x.v.Type
}

// Shape returns the sizes of the axes, with a varying one at its maximum.
// It is nil once the graph has an error.
func (x Value) Shape() tensor.Shape {
	if x.v == nil {
		return nil
	}
	return slices.Clone(x.v.Shape)
}

// Size returns the size of one axis, or 0 if there is no such axis. Of a varying
// axis it gives the maximum; [Value.Len] gives the size in each run.
func (x Value) Size(axis int) int {
	if axis = x.axis(axis); axis < 0 || axis >= x.rank() {
		return 0
	}
	return x.v.Shape[axis]
}

// Source returns the contents of a weight, or of a value that is computed from weights
// alone, and otherwise nil. Each read of a computed one does all its work again.
func (x Value) Source() tensor.Source {
	if x.v == nil {
		return nil
	}
	return x.v.Source
}

// String gives any name, the type and the shape, as in "pixels F32[≤64 784]".
func (x Value) String() string {
	if x.v == nil {
		return "invalid"
	}
	return x.v.String()
}

func (x Value) rank() int {
	if x.v == nil {
		return 0
	}
	return len(x.v.Shape)
}

func (x Value) varies(axis int) bool { return x.v != nil && x.v.Dim != nil && x.axis(axis) == 0 }

// number returns a constant that x can be combined with.
func (x Value) number(n int) Value {
	if x.Type() == tensor.I32 {
		return Const(x.g, []int32{int32(n)})
	}
	return x.g.Scalar(float32(n))
}

func (x Value) isWeight() bool { return x.v != nil && x.v.Source != nil }

// axis counts a negative axis from the end. One that is out of range stays as it
// was written, for the error.
func (x Value) axis(axis int) int {
	if axis < 0 && axis >= -x.rank() {
		return axis + x.rank()
	}
	return axis
}

// apply adds an op of one result, with x as its first operand.
func (x Value) apply(o op.Op, others ...Value) Value {
	return x.g.apply(o, append([]Value{x}, others...))[0]
}

// apply adds an op and returns its results, or three invalid values.
func (g *Graph) apply(o op.Op, operands []Value) []Value {
	out, err := g.add(o, operands)
	if err != nil {
		return []Value{g.fail(err), {g: g}, {g: g}}
	}
	results := make([]Value, len(out))
	for i, v := range out {
		results[i] = Value{g, v}
	}
	return results
}

func (g *Graph) add(o op.Op, operands []Value) ([]*op.Value, error) {
	in, err := g.operands(o, operands)
	if err != nil {
		return nil, err
	}
	n, err := op.NewNode(o, in...)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(in, func(v *op.Value) bool { return v.Source == nil }) {
		return foldNode(n, operands), nil
	}
	g.record(n)
	for _, v := range n.Out {
		if v.State != nil {
			g.latest[v.State] = v
		}
	}
	return n.Out, nil
}

// operands checks that values belong here, and gives each use of a weight a value
// of its own, in the type that the op takes.
func (g *Graph) operands(o op.Op, operands []Value) ([]*op.Value, error) {
	in := make([]*op.Value, len(operands))
	for i, x := range operands {
		if err := g.check(x); err != nil {
			return nil, fmt.Errorf("%s: operand %d %w", op.Name(o), i, err)
		}
		switch in[i] = x.v; {
		case op.KeepsFileType(o, i, x.v):
			in[i] = derive.WeightFrom(x.v, x.v.Source)
		case x.isWeight():
			in[i] = derive.WeightFrom(x.v, derive.Widen(x.v.Source))
		}
	}
	return in, nil
}

func (g *Graph) check(x Value) error {
	switch {
	case x.v == nil || x.g == nil:
		return errors.New("is the zero Value, or came from one")
	case x.g != g:
		return errors.New("belongs to another graph")
	case x.v.State != nil && g.latest[x.v.State] != x.v:
		return fmt.Errorf("is a version of the state %v that has been overwritten", x.v)
	}
	return nil
}

// foldNode returns the results of a node whose operands are all constants, as weights.
func foldNode(n *op.Node, operands []Value) (out []*op.Value) {
	stored := make([]tensor.Source, len(operands))
	for i, x := range operands {
		stored[i] = x.v.Source
	}
	for _, src := range fold.Node(n, stored) {
		out = append(out, derive.WeightFrom(operands[0].v, src))
	}
	return out
}
