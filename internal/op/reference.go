package op

import (
	"fmt"
	"iter"

	"github.com/heddle/heddle/tensor"
)

// An Array is a value as the reference holds it, whatever its type.
type Array struct {
	Type  tensor.Type
	Shape tensor.Shape
	Data  []float64
}

// NewArray returns an array of zeros.
func NewArray(t tensor.Type, shape tensor.Shape) Array {
	return Array{t, shape, make([]float64, shape.Elements())}
}

// Eval computes a node's outputs in float64 and rounds each once, to its type.
// The operands are left as they are, even a state.
func Eval(n *Node, counts []int, in []Array) ([]Array, error) {
	out := make([]Array, len(n.Out))
	for i, v := range n.Out {
		out[i] = NewArray(v.Type, v.ShapeAt(counts))
	}
	if err := catch(func() { n.Op.(primitive).eval(in, out) }); err != nil {
		return nil, fmt.Errorf("%v: %w", n, err)
	}
	for _, a := range out {
		for i, x := range a.Data {
			if a.Type == tensor.I32 {
				a.Data[i] = float64(int32(int64(x)))
			} else {
				a.Data[i] = float64(float32(x))
			}
		}
	}
	return out, nil
}

// at returns the element with the given indices. They align with the last
// axes, and an axis of size 1 ignores its index, as in broadcasting.
func (a Array) at(index ...int) *float64 {
	offset := 0
	for axis, i := range index[len(index)-len(a.Shape):] {
		if size := a.Shape[axis]; size != 1 {
			offset = offset*size + i
		}
	}
	return &a.Data[offset]
}

// row returns the i-th run along the last axis.
func (a Array) row(i int) []float64 {
	n := a.Shape.RowLength()
	return a.Data[i*n : (i+1)*n]
}

func (a Array) rows() int { return len(a.Data) / a.Shape.RowLength() }

// indices yields each element's offset and indices in row-major order.
// The slice is a copy that the loop's body may change.
func indices(shape tensor.Shape) iter.Seq2[int, []int] {
	return func(yield func(int, []int) bool) {
		index := make([]int, len(shape))
		for offset := range shape.Elements() {
			for axis, rest := len(shape)-1, offset; axis >= 0; axis-- {
				index[axis], rest = rest%shape[axis], rest/shape[axis]
			}
			if !yield(offset, index) {
				return
			}
		}
	}
}

// Around splits a shape at an axis into the products before it and after it.
func Around(shape tensor.Shape, axis int) (outer, size, inner int) {
	return shape[:axis].Elements(), shape[axis], shape[axis+1:].Elements()
}

// BroadcastStrides returns the strides of a row-major shape as the last of rank
// axes, with 0 wherever it repeats.
func BroadcastStrides(shape tensor.Shape, rank int) []int {
	strides := make([]int, rank)
	for axis, size := range shape {
		if size > 1 {
			strides[rank-len(shape)+axis] = shape[axis+1:].Elements()
		}
	}
	return strides
}

func dot(a, b []float64) (sum float64) {
	for i, x := range a {
		sum += x * b[i]
	}
	return sum
}
