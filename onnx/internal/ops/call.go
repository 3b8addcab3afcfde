package ops

import (
	"fmt"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// A call is the translation of one node.
type call struct {
	*Builder
	*Node
	in, out []*Value

	// What the result is, where a later node may extend it.
	norm   *norm
	scaled *scaled
}

func (c *call) has(i int) bool { return i < len(c.in) && c.in[i] != nil }

// at returns an input, or nil if it is absent.
func (c *call) at(i int) *Value {
	if !c.has(i) {
		return nil
	}
	return c.in[i]
}

// value returns an input that is required.
func (c *call) value(i int) *Value {
	if !c.has(i) {
		need(false, "the input %s is missing", strings.Trim(operand(c.Op.inputs, i), "#!."))
	}
	return c.in[i]
}

// x returns an input as a value of the graph.
func (c *call) x(i int) graph.Value { return c.of(c.value(i)) }

// optional is like x, but gives the zero Value for an absent input.
func (c *call) optional(i int) graph.Value {
	if !c.has(i) {
		return graph.Value{}
	}
	return c.x(i)
}

func (c *call) of(v *Value) graph.Value {
	if v.IsEmpty() {
		panic(failure{errEmpty})
	}
	return c.Operand(v)
}

// real returns an input as F32.
func (c *call) real(i int) graph.Value { return c.x(i).Cast(tensor.F32) }

func (c *call) shape(i int) tensor.Shape { return c.value(i).Shape }

func (c *call) scalar(x float64) graph.Value { return c.Graph.Scalar(float32(x)) }

func (c *call) integer(x int) graph.Value { return scalarOf(c.Graph, proto.Int32, float64(x)) }

// like returns a scalar of the first input's kind.
func (c *call) like(x float64) graph.Value { return scalarOf(c.Graph, c.value(0).Type, x) }

// emit gives the next outputs, which have the first input's type.
func (c *call) emit(results ...graph.Value) { c.emitAs(c.value(0).Type, results...) }

func (c *call) emitAs(t proto.Type, results ...graph.Value) {
	for _, x := range results {
		v := Computed(t, x)
		v.from = c
		c.give(v)
	}
}

// give is like emit for values that exist already.
func (c *call) give(results ...*Value) { c.out = append(c.out, results...) }

// forbid makes a run fail if any element of an I32 value is not 0.
func (c *call) forbid(failed graph.Value, reason string) {
	c.Checks = append(c.Checks, Check{failed.Reshape(-1).Max(0), fmt.Errorf("%v: %s", c.Node, reason)})
}

func (n *Node) attribute(name string) proto.Attribute {
	if a := n.Attributes[name]; a != nil {
		return *a
	}
	return proto.Attribute{}
}

func single[E any](n *Node, name string, values []E, otherwise E) E {
	if n.Attributes[name] == nil {
		return otherwise
	}
	need(len(values) == 1, "the attribute %s has the wrong type", name)
	return values[0]
}

func (n *Node) int(name string, otherwise int) int {
	return int(single(n, name, n.attribute(name).Ints, int64(otherwise)))
}

func (n *Node) flag(name string) bool { return n.int(name, 0) != 0 }

func (n *Node) float(name string, otherwise float32) float32 {
	return single(n, name, n.attribute(name).Floats, otherwise)
}

func (n *Node) text(name, otherwise string) string {
	return single(n, name, n.attribute(name).Strings, otherwise)
}

// Ints returns an attribute that is a list, or the given one if it is absent or empty.
func (n *Node) Ints(name string, otherwise ...int) []int {
	if list := n.attribute(name).Ints; len(list) > 0 {
		return convert[int](list)
	}
	return otherwise
}

// dataType returns an attribute that names a type.
func (n *Node) dataType(name string, otherwise proto.Type) proto.Type {
	if t := n.int(name, 0); t != 0 {
		return proto.Type(t)
	}
	return otherwise
}

// list returns an input of integers that earlier opsets had as an attribute.
func (c *call) list(i int, otherwise ...int) []int {
	if c.has(i) && !c.in[i].IsEmpty() {
		return c.in[i].ints()
	}
	return c.Ints(strings.TrimPrefix(c.Op.inputs[i], "#"), otherwise...)
}

// axis returns the attribute "axis", as an axis of the first input.
func (c *call) axis(otherwise int) int { return axisOf(c.int("axis", otherwise), c.value(0).rank()) }
