package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/graph/internal/host"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A Func is an operation of your own, written in Go. It runs on the host,
// between the device's stretches of the graph.
type Func struct {
	// Name appears in listings, profiles and errors.
	Name string

	// Type is the result's: F32 or I32.
	Type tensor.Type

	// Shape is the result's, and may start with a Dim. Nil means the first operand's.
	Shape tensor.Shape

	// Run sets every element of out. The tensors have the run's sizes, and are
	// valid only during the call. Different runners may call it at once. A panic
	// becomes the run's error.
	Run func(ctx context.Context, out *tensor.Tensor, in []*tensor.Tensor) error
}

// Func applies f to the operands.
func (g *Graph) Func(f Func, operands ...Value) Value {
	o := host.Func{Name: cmp.Or(f.Name, "Func"), Run: f.Run}
	in, err := g.operands(o, operands)
	if err != nil {
		return g.fail(err)
	}
	n := &op.Node{Op: o, In: in}
	out, err := g.declare(f.Type, f.Shape)
	switch {
	case f.Run == nil:
		err = errors.New("there is no Run function")
	case slices.ContainsFunc(in, op.IsOpaque):
		err = errors.New("only its device can read a cache or a recurrent state")
	}
	if err != nil {
		return g.fail(fmt.Errorf("%v: %w", n, err))
	}
	if f.Shape == nil && len(in) > 0 {
		out.Dim, out.Shape = in[0].Dim, in[0].Shape
	}
	n.Out = []*op.Value{out}
	g.record(n)
	return Value{g, out}
}
