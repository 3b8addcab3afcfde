package graph

import (
	"fmt"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// reduce uses kind for F32, and f for I32.
func (x Value) reduce(kind op.Reduction, f op.Func, axis int) Value {
	if x.Type() == tensor.I32 {
		return x.apply(op.Fold{Func: f, Axis: x.axis(axis)})
	}
	return x.apply(op.Reduce{Kind: kind, Axis: x.axis(axis)})
}

// Sum adds along an axis. Like the other reductions it removes the axis;
// [Value.Unsqueeze] puts it back.
func (x Value) Sum(axis int) Value { return x.reduce(op.ReduceSum, op.Add, axis) }

// Prod multiplies along an axis.
func (x Value) Prod(axis int) Value { return x.apply(op.Fold{Func: op.Mul, Axis: x.axis(axis)}) }

// Mean averages along an axis of an F32 value. An empty one gives NaN.
func (x Value) Mean(axis int) Value {
	return x.apply(op.Reduce{Kind: op.ReduceMean, Axis: x.axis(axis)})
}

// Max returns the greatest element along an axis. An empty one gives -Inf, or the least I32.
func (x Value) Max(axis int) Value { return x.reduce(op.ReduceMax, op.Max, axis) }

// Min returns the least element along an axis. An empty one gives +Inf, or the greatest I32.
func (x Value) Min(axis int) Value { return x.reduce(op.ReduceMin, op.Min, axis) }

// ArgMax returns the I32 index of the first greatest element along an axis.
// NaN counts as the greatest, and an empty axis gives 0.
func (x Value) ArgMax(axis int) Value {
	if x.Type() == tensor.I32 { // F32 could not tell large ones apart
		x = x.Equal(x.Max(axis).Unsqueeze(x.axis(axis))).Cast(tensor.F32)
	}
	return x.apply(op.Reduce{Kind: op.ReduceArgMax, Axis: x.axis(axis)})
}

// ArgMin is like [Value.ArgMax] for the least element. NaN counts as the least.
func (x Value) ArgMin(axis int) Value {
	if x.Type() == tensor.I32 { // the least I32 has no negative
		return x.number(-1).Sub(x).ArgMax(axis)
	}
	return x.Neg().ArgMax(axis)
}

// CumSum returns the running sums along an axis.
func (x Value) CumSum(axis int) Value {
	if x.Type() == tensor.I32 {
		return x.apply(op.Fold{Func: op.Add, Axis: x.axis(axis), Running: true})
	}
	return x.apply(op.CumSum{Axis: x.axis(axis)})
}

// TopK returns the k greatest elements along the last axis, greatest first, and
// their I32 indices. Equal elements keep their order.
func (x Value) TopK(k int) (values, indices Value) {
	if x.Type() != tensor.I32 {
		results := x.g.apply(op.TopK{K: k}, []Value{x})
		return results[0], results[1]
	}
	// F32 holds half of an I32 exactly, so this is a radix sort of two digits.
	base := x.number(1 << 16)
	low := x.Mod(base)
	_, order := low.Cast(tensor.F32).TopK(x.Size(-1))
	_, ranks := x.Sub(low).Cast(tensor.F32).GatherElements(-1, order).TopK(k)
	indices = order.GatherElements(-1, ranks)
	return x.GatherElements(-1, indices), indices
}

// Sort orders the elements along a fixed axis, and gives their I32 indices. Equal
// elements keep their order, and NaN counts as the greatest.
func (x Value) Sort(axis int, descending bool) (values, indices Value) {
	size, last := x.Size(axis), x.rank()-1
	if size == 0 || x.varies(axis) {
		failed := x.g.fail(fmt.Errorf("Sort(%v): there is no fixed axis %d", x, axis))
		return failed, failed
	}
	swap := make([]int, x.rank())
	for i := range swap {
		swap[i] = i
	}
	swap[x.axis(axis)], swap[last] = last, x.axis(axis)
	if x = x.Transpose(swap...); descending {
		values, indices = x.TopK(size)
	} else {
		values, indices = x.Flip(-1).TopK(size)
		values, indices = values.Flip(-1), indices.number(size-1).Sub(indices).Flip(-1)
	}
	return values.Transpose(swap...), indices.Transpose(swap...)
}

// Softmax turns the last axis into probabilities.
func (x Value) Softmax() Value { return x.apply(op.Softmax{}) }
