package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A Value is a tensor as ONNX sees it: constant, or computed by the graph that is
// being built. It does not change once a translation has returned it.
type Value struct {
	Type   proto.Type
	Shape  tensor.Shape
	Source tensor.Source // of a constant, in any type of the same kind; every empty value has one

	x    graph.Value // of the others
	from *call       // for the patterns that look back
}

// Constant returns a value whose elements are known.
func Constant(t proto.Type, src tensor.Source) *Value {
	return &Value{Type: t, Shape: src.Shape(), Source: src}
}

// Computed returns a value of a graph, which may have folded it into a constant.
func Computed(t proto.Type, x graph.Value) *Value {
	if src := x.Source(); src != nil {
		return Constant(t, src)
	}
	return &Value{Type: t, Shape: x.Shape(), x: x}
}

// Integer returns a constant with no axes.
func Integer(t proto.Type, x int64) *Value { return hostValue(t, []int64{x}) }

func hostValue[E int64 | float32](t proto.Type, data []E, shape ...int) *Value {
	return Constant(t, must(tensor.New(data, shape...)))
}

func vector(sizes []int) *Value {
	return hostValue(proto.Int64, convert[int64](sizes), len(sizes))
}

func empty(t proto.Type, shape tensor.Shape) *Value {
	return Constant(t, must(tensor.FromBytes(t.Storage(), nil, shape...)))
}

func convert[To, From int | int32 | int64 | float32](from []From) []To {
	to := make([]To, len(from))
	for i, x := range from {
		to[i] = To(x)
	}
	return to
}

// IsEmpty reports whether v has no elements.
func (v *Value) IsEmpty() bool { return v.Shape.Elements() == 0 }

// smallElements bounds the constants that are computed on the host.
const smallElements = 1 << 12

// IsSmall reports whether v is a constant that is cheap to keep and to compute with.
func (v *Value) IsSmall() bool { return v.Source != nil && v.Shape.Elements() <= smallElements }

// MaxHostElements bounds the tensors that the host reads or makes.
const MaxHostElements = 1 << 27

// InMemory returns a constant's elements, which the caller must not change.
func (v *Value) InMemory() (t *tensor.Tensor, err error) {
	err = catch(func() { t = v.tensor(v.Source.Type()) })
	return t, err
}

func (v *Value) tensor(t tensor.Type) *tensor.Tensor {
	need(v.Source != nil, "the elements of %v%v are needed before they are computed", v.Type, v.Shape)
	own, inMemory := v.Source.(*tensor.Tensor)
	if !inMemory {
		hostSize(v.Shape)
		own = must(tensor.Read(v.Source)) // in one read, since each computes a folded constant anew
	}
	if own.Type() == t {
		return own
	}
	return must(tensor.Read(must(quant.Convert(own, t))))
}

func hostSize(shape tensor.Shape) int {
	n := must(tensor.U8.Size(shape))
	need(n <= MaxHostElements, "the shape %v has more than %d elements", shape, MaxHostElements)
	return int(n)
}

// wide returns the type in which the host computes with v.
func (v *Value) wide() tensor.Type {
	if v.Type.IsFloat() {
		return tensor.F32
	}
	return tensor.I64
}

// int64s and floats return elements that the caller must not change.
func (v *Value) int64s() []int64 {
	if v.Type.IsFloat() {
		return convert[int64](v.floats())
	}
	return must(tensor.Data[int64](v.tensor(tensor.I64)))
}

func (v *Value) floats() []float32 { return must(tensor.Data[float32](v.tensor(tensor.F32))) }

func (v *Value) ints() []int { return convert[int](v.int64s()) }

// Int returns the only element of a constant.
func (v *Value) Int() (x int64, err error) {
	err = catch(func() { x = only(v.int64s()) })
	return x, err
}

func only[E any](elements []E) E {
	need(len(elements) == 1, "an input has %d elements in place of one", len(elements))
	return elements[0]
}

// number returns the element of a constant that has just one, and otherwise NaN.
func (v *Value) number() float64 {
	if v.Source == nil || v.Shape.Elements() != 1 {
		return math.NaN()
	}
	return float64(v.floats()[0])
}

func (v *Value) rank() int { return len(v.Shape) }

// as returns v under another type of the same kind.
func (v *Value) as(t proto.Type) *Value {
	if t == v.Type {
		return v
	}
	same := *v
	same.Type = t
	return &same
}

// computedType returns the type that a graph has for an ONNX type.
func computedType(t proto.Type) tensor.Type {
	if t.IsFloat() {
		return tensor.F32
	}
	return tensor.I32
}

func scalarOf(g *graph.Graph, t proto.Type, x float64) graph.Value {
	if t.IsFloat() {
		return g.Scalar(float32(x))
	}
	return graph.Const(g, []int32{int32(min(max(x, math.MinInt32), math.MaxInt32))})
}

// axisOf counts a negative axis from the end.
func axisOf(axis, rank int) int {
	need(-rank <= axis && axis < rank, "there is no axis %d among %d", axis, rank)
	return (axis + rank) % rank
}

// axesOf returns the axes in rising order.
func axesOf(axes []int, rank int) []int {
	sorted := make([]int, len(axes))
	for i, axis := range axes {
		sorted[i] = axisOf(axis, rank)
	}
	slices.Sort(sorted)
	need(len(slices.Compact(sorted)) == len(axes), "the axes %v repeat one", axes)
	return sorted
}

// count returns 0, 1, ... n-1.
func count(n int) []int {
	numbers := make([]int, hostSize(tensor.Shape{n}))
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func ones(n int) []int { return slices.Repeat([]int{1}, n) }

func withAxis(shape tensor.Shape, axis, size int) tensor.Shape {
	shape = slices.Clone(shape)
	shape[axis] = size
	return shape
}

// broadcast returns the shape that NumPy gives to a result.
func broadcast(a, b tensor.Shape) tensor.Shape {
	rank := max(len(a), len(b))
	shape := append(ones(rank-len(a)), a...)
	for i, size := range b {
		own := &shape[rank-len(b)+i]
		need(*own == size || *own == 1 || size == 1, "the shapes %v and %v do not broadcast", a, b)
		if *own == 1 {
			*own = size
		}
	}
	return shape
}

// lastly applies f with an axis moved to the end, and moves it back.
func lastly(x graph.Value, axis int, f func(graph.Value) graph.Value) graph.Value {
	return swapLast(f(swapLast(x, axis)), axis)
}

func swapLast(x graph.Value, axis int) graph.Value {
	order := count(len(x.Shape()))
	last := len(order) - 1
	if axis == last {
		return x
	}
	order[axis], order[last] = last, axis
	return x.Transpose(order...)
}

// along reshapes a vector to broadcast along one axis of a value of the given rank.
func along(x graph.Value, axis, rank int) graph.Value {
	return x.Reshape(withAxis(ones(rank-axis), 0, -1)...)
}

// plus adds an optional operand, to another.
func plus(x, y graph.Value) graph.Value {
	if x == (graph.Value{}) || y == (graph.Value{}) {
		return cmp.Or(x, y)
	}
	return x.Add(y)
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-6*math.Abs(b) }

// times leaves out a factor of 1.
func times(x graph.Value, factor float64) graph.Value {
	if near(factor, 1) {
		return x
	}
	return x.Scale(float32(factor))
}
