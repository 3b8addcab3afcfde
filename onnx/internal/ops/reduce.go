package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// A reducer applies one of a graph's reductions along a node's axes, which it keeps.
type reducer func(x graph.Value, by func(graph.Value, int) graph.Value) graph.Value

var reduceOps = table{
	"ReduceSum":       reduction(0, true, func(x graph.Value, r reducer) graph.Value { return r(x, graph.Value.Sum) }),
	"ReduceProd":      reduction(1, true, func(x graph.Value, r reducer) graph.Value { return r(x, graph.Value.Prod) }),
	"ReduceMax":       reduction(math.Inf(-1), false, func(x graph.Value, r reducer) graph.Value { return r(x, graph.Value.Max) }),
	"ReduceMin":       reduction(math.Inf(1), false, func(x graph.Value, r reducer) graph.Value { return r(x, graph.Value.Min) }),
	"ReduceMean":      reduction(math.NaN(), true, mean),
	"ReduceL1":        reduction(0, true, func(x graph.Value, r reducer) graph.Value { return r(x.Abs(), graph.Value.Sum) }),
	"ReduceL2":        reduction(0, false, func(x graph.Value, r reducer) graph.Value { return r(x.Mul(x), graph.Value.Sum).Sqrt() }),
	"ReduceSumSquare": reduction(0, true, func(x graph.Value, r reducer) graph.Value { return r(x.Mul(x), graph.Value.Sum) }),
	"ReduceLogSum":    reduction(math.Inf(-1), false, func(x graph.Value, r reducer) graph.Value { return r(x, graph.Value.Sum).Log() }),
	"ReduceLogSumExp": reduction(math.Inf(-1), false, func(x graph.Value, r reducer) graph.Value {
		peak := r(x, graph.Value.Max).Clamp(-math.MaxFloat32, math.MaxFloat32)
		return r(x.Sub(peak).Exp(), graph.Value.Sum).Log().Add(peak)
	}),
	"ArgMax": argument(graph.Value.ArgMax),
	"ArgMin": argument(graph.Value.ArgMin),
	"CumSum": {"x #axis -> y; exclusive reverse", func(c *call) {
		axis := axisOf(only(c.value(1).ints()), c.value(0).rank())
		sums := func(x graph.Value) graph.Value {
			if c.flag("exclusive") {
				x = x.Pad(axis, 1, 0, 0).Slice(axis, 0, x.Size(axis))
			}
			return x.CumSum(axis)
		}
		if c.value(0).Type == proto.Int64 {
			c.mustFit(c.real(0).Abs().Sum(axis))
		}
		if c.flag("reverse") {
			c.emit(sums(c.x(0).Flip(axis)).Flip(axis))
		} else {
			c.emit(sums(c.x(0)))
		}
	}},
	"TopK": {"X #k -> Values Indices; axis largest sorted k", func(c *call) {
		axis, k := c.axis(-1), only(c.list(1))
		if k == 0 {
			shape := withAxis(c.shape(0), axis, 0)
			c.give(empty(c.value(0).Type, shape), empty(proto.Int64, shape))
			return
		}
		var values, indices graph.Value
		if x := swapLast(c.x(0), axis); c.int("largest", 1) != 0 {
			values, indices = x.TopK(k)
		} else {
			values, indices = x.Sort(-1, false)
			values, indices = values.Slice(-1, 0, k), indices.Slice(-1, 0, k)
		}
		c.emit(swapLast(values, axis))
		c.emitAs(proto.Int64, swapLast(indices, axis))
	}},
}

// mean drops the fraction of a mean of integers.
func mean(x graph.Value, r reducer) graph.Value {
	if x.Type() != tensor.I32 {
		return r(x, graph.Value.Mean)
	}
	return r(x, graph.Value.Sum).Div(r(x.Equal(x), graph.Value.Sum))
}

// reduceAxes reduces along axes that are in rising order, and keeps each with a size of 1.
func reduceAxes(x graph.Value, axes []int, by func(graph.Value, int) graph.Value) graph.Value {
	for len(axes) > 0 {
		// Neighbouring axes go in one pass.
		n, shape := 1, x.Shape()
		for n < len(axes) && axes[n] == axes[0]+n {
			n++
		}
		before, after := shape[:axes[0]], shape[axes[0]+n:]
		x = by(x.Reshape(slices.Concat(before, []int{-1}, after)...), axes[0]).Reshape(slices.Concat(before, ones(n), after)...)
		axes = axes[n:]
	}
	return x
}

// reduction takes the result for an empty axis, and whether a result may be larger than the elements.
func reduction(ofNone float64, grows bool, f func(x graph.Value, r reducer) graph.Value) definition {
	return definition{"data #axes -> reduced; axes keepdims noop_with_empty_axes", func(c *call) {
		v := c.value(0)
		axes, shape := axesOf(c.list(1), v.rank()), slices.Clone(v.Shape)
		if len(axes) == 0 && !c.flag("noop_with_empty_axes") {
			axes = count(v.rank())
		}
		for _, axis := range slices.Backward(axes) {
			if shape[axis] = 1; c.int("keepdims", 1) == 0 {
				shape = slices.Delete(shape, axis, axis+1)
			}
		}
		if v.IsEmpty() {
			c.expand(extreme(v.Type, ofNone), shape)
			return
		}
		r := func(x graph.Value, by func(graph.Value, int) graph.Value) graph.Value { return reduceAxes(x, axes, by) }
		if grows && v.Type == proto.Int64 {
			// A mean may fit where its sum does not.
			c.mustFit(f(c.real(0), r).Abs().Maximum(r(c.real(0), graph.Value.Sum).Abs()))
		}
		c.emit(c.wrap(v.Type, f(c.x(0), r).Reshape(shape...)))
	}}
}

// extreme returns x as a constant, or the end of an integer type for an infinity.
func extreme(t proto.Type, x float64) *Value {
	if t.IsFloat() {
		return hostValue(t, []float32{float32(x)})
	}
	low, high, narrow := integerRange(t)
	switch {
	case t == proto.Bool:
		low, high = 0, 1
	case t == proto.Int32:
		low, high = math.MinInt32, math.MaxInt32
	case !narrow:
		low, high = math.MinInt, math.MaxInt
	}
	switch {
	case math.IsInf(x, -1):
		return Integer(t, int64(low))
	case math.IsInf(x, 1):
		return Integer(t, int64(high))
	}
	return Integer(t, truth(x == 1))
}

func argument(first func(graph.Value, int) graph.Value) definition {
	return definition{"data -> reduced; axis keepdims select_last_index", func(c *call) {
		x, axis := c.x(0), c.axis(0)
		y := first(x, axis)
		if c.flag("select_last_index") {
			y = c.integer(x.Size(axis) - 1).Sub(first(x.Flip(axis), axis))
		}
		if c.int("keepdims", 1) != 0 {
			y = y.Reshape(withAxis(tensor.Shape(x.Shape()), axis, 1)...)
		}
		c.emitAs(proto.Int64, y)
	}}
}
