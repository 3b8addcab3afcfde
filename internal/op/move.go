package op

import (
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Reshape gives the same elements another shape. A varying axis stays the
// leading one. It is also how a program copies a value.
type Reshape struct{ Shape tensor.Shape }

func (o Reshape) infer(in []*Value) []*Value {
	x := in[0]
	needComputed(x)
	_, err := x.Type.Size(o.Shape)
	need(err == nil && o.Shape.Elements() == x.Shape.Elements(), "%v cannot be reshaped to %v", x, o.Shape)
	need(x.Dim == nil || len(o.Shape) > 0 && o.Shape[0] == x.Shape[0], "%v does not keep the varying axis", o.Shape)
	return result(x.Type, x.Dim, o.Shape...)
}

func (Reshape) splits(n *Node) (splits []Split) {
	from, to := n.In[0].Shape, n.Out[0].Shape
	for i := range from {
		for j := range to {
			// Two axes cut the same elements if as many come before each.
			if units := CommonUnits(from[i], to[j]); units > 1 && from[:i].Elements() == to[:j].Elements() {
				splits = append(splits, Split{[]int{i}, j, units})
			}
		}
	}
	return splits
}

// An axis that becomes two or more has a section for each entry of the first.
func (Reshape) sectionedSplits(n *Node) (splits []Sectioned) {
	from, to := n.In[0].Shape, n.Out[0].Shape
	for i := range from {
		for j := range len(to) - 1 {
			if to[j] > 1 && from[i]%to[j] == 0 && from[:i].Elements() == to[:j].Elements() {
				splits = append(splits, Sectioned{Split{[]int{i}, j + 1, CommonUnits(from[i]/to[j], to[j+1])}, []int{to[j], 1}})
			}
		}
	}
	return splits
}

func (Reshape) eval(in, out []Array) { copy(out[0].Data, in[0].Data) }

// Transpose reorders axes: axis i of the result is axis Order[i] of the operand.
// A varying axis stays the leading one.
type Transpose struct{ Order []int }

func (o Transpose) infer(in []*Value) []*Value {
	x := in[0]
	needComputed(x)
	need(len(o.Order) == len(x.Shape), "the order %v must name each axis", o.Order)
	shape := make(tensor.Shape, len(x.Shape))
	for i, axis := range o.Order {
		needAxis(x, axis)
		need(slices.Index(o.Order, axis) == i, "the order %v repeats axis %d", o.Order, axis)
		shape[i] = x.Shape[axis]
	}
	need(x.Dim == nil || o.Order[0] == 0, "the order %v moves the varying axis", o.Order)
	return result(x.Type, x.Dim, shape...)
}

func (o Transpose) splits(n *Node) (splits []Split) {
	for to, from := range o.Order {
		splits = append(splits, Split{[]int{from}, to, n.In[0].Shape[from]})
	}
	return splits
}

func (o Transpose) eval(in, out []Array) {
	from := make([]int, len(o.Order))
	for i, index := range indices(out[0].Shape) {
		for j, axis := range o.Order {
			from[axis] = index[j]
		}
		out[0].Data[i] = *in[0].at(from...)
	}
}

// Slice keeps the indices from Start up to End along a fixed axis.
type Slice struct{ Axis, Start, End int }

func (o Slice) infer(in []*Value) []*Value {
	x := in[0]
	needComputed(x)
	needFixedAxis(x, o.Axis)
	need(0 <= o.Start && o.Start < o.End && o.End <= x.Shape[o.Axis],
		"[%d:%d] is empty or outside axis %d", o.Start, o.End, o.Axis)
	return result(x.Type, x.Dim, withAxis(x.Shape, o.Axis, o.End-o.Start)...)
}

func (o Slice) splits(n *Node) []Split { return across(n, o.Axis, 1) }

func (o Slice) eval(in, out []Array) {
	for i, index := range indices(out[0].Shape) {
		index[o.Axis] += o.Start
		out[0].Data[i] = *in[0].at(index...)
	}
}

// Concat joins one or more values along a fixed axis.
type Concat struct{ Axis int }

func (o Concat) infer(in []*Value) []*Value {
	first, total := in[0], 0
	needComputed(first)
	needFixedAxis(first, o.Axis)
	for _, x := range in {
		needRank(len(first.Shape), x)
		needShape(x, first.Type, first.Dim, withAxis(first.Shape, o.Axis, x.Shape[o.Axis])...)
		total += x.Shape[o.Axis]
	}
	return result(first.Type, first.Dim, withAxis(first.Shape, o.Axis, total)...)
}

func (o Concat) splits(n *Node) []Split { return across(n, o.Axis, len(n.In)) }

func (o Concat) eval(in, out []Array) {
	start := 0
	for _, x := range in {
		for i, index := range indices(x.Shape) {
			index[o.Axis] += start
			*out[0].at(index...) = x.Data[i]
		}
		start += x.Shape[o.Axis]
	}
}

// Pad lengthens a fixed axis of an F32 value at both ends, with Fill.
type Pad struct {
	Axis, Before, After int
	Fill                float32
}

func (o Pad) infer(in []*Value) []*Value {
	x := in[0]
	needType(tensor.F32, x)
	needFixedAxis(x, o.Axis)
	needRange("padding", 0, o.Before, o.After)
	return result(x.Type, x.Dim, withAxis(x.Shape, o.Axis, o.Before+x.Shape[o.Axis]+o.After)...)
}

func (o Pad) splits(n *Node) []Split { return across(n, o.Axis, 1) }

func (o Pad) eval(in, out []Array) {
	for i := range out[0].Data {
		out[0].Data[i] = float64(o.Fill)
	}
	for i, index := range indices(in[0].Shape) {
		index[o.Axis] += o.Before
		*out[0].at(index...) = in[0].Data[i]
	}
}
