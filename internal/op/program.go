package op

import (
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/tensor"
)

// A Program is the work of one device.
//
// Its inputs, outputs, weights and states are distinct values, and each lives in
// a buffer of its own. Every other value belongs to the backend, which may lay
// it out as it likes or never store it.
type Program struct {
	Dims    []*Dim
	Inputs  []*Value
	Outputs []*Value // each is computed by a node, and may feed later nodes
	Weights []*Value // each is one operand of one node; several may share a Source
	States  []*Value // the first version of each
	Nodes   []*Node  // in an order that respects values and the versions of states

	// Streamed has the weights that stay in a host device's buffer, with the layout that they have there.
	Streamed map[*Value]string

	Precision Precision

	// BatchDependent lets the rounding of a row's result depend on the number of rows.
	BatchDependent bool
}

// Precision says which products may round their operands to 16 bits. Such a product
// keeps F32's range, and adds in F32. A backend may always be more precise.
type Precision uint8

// The precisions.
const (
	PrecisionOfWeights Precision = iota // those with a 16-bit or quantized weight
	PrecisionFull                       // none; package graph then gives every product an F32 weight
	PrecisionHalf                       // all, attention and convolution included
)

// Bound returns the values that live in buffers.
func (p *Program) Bound() []*Value {
	return slices.Concat(p.Inputs, p.Outputs, p.Weights, p.States)
}

// A Dim is a size that is chosen for each run, from 0 to Max.
type Dim struct {
	Index int // into a program's Dims and a run's counts
	Max   int
}

// CheckCounts reports counts that a program's dimensions do not allow.
func CheckCounts(dims []*Dim, counts []int) error {
	if len(counts) != len(dims) {
		return fmt.Errorf("the program has %d dimensions, but the run gives %d counts", len(dims), len(counts))
	}
	for i, count := range counts {
		if count < 0 || count > dims[i].Max {
			return fmt.Errorf("a count of %d is not between 0 and its maximum of %d", count, dims[i].Max)
		}
	}
	return nil
}

// A Value is an operand or a result.
type Value struct {
	Type   tensor.Type
	Shape  tensor.Shape  // with a varying axis at its maximum
	Dim    *Dim          // set if the leading axis varies; rows past the count hold nothing
	Source tensor.Source // set for a weight
	State  *Value        // set for each version of a state: the first, whose memory all share
	Opaque bool          // set for the first version of a state that only its device can interpret
	Origin Origin
}

// An Origin says where a value came from, for errors and profiles.
type Origin struct {
	Name string
	Line string // such as "main.go:31"
}

// IsOpaque reports whether v is a version of a cache, a matrix or a recurrent state.
func IsOpaque(v *Value) bool { return v.State != nil && v.State.Opaque }

// MaxRank is the most axes that a value may have.
const MaxRank = 6

// Validate reports a shape that no backend has to handle.
func (v *Value) Validate() error {
	if _, err := v.Type.Size(v.storedShape()); err != nil {
		return err
	}
	if len(v.Shape) > MaxRank {
		return fmt.Errorf("shape %v has more than %d axes", v.Shape, MaxRank)
	}
	if v.Shape.Elements() == 0 {
		return fmt.Errorf("only a varying axis may be empty, but the shape is %v", v.Shape)
	}
	return nil
}

// Bytes returns the size of v at its largest, in row-major order.
func (v *Value) Bytes() int64 {
	return int64(v.storedShape().Elements() / v.Type.BlockSize() * v.Type.BlockBytes())
}

// Size returns the size of an axis in a run with the given counts.
func (v *Value) Size(axis int, counts []int) int {
	if axis == 0 && v.Dim != nil {
		return counts[v.Dim.Index]
	}
	return v.Shape[axis]
}

// Elements returns the number of elements in a run with the given counts.
func (v *Value) Elements(counts []int) int {
	if v.Dim == nil {
		return v.Shape.Elements()
	}
	return counts[v.Dim.Index] * v.Shape[1:].Elements()
}

// Rows returns the product of all axes but the last, in a run with the given counts.
func (v *Value) Rows(counts []int) int { return v.Elements(counts) / v.Shape.RowLength() }

// Around is the function [Around] for a run with the given counts.
func (v *Value) Around(axis int, counts []int) (outer, size, inner int) {
	outer, _, inner = Around(v.Shape, axis)
	if axis > 0 {
		outer = v.Size(0, counts) * v.Shape[1:axis].Elements()
	}
	return outer, v.Size(axis, counts), inner
}

// ShapeAt returns the shape in a run with the given counts.
func (v *Value) ShapeAt(counts []int) tensor.Shape {
	shape := slices.Clone(v.Shape)
	if v.Dim != nil {
		shape[0] = counts[v.Dim.Index]
	}
	return shape
}

// String gives any name, the type and the shape, as in "pixels F32[≤64 784]".
func (v *Value) String() string {
	shape := fmt.Sprint([]int(v.Shape))
	if v.Dim != nil {
		shape = strings.Replace(shape, "[", "[≤", 1)
	}
	return strings.TrimPrefix(v.Origin.Name+" "+v.Type.String()+shape, " ")
}
