package graph

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Range returns the I32 vector 0, 1, ... n-1. n may be a Dim that an input has.
func (g *Graph) Range(n int) Value {
	if dim, _ := g.resolve([]int{n}); dim != nil {
		ones := g.ones(dim)
		return ones.CumSum(0).Sub(ones)
	}
	if n < 1 || n > math.MaxInt32 {
		return g.fail(fmt.Errorf("a size of %d is not from 1 to %d", n, math.MaxInt32))
	}
	return g.Weight(derive.Range(n))
}

// Len returns the size of an axis in each run, as an I32 with no axes.
// [Value.Size] gives only the maximum of a varying one.
func (x Value) Len(axis int) Value {
	switch {
	case x.Size(axis) == 0 || x.Size(axis) > math.MaxInt32:
		return x.g.fail(fmt.Errorf("Len(%v): there is no axis %d whose size fits an I32", x, axis))
	case x.varies(axis):
		return x.g.ones(x.v.Dim).Sum(0)
	}
	return Const(x.g, []int32{int32(x.Size(axis))})
}

// ones returns an I32 vector as long as a Dim. Only an input knows that length.
func (g *Graph) ones(dim *op.Dim) Value {
	i := slices.IndexFunc(g.inputs, func(v *op.Value) bool { return v.Dim == dim })
	if i < 0 {
		return g.fail(errors.New("no input has the Dim yet"))
	}
	column := Value{g, g.inputs[i]}.Reshape(dim.Max, -1).Slice(1, 0, 1).Squeeze(1)
	return column.Less(column).Not() // nothing is less than itself, not even NaN
}

// Uniform returns random F32 numbers in [0, 1). They depend only on their places and
// on the seed, an I32 with no axes, and are the same on every device. For new numbers
// in each run, make the seed an input. The first size may be a Dim.
func (g *Graph) Uniform(seed Value, shape ...int) Value { return seed.random(g.count(shape)) }

// Normal is like [Graph.Uniform], for the standard normal distribution.
func (g *Graph) Normal(seed Value, shape ...int) Value {
	// The Box-Muller transform takes two numbers for each.
	counters := g.count(shape)
	radius := g.Scalar(1).Sub(seed.random(counters)).Log().Scale(-2).Sqrt()
	return radius.Mul(seed.random(counters.number(-1).Sub(counters)).Scale(2 * math.Pi).Cos())
}

func (x Value) random(counters Value) Value {
	if x.rank() != 0 || x.Type() != tensor.I32 {
		return counters.g.fail(fmt.Errorf("the seed %v must be an I32 with no axes", x))
	}
	return counters.g.apply(op.Map{Func: op.Uniform}, []Value{x, counters})[0]
}

// count numbers the elements of a shape.
func (g *Graph) count(shape []int) Value {
	v, err := g.declare(tensor.I32, shape)
	switch {
	case err != nil:
		return g.fail(err)
	case v.Dim == nil || v.Shape.Elements() > math.MaxInt32:
		return g.Range(v.Shape.Elements()).Reshape(shape...)
	}
	row := v.Shape[1:].Elements()
	first := g.Range(shape[0]).Unsqueeze(1)
	return first.Mul(first.number(row)).Add(g.Range(row)).Reshape(shape...)
}
