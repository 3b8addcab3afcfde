package ops

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

var constantOps = table{
	"Constant": {"-> output; value value_float value_floats value_int value_ints", func(c *call) {
		for name, a := range c.Attributes {
			switch name {
			case "value":
				c.give(Constant(a.Tensor.Type, a.Tensor.Source))
			case "value_float":
				c.give(hostValue(proto.Float, a.Floats))
			case "value_floats":
				c.give(hostValue(proto.Float, a.Floats, len(a.Floats)))
			case "value_int":
				c.give(hostValue(proto.Int64, a.Ints))
			case "value_ints":
				c.give(hostValue(proto.Int64, a.Ints, len(a.Ints)))
			}
		}
	}},
	"ConstantOfShape": {"#input -> output; value", func(c *call) { c.expand(c.fill(), c.value(0).ints()) }},
	"Range": {"#start #limit #delta -> output; stash_type", func(c *call) {
		if t := c.value(0).Type; t.IsFloat() {
			c.give(progression(t, only(c.value(0).floats()), only(c.value(1).floats()), only(c.value(2).floats())))
		} else {
			c.give(progression(t, only(c.value(0).int64s()), only(c.value(1).int64s()), only(c.value(2).int64s())))
		}
	}},
	"EyeLike": {"input -> output; dtype k", func(c *call) {
		t := c.dataType("dtype", c.value(0).Type)
		c.emitAs(t, c.diagonals(c.shape(0)).Equal(c.integer(c.int("k", 0))).Cast(computedType(t)))
	}},
	"Trilu": {"input #k -> output; upper", func(c *call) {
		x, k, kept := c.x(0), only(c.list(1, 0)), graph.Value.GreaterEqual
		if c.int("upper", 1) == 0 {
			kept = graph.Value.LessEqual
		}
		c.emit(kept(c.diagonals(x.Shape()), c.integer(k)).Where(x, c.like(0)))
	}},
	"OneHot": {"indices #depth values -> output; axis", func(c *call) {
		depth, rank := only(c.value(1).ints()), c.value(0).rank()+1
		axis := axisOf(c.int("axis", -1), rank)
		hot := c.fromStart(c.x(0).Cast(tensor.I32), depth).Unsqueeze(axis).Equal(along(c.Graph.Range(depth), axis, rank))
		c.emitAs(c.value(2).Type, hot.Where(c.x(2).Slice(0, 1, 2), c.x(2).Slice(0, 0, 1)))
	}},

	"RandomNormal":      {"-> output; dtype mean scale seed shape", normal},
	"RandomNormalLike":  {"input -> output; dtype mean scale seed", normal},
	"RandomUniform":     {"-> output; dtype low high seed shape", uniform},
	"RandomUniformLike": {"input -> output; dtype low high seed", uniform},
}

// fill returns the element of a ConstantOfShape.
func (n *Node) fill() *Value {
	if t := n.attribute("value").Tensor; t != nil {
		return Constant(t.Type, t.Source).reshaped()
	}
	return hostValue(proto.Float, []float32{0})
}

func progression[E int64 | float32](t proto.Type, start, limit, delta E) *Value {
	n := max(math.Ceil((float64(limit)-float64(start))/float64(delta)), 0)
	need(n <= MaxHostElements, "from %v to %v by %v is more than %d elements", start, limit, delta, MaxHostElements)
	elements := make([]E, int(n))
	for i := range elements {
		elements[i] = start + E(i)*delta
	}
	return hostValue(t, elements, len(elements))
}

// diagonals returns column - row for the last two axes of a shape.
func (c *call) diagonals(shape tensor.Shape) graph.Value {
	return c.Graph.Range(shape[len(shape)-1]).Sub(c.Graph.Range(shape[len(shape)-2]).Unsqueeze(1))
}

func normal(c *call) { c.draw(c.Graph.Normal, c.float("mean", 0), c.float("scale", 1)) }

func uniform(c *call) {
	c.draw(c.Graph.Uniform, c.float("low", 0), c.float("high", 1)-c.float("low", 0))
}

func (c *call) draw(from func(seed graph.Value, shape ...int) graph.Value, shift, scale float32) {
	t, shape := proto.Float, tensor.Shape(c.Ints("shape"))
	if len(c.Op.inputs) > 0 {
		t, shape = c.value(0).Type, c.shape(0)
	}
	if t = c.dataType("dtype", t); shape.Elements() == 0 {
		c.give(empty(t, shape))
		return
	}
	need(t.IsFloat(), "random numbers cannot be %v", t)
	c.emitAs(t, from(c.x(len(c.in)-1), shape...).Scale(scale).Add(c.Graph.Scalar(shift)))
}
