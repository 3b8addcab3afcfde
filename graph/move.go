package graph

import (
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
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
	switch inner := x.operandOf(op.Reshape{}); {
	case slices.Equal(sizes, x.v.Shape) && x.v.State == nil:
		return x
	case inner.v != nil && sizes.Elements() == x.v.Shape.Elements():
		return inner.Reshape(sizes...)
	}
	return x.apply(op.Reshape{Shape: sizes})
}

// operandOf returns what x was made from, if that was by an op like o and is not a
// state, which may have changed since.
func (x Value) operandOf(o op.Op) Value {
	if x.g == nil {
		return Value{}
	}
	if n := x.g.producer[x.v]; n != nil && reflect.TypeOf(n.Op) == reflect.TypeOf(o) && n.In[0].State == nil {
		return Value{x.g, n.In[0]}
	}
	return Value{}
}

// Squeeze removes an axis of size 1.
func (x Value) Squeeze(axis int) Value {
	if x.Size(axis) != 1 || x.varies(axis) {
		return x.g.fail(fmt.Errorf("Squeeze(%v): axis %d must have the fixed size 1", x, axis))
	}
	return x.Reshape(slices.Delete(x.Shape(), x.axis(axis), x.axis(axis)+1)...)
}

// Expand broadcasts x against a shape, as adding zeros of that shape would.
// The first size may be a Dim, and -1 keeps a size.
func (x Value) Expand(shape ...int) Value {
	if x.v == nil {
		return x.apply(op.Reshape{})
	}
	ones := func(n int) []int { return slices.Repeat([]int{1}, max(n, 0)) }
	y := x.Reshape(append(ones(len(shape)-x.rank()), x.Shape()...)...)
	for i, size := range slices.Backward(shape) {
		if size != 1 && size != -1 && size != y.Size(i-len(shape)) {
			// Either choice gives y: only the condition's shape matters.
			y = x.g.Range(size).Reshape(append([]int{-1}, ones(len(shape)-1-i)...)...).Where(y, y)
		}
	}
	return y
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
	o := op.Transpose{Order: axes}
	if !x.accepts(o) {
		return x.apply(o)
	}
	if inner := x.operandOf(o); inner.v != nil {
		for i, axis := range axes {
			axes[i] = x.g.producer[x.v].Op.(op.Transpose).Order[axis]
		}
		x = inner
	}
	if slices.IsSorted(axes) {
		return x.Reshape(x.Shape()...)
	}
	return x.apply(o)
}

// accepts reports whether x and the others are valid operands of o.
func (x Value) accepts(o op.Op, others ...Value) bool {
	in, err := x.g.operands(o, append([]Value{x}, others...))
	if err == nil {
		_, err = op.NewNode(o, in...)
	}
	return err == nil
}

// Slice keeps the indices from start up to, but not including, end along an axis.
// A slice of a quantized weight stays quantized, unless it cuts through blocks.
func (x Value) Slice(axis, start, end int) Value {
	o := op.Slice{Axis: x.axis(axis), Start: start, End: end}
	if start == 0 && end == x.Size(axis) && x.accepts(o) {
		return x.Reshape(x.Shape()...)
	}
	return x.apply(o)
}

// SliceStep keeps every step'th index from start on, as long as it is before end.
// A negative step goes down, and end may then be -1.
func (x Value) SliceStep(axis, start, end, step int) Value {
	low, high := start, end
	if step < 0 {
		low, high = end+1, start+1
	}
	if step == 0 || x.varies(axis) || low < 0 || low >= high || high > x.Size(axis) {
		return x.g.fail(fmt.Errorf("SliceStep(%v): [%d:%d:%d] is empty or outside the fixed axis %d", x, start, end, step, axis))
	}
	count := (high-low-1)/max(step, -step) + 1
	if step == 1 || count == 1 {
		return x.Slice(axis, start, start+count)
	}
	indices := x.g.Range(count)
	return x.Gather(axis, indices.Mul(indices.number(step)).Add(indices.number(start)))
}

// Flip reverses an axis.
func (x Value) Flip(axis int) Value { return x.SliceStep(axis, x.Size(axis)-1, -1, -1) }

// Split cuts an axis into parts of the given sizes, which must add up to its own.
func (x Value) Split(axis int, sizes ...int) []Value {
	parts, start := make([]Value, len(sizes)), 0
	for i, size := range sizes {
		parts[i], start = x.Slice(axis, start, start+size), start+size
	}
	if start != x.Size(axis) {
		x.g.fail(fmt.Errorf("Split(%v): the sizes %v do not add up to that of axis %d", x, sizes, axis))
	}
	return parts
}

// Concat joins x and the others along an axis.
func (x Value) Concat(axis int, others ...Value) Value {
	return x.apply(op.Concat{Axis: x.axis(axis)}, others...)
}

// Pad lengthens an axis at its start and its end, with fill.
func (x Value) Pad(axis, before, after int, fill float32) Value {
	if x.Type() != tensor.I32 {
		return x.apply(op.Pad{Axis: x.axis(axis), Before: before, After: after, Fill: fill})
	}
	if f := float64(fill); f != math.Trunc(f) || f < math.MinInt32 || f > math.MaxInt32 {
		return x.g.fail(fmt.Errorf("Pad(%v): I32 cannot hold %v", x, fill))
	}
	y := x.PadWith(axis, before, after, PadEdge)
	if y.v == nil {
		return y
	}
	inside := x.g.orFilled(Value{}, 1, x.Size(axis)).Pad(0, before, after, 0).Cast(tensor.I32)
	return inside.Reshape(append([]int{-1}, slices.Repeat([]int{1}, x.rank()-1-x.axis(axis))...)...).Where(y, x.number(int(fill)))
}

// A PadMode says where [Value.PadWith] takes its elements from. The examples pad 1 2 3 by two.
type PadMode uint8

// The modes of padding.
const (
	PadReflect PadMode = iota // 3 2 1 2 3 2 1
	PadEdge                   // 1 1 1 2 3 3 3
	PadWrap                   // 2 3 1 2 3 1 2
)

// PadWith lengthens an axis at its start and its end with its own elements.
func (x Value) PadWith(axis, before, after int, mode PadMode) Value {
	size := x.Size(axis)
	if size == 0 || x.varies(axis) || min(before, after) < 0 || mode > PadWrap {
		return x.g.fail(fmt.Errorf("PadWith(%v): give a fixed axis, lengths that are not negative and a PadMode, not %d, %d, %d and %d", x, axis, before, after, mode))
	}
	margin := func(first, count int) Value {
		i := x.g.Range(count)
		switch i = i.Add(i.number(first)); mode {
		case PadReflect:
			last := i.number(size - 1)
			i = last.Sub(i.Mod(last.Add(last)).Sub(last).Abs())
		case PadEdge:
			i = i.Maximum(i.number(0)).Minimum(i.number(size - 1))
		case PadWrap:
			i = i.Mod(i.number(size))
		}
		return x.Gather(axis, i)
	}
	parts := []Value{x}
	if before > 0 {
		parts = []Value{margin(-before, before), x}
	}
	if after > 0 {
		parts = append(parts, margin(size, after))
	}
	return parts[0].Concat(axis, parts[1:]...)
}
