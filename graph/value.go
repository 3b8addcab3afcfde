package graph

import (
	"errors"
	"fmt"
	"slices"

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

// Size returns the size of one axis, or 0 if there is no such axis.
func (x Value) Size(axis int) int {
	if axis = x.axis(axis); axis < 0 || axis >= x.rank() {
		return 0
	}
	return x.v.Shape[axis]
}

// String gives the type and shape, as in "F32[≤64 784]".
func (x Value) String() string {
	if x.v == nil {
		return "invalid"
	}
	return x.v.String()
}

func (x Value) rank() int { return len(x.Shape()) }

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

// apply adds an op and returns its results, or two invalid values.
func (g *Graph) apply(o op.Op, operands []Value) []Value {
	out, err := g.add(o, operands)
	if err != nil {
		return []Value{g.fail(err), {g: g}}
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
	if foldable(n) {
		return fold(n)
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
			in[i] = derive.Weight(x.v.Source)
		case x.isWeight():
			in[i] = derive.Weight(derive.Widen(x.v.Source))
		}
	}
	return in, nil
}

func (g *Graph) check(x Value) error {
	switch {
	case x.v == nil:
		return errors.New("is the zero Value, or came from one")
	case x.g != g:
		return errors.New("belongs to another graph")
	case x.v.State != nil && g.latest[x.v.State] != x.v:
		return fmt.Errorf("is a version of the state %v that has been overwritten", x.v)
	}
	return nil
}

// foldLimit is the most elements in a weight that the graph computes on as it is
// built. It covers scales, biases and masks, and keeps the reference quick.
const foldLimit = 1 << 14

func foldable(n *op.Node) bool {
	large := func(v *op.Value) bool { return v.Shape.Elements() > foldLimit }
	variable := func(v *op.Value) bool { return v.Source == nil || large(v) }
	return !slices.ContainsFunc(n.In, variable) && !slices.ContainsFunc(n.Out, large)
}

// fold computes a node of constants now, and returns its results as weights.
func fold(n *op.Node) ([]*op.Value, error) {
	values := map[*op.Value]op.Array{}
	if err := op.Interpret(&op.Program{Nodes: []*op.Node{n}}, nil, values); err != nil {
		return nil, err
	}
	out := make([]*op.Value, len(n.Out))
	for i, v := range n.Out {
		t, err := values[v].Tensor()
		if err != nil {
			return nil, err
		}
		out[i] = derive.Weight(t)
	}
	return out, nil
}
