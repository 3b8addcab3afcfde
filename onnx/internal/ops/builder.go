package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// A Node is an operator with its attributes.
type Node struct {
	Op         *Op
	Label      string // for errors and profiles
	Opset      int
	Attributes map[string]*proto.Attribute
	Outputs    int

	memo memo
}

func (n *Node) String() string { return n.Label }

// A Builder adds nodes to one graph.
type Builder struct {
	Graph    *graph.Graph
	Quantize tensor.Type // of the matrices of products; F32 leaves them as they are
	Checks   []Check     // for the caller to compute with the outputs

	made int // bytes of the constants that the host has computed
}

// MaxMade bounds the bytes of the constants that one Builder computes on the host.
const MaxMade = 2 << 30

// A Check is a number that a run computes, which is not 0 if the run must fail.
type Check struct {
	Failed graph.Value
	Err    error
}

// Apply translates a node. An absent input is nil.
func (b *Builder) Apply(n *Node, in []*Value) ([]*Value, error) {
	b.Graph.Label(n.String())
	out, err := b.translate(n, in)
	if errors.Is(err, errEmpty) {
		out, err = b.emptyResults(n, in)
	}
	if err != nil {
		err = fmt.Errorf("%v: %w", n, err)
	}
	return out, cmp.Or(b.Graph.Err(), err)
}

// Operand returns a value that is not empty as one of the graph's.
func (b *Builder) Operand(v *Value) graph.Value {
	if v.Source != nil {
		return b.Graph.Weight(v.Source)
	}
	return v.x
}

func (b *Builder) translate(n *Node, in []*Value) (out []*Value, err error) {
	c := &call{Builder: b, Node: n, in: in}
	err = catch(func() {
		need(b.made <= MaxMade, "the constants that are computed on the host take more than %d bytes", MaxMade)
		n.Op.translate(c)
		for _, v := range c.out {
			if t, ok := v.Source.(*tensor.Tensor); ok {
				b.made += len(t.Bytes())
			}
		}
		need(len(c.out) >= n.Outputs, "there are %d outputs, not %d", len(c.out), n.Outputs)
	})
	return c.out, err
}

var errEmpty = errors.New("an empty input is not supported, unless the result is empty too")

// emptyResults serves a node with an empty input, which a graph cannot hold. It
// translates the node with sizes of 1 and then 2 in place of 0, and extrapolates.
func (b *Builder) emptyResults(n *Node, in []*Value) (out []*Value, err error) {
	var trials [2][]*Value
	for trial := range trials {
		stands := slices.Clone(in)
		for i, v := range in {
			if v != nil && v.IsEmpty() && !n.Op.Reads(i) {
				shape := slices.Clone(v.Shape)
				for axis, size := range shape {
					if size == 0 {
						shape[axis] = trial + 1
					}
				}
				stands[i] = Computed(v.Type, scalarOf(b.Graph, v.Type, 0).Expand(shape...))
			}
		}
		checks := b.Checks
		if trials[trial], err = b.translate(n, stands); err != nil {
			return nil, errors.Join(errEmpty, err)
		}
		b.Checks = checks
	}
	err = catch(func() {
		for i, one := range trials[0][:n.Outputs] {
			shape := slices.Clone(one.Shape)
			for axis := range shape {
				shape[axis] = 2*one.Shape[axis] - trials[1][i].Shape[axis]
			}
			if shape.Elements() != 0 {
				panic(failure{errEmpty})
			}
			out = append(out, empty(one.Type, shape))
		}
	})
	return out, err
}

// A failure unwinds a translation, so that each reads as its definition does.
type failure struct{ error }

// catch also stops the panic of an index out of range, which is how most operands
// of the wrong rank or length show.
func catch(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			err = fmt.Errorf("the inputs and attributes do not fit each other: %v", r)
		}
	}()
	f()
	return nil
}

func need(holds bool, format string, args ...any) {
	if !holds {
		panic(failure{fmt.Errorf(format, args...)})
	}
}

func must[T any](x T, err error) T {
	if err != nil {
		panic(failure{err})
	}
	return x
}
