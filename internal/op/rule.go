package op

import (
	"slices"

	"github.com/heddle/heddle/tensor"
)

// The clauses that shape rules share.

func result(t tensor.Type, dim *Dim, shape ...int) []*Value {
	return []*Value{{Type: t, Dim: dim, Shape: slices.Clone(shape)}}
}

func like(v *Value) []*Value { return result(v.Type, v.Dim, v.Shape...) }

func nextVersion(state *Value) []*Value {
	return []*Value{{Type: state.Type, Shape: state.Shape, State: state.State}}
}

func withAxis(shape tensor.Shape, axis, size int) tensor.Shape {
	shape = slices.Clone(shape)
	shape[axis] = size
	return shape
}

func needType(t tensor.Type, values ...*Value) {
	for _, v := range values {
		need(v.Type == t, "%v must be %v", v, t)
	}
}

func needComputed(v *Value) {
	need(v.Type == tensor.F32 || v.Type == tensor.I32, "%v must be F32 or I32", v)
}

func needRank(rank int, values ...*Value) {
	for _, v := range values {
		need(len(v.Shape) == rank, "%v must have %d axes", v, rank)
	}
}

func needShape(v *Value, t tensor.Type, dim *Dim, shape ...int) {
	want := &Value{Type: t, Dim: dim, Shape: shape}
	need(v.Type == t && slices.Equal(v.Shape, shape), "%v must be %v", v, want)
	need(v.Dim == dim, "%v must have the same leading dimension as %v", v, want)
}

func needAxis(v *Value, axis int) {
	need(0 <= axis && axis < len(v.Shape), "%v has no axis %d", v, axis)
}

func needFixedAxis(v *Value, axis int) {
	needAxis(v, axis)
	need(axis > 0 || v.Dim == nil, "axis 0 of %v must be fixed", v)
}

// needRows accepts an F32 value whose last axis is fixed, and returns that axis's size.
func needRows(v *Value) int {
	needType(tensor.F32, v)
	needFixedAxis(v, max(len(v.Shape)-1, 0))
	return v.Shape.RowLength()
}

// broadcast applies NumPy's rule to all but the last skip axes of the values.
// A varying axis must come out as the leading one, and meets only itself or 1.
func broadcast(skip int, values ...*Value) (*Dim, tensor.Shape) {
	rank := 0
	for _, v := range values {
		rank = max(rank, len(v.Shape)-skip)
	}
	var dim *Dim
	shape := slices.Repeat(tensor.Shape{1}, rank)
	for _, v := range values {
		own := v.Shape[:len(v.Shape)-skip]
		for i, size := range own {
			merged := &shape[rank-len(own)+i]
			need(size == 1 || *merged == 1 || size == *merged, "sizes %d and %d do not broadcast", *merged, size)
			*merged = max(*merged, size)
		}
		if v.Dim != nil && len(own) > 0 {
			need(len(own) == rank, "the varying axis of %v must stay the leading one", v)
			dim = v.Dim
		}
	}
	for _, v := range values {
		if dim != nil && len(v.Shape)-skip == rank {
			need(v.Dim == dim || v.Dim == nil && v.Shape[0] == 1, "the leading axes must be the same dimension, or 1")
		}
	}
	return dim, shape
}

// maxAttribute bounds strides, paddings and the like, so that no shape rule overflows.
const maxAttribute = 1 << 24

func needRange(what string, least int, values ...int) {
	for _, n := range values {
		need(least <= n && n <= maxAttribute, "%s is %d, but must be from %d to %d", what, n, least, maxAttribute)
	}
}
