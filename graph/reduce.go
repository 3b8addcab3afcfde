package graph

import "github.com/heddle/heddle/internal/op"

func (x Value) reduce(kind op.Reduction, axis int) Value {
	return x.apply(op.Reduce{Kind: kind, Axis: x.axis(axis)})
}

// Sum adds along an axis of an F32 value. Like the other reductions it removes
// the axis; [Value.Unsqueeze] puts it back.
func (x Value) Sum(axis int) Value { return x.reduce(op.ReduceSum, axis) }

// Mean averages along an axis. An empty one gives NaN.
func (x Value) Mean(axis int) Value { return x.reduce(op.ReduceMean, axis) }

// Max returns the greatest element along an axis. An empty one gives -Inf.
func (x Value) Max(axis int) Value { return x.reduce(op.ReduceMax, axis) }

// Min returns the least element along an axis. An empty one gives +Inf.
func (x Value) Min(axis int) Value { return x.reduce(op.ReduceMin, axis) }

// ArgMax returns the I32 index of the first greatest element along an axis.
// NaN counts as the greatest, and an empty axis gives 0.
func (x Value) ArgMax(axis int) Value { return x.reduce(op.ReduceArgMax, axis) }

// CumSum returns the running sums along an axis.
func (x Value) CumSum(axis int) Value { return x.apply(op.CumSum{Axis: x.axis(axis)}) }

// TopK returns the k greatest elements along the last axis, greatest first, and
// their I32 indices. Equal elements keep their order.
func (x Value) TopK(k int) (values, indices Value) {
	results := x.g.apply(op.TopK{K: k}, []Value{x})
	return results[0], results[1]
}

// Softmax turns the last axis into probabilities.
func (x Value) Softmax() Value { return x.apply(op.Softmax{}) }
