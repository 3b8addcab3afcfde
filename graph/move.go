package graph

import (
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
)

// Reshape gives the same elements another shape, in which one size may be -1 for
// "the rest". A varying axis stays first: give it as -1, its Dim or its maximum.
func (x Value) Reshape(shape ...int) Value {
	if x.v == nil {
		return x.apply(op.Reshape{})
	}
	dim, sizes := x.g.resolve(shape)
	if dim != nil && dim != x.v.Dim {
		return x.g.fail(fmt.Errorf("Reshape(%v): the first size is a Dim that the value does not have", x))
	}
	if rest := slices.Index(sizes, -1); rest >= 0 {
		sizes[rest] = 1
		sizes[rest] = x.v.Shape.Elements() / max(sizes.Elements(), 1)
	}
	if x.isWeight() {
		if _, err := op.NewNode(op.Reshape{Shape: sizes}, derive.Weight(derive.Widen(x.v.Source))); err != nil {
			return x.g.fail(err)
		}
		return x.g.Weight(derive.Reshape(x.v.Source, sizes))
	}
	return x.apply(op.Reshape{Shape: sizes})
}

// Unsqueeze inserts an axis of size 1, which has the given index in the result.
func (x Value) Unsqueeze(axis int) Value {
	at := axis
	if at < 0 {
		at += x.rank() + 1
	}
	if at < 0 || at > x.rank() {
		return x.g.fail(fmt.Errorf("Unsqueeze(%v): there is no place for axis %d", x, axis))
	}
	return x.Reshape(slices.Insert(x.Shape(), at, 1)...)
}

// Transpose reorders the axes: axis i of the result is axis order[i] of x.
// With no order it swaps the last two.
func (x Value) Transpose(order ...int) Value {
	axes := make([]int, len(order))
	for i, axis := range order {
		axes[i] = x.axis(axis)
	}
	if rank := x.rank(); len(order) == 0 && rank >= 2 {
		for axis := range rank - 2 {
			axes = append(axes, axis)
		}
		axes = append(axes, rank-1, rank-2)
	}
	if x.isWeight() && x.rank() == 2 && slices.Equal(axes, []int{1, 0}) {
		return x.g.Weight(derive.Transpose(x.v.Source))
	}
	return x.apply(op.Transpose{Order: axes})
}

// Slice keeps the indices from start up to, but not including, end along an axis.
func (x Value) Slice(axis, start, end int) Value {
	return x.apply(op.Slice{Axis: x.axis(axis), Start: start, End: end})
}

// Concat joins x and the others along an axis.
func (x Value) Concat(axis int, others ...Value) Value {
	return x.apply(op.Concat{Axis: x.axis(axis)}, others...)
}

// Pad lengthens an axis of an F32 value at its start and its end, with fill.
func (x Value) Pad(axis, before, after int, fill float32) Value {
	return x.apply(op.Pad{Axis: x.axis(axis), Before: before, After: after, Fill: fill})
}

// Gather picks entries along an axis, as NumPy's take does: the axes of the I32
// indices replace that axis. Along axis 0 of a weight, it looks up embeddings.
// An index that is negative or too large fails the run with [backend.ErrIndex].
func (x Value) Gather(axis int, indices Value) Value {
	return x.apply(op.Gather{Axis: x.axis(axis)}, indices)
}

// Scatter returns x with the entries at a vector of I32 indices along an axis
// replaced, as PyTorch's index_copy does. Of two equal indices the later wins.
func (x Value) Scatter(axis int, indices, entries Value) Value {
	return x.apply(op.Scatter{Axis: x.axis(axis)}, indices, entries)
}
