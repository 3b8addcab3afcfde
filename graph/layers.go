package graph

import (
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// Linear multiplies the rows of x [..., in] by the matrix w [out, in], and gives
// [..., out]. A quantized weight is used as it is stored. A bias, an activation
// and a residual that follow it run in the same kernel.
func (x Value) Linear(w Value) Value {
	switch {
	case w.isMatrix():
		return x.apply(op.MatrixProduct{}, w)
	case w.rank() == 2 && !w.isWeight():
		return x.MatMul(w.Transpose())
	case w.rank() == 2 && x.Size(-1) == w.Size(1) && x.Size(-1) > maxDepth:
		return inParts(0, x.Size(-1), func(start, end int) Value { return x.Slice(-1, start, end).Linear(w.Slice(1, start, end)) })
	}
	return x.apply(op.Linear{}, w)
}

// A kernel adds the terms of a product one after another in F32, so its error grows
// with their number. Past maxDepth, which no model's layer reaches, a product is a
// sum of shorter ones.
const maxDepth, partDepth = 1 << 16, 1 << 12

// inParts adds, in pairs, the products over the parts from start to end.
func inParts(start, end int, product func(start, end int) Value) Value {
	parts := (end - start + partDepth - 1) / partDepth
	if parts == 1 {
		return product(start, end)
	}
	middle := start + parts/2*partDepth
	return inParts(start, middle, product).Add(inParts(middle, end, product))
}

// MatMul multiplies the matrices x [..., m, k] and y [..., k, n], and broadcasts
// the axes before them.
func (x Value) MatMul(y Value) Value {
	if y.isWeight() && y.rank() == 2 && x.rank() >= 2 && x.Size(-1) == y.Size(0) {
		return x.Linear(y.Transpose())
	}
	switch depth := x.Size(-1); {
	case depth <= maxDepth || !x.accepts(op.MatMul{}, y):
		return x.apply(op.MatMul{}, y)
	case x.varies(-2) || max(x.rank(), y.rank()) == op.MaxRank:
		return inParts(0, depth, func(start, end int) Value { return x.Slice(-1, start, end).MatMul(y.Slice(-2, start, end)) })
	}
	// The parts are a batch, which is one kernel.
	order := []int{-6, -5, -4, -2, -3, -1}[op.MaxRank-x.rank()-1:]
	return x.cut(-1).Transpose(order...).MatMul(y.cut(-2)).Sum(-3)
}

// cut makes two axes of one, the second of partDepth, with zeros to fill the last part.
func (x Value) cut(axis int) Value {
	axis = x.axis(axis)
	parts := (x.Size(axis) + partDepth - 1) / partDepth
	return x.Pad(axis, 0, parts*partDepth-x.Size(axis), 0).Reshape(slices.Replace(x.Shape(), axis, axis+1, parts, partDepth)...)
}

// RMSNorm divides each row by its root mean square, and multiplies it by the vector scale.
func (x Value) RMSNorm(scale Value, epsilon float32) Value {
	return x.apply(op.RMSNorm{Epsilon: epsilon}, scale)
}

// LayerNorm gives each row a mean of 0 and a variance of 1, then applies the
// vectors scale and shift. Either may be the zero Value.
func (x Value) LayerNorm(scale, shift Value, epsilon float32) Value {
	return x.apply(op.LayerNorm{Epsilon: epsilon}, x.g.orFilled(scale, 1, x.Size(-1)), x.g.orFilled(shift, 0, x.Size(-1)))
}

// GroupNorm normalizes each group of channels in x [batch, channels, ...], then
// applies a scale and a shift for each channel.
func (x Value) GroupNorm(groups int, scale, shift Value, epsilon float32) Value {
	return x.apply(op.GroupNorm{Groups: groups, Epsilon: epsilon}, scale, shift)
}

// BatchNorm normalizes x [batch, channels, ...] by each channel's mean and
// variance from training, then applies its scale and shift.
func (x Value) BatchNorm(mean, variance, scale, shift Value, epsilon float32) Value {
	for _, v := range []Value{mean, variance, scale, shift} {
		if v.rank() != 1 || v.Size(0) != x.Size(1) {
			return x.g.fail(fmt.Errorf("BatchNorm(%v, %v): there must be one element for each channel", x, v))
		}
	}
	perChannel := append([]int{-1}, slices.Repeat([]int{1}, x.rank()-2)...)
	scale = scale.Div(variance.Add(x.g.Scalar(epsilon)).Sqrt())
	shift = shift.Sub(mean.Mul(scale))
	return x.Mul(scale.Reshape(perChannel...)).Add(shift.Reshape(perChannel...))
}
