package op

import (
	"slices"

	"github.com/heddle/heddle/tensor"
)

// Gather picks entries along an axis, as NumPy's take does. Its operands are a
// table and I32 indices, whose axes replace that axis. A negative index, or one
// past the run's size of the axis, fails the run.
//
// A weight of two axes that is gathered along axis 0, an embedding, may be of
// any float or block type. The result is then F32.
type Gather struct{ Axis int }

func (o Gather) infer(in []*Value) []*Value {
	table, picks := in[0], in[1]
	needAxis(table, o.Axis)
	needType(tensor.I32, picks)
	t := table.Type
	if KeepsFileType(o, 0, table) {
		t = tensor.F32
	} else {
		needComputed(table)
	}
	dim := picks.Dim
	if o.Axis > 0 {
		need(picks.Dim == nil, "varying indices must pick along axis 0")
		dim = table.Dim
	}
	return result(t, dim, slices.Concat(table.Shape[:o.Axis], picks.Shape, table.Shape[o.Axis+1:])...)
}

func (o Gather) splits(n *Node) (splits []Split) {
	for axis, size := range n.In[0].Shape {
		if axis < o.Axis {
			splits = append(splits, Split{cutting(n, axis), axis, size})
		} else if axis > o.Axis {
			splits = append(splits, Split{cutting(n, axis), axis + len(n.In[1].Shape) - 1, size})
		}
	}
	return splits
}

func (o Gather) eval(in, out []Array) {
	outer, size, inner := Around(in[0].Shape, o.Axis)
	picks := in[1].Data
	for i := range outer {
		for j, pick := range picks {
			from := (i*size + checkIndex(pick, size)) * inner
			copy(out[0].Data[(i*len(picks)+j)*inner:], in[0].Data[from:from+inner])
		}
	}
}

// KeepsFileType reports whether o takes v, as the given operand, in any float or
// block type. Every other float weight reaches a backend as F32.
func KeepsFileType(o Op, operand int, v *Value) bool {
	if v.Source == nil || v.Type == tensor.I32 {
		return false
	}
	switch o := o.(type) {
	case Linear:
		return len(v.Shape) == 2 && operand == 1
	case Gather:
		return len(v.Shape) == 2 && operand == 0 && o.Axis == 0
	case HeadLinear:
		return len(v.Shape) == 3 && operand == 1
	case Experts:
		return len(v.Shape) == 3 && ExpertsGate <= operand && operand <= ExpertsDown
	}
	return false
}

// Scatter is the inverse of [Gather]. Its operands are a value, a vector of I32
// indices and the entries that replace those of the value along the axis.
// Of two equal indices the later one wins.
type Scatter struct{ Axis int }

func (o Scatter) infer(in []*Value) []*Value {
	x, picks, entries := in[0], in[1], in[2]
	needComputed(x)
	needAxis(x, o.Axis)
	needType(tensor.I32, picks)
	needRank(1, picks)
	dim := picks.Dim
	if o.Axis > 0 {
		need(picks.Dim == nil, "varying indices must pick along axis 0")
		dim = x.Dim
	}
	needShape(entries, x.Type, dim, withAxis(x.Shape, o.Axis, picks.Shape[0])...)
	return like(x)
}

func (o Scatter) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	outer, size, inner := Around(in[0].Shape, o.Axis)
	picks := in[1].Data
	for i := range outer {
		for j, pick := range picks {
			from := (i*len(picks) + j) * inner
			copy(out[0].Data[(i*size+checkIndex(pick, size))*inner:], in[2].Data[from:from+inner])
		}
	}
}

// GatherElements picks single elements along an axis, as PyTorch's gather does. Its
// operands are a value and I32 indices, whose other axes are the value's. The result
// has the indices' shape.
type GatherElements struct{ Axis int }

func (o GatherElements) infer(in []*Value) []*Value {
	x, picks := in[0], in[1]
	needComputed(x)
	needAxis(x, o.Axis)
	needRank(len(x.Shape), picks)
	dim := x.Dim
	if o.Axis == 0 {
		dim = picks.Dim
	}
	needShape(picks, tensor.I32, dim, withAxis(x.Shape, o.Axis, picks.Shape[o.Axis])...)
	return result(x.Type, dim, picks.Shape...)
}

func (o GatherElements) eval(in, out []Array) {
	for i := range in[1].Data {
		out[0].Data[i] = *in[0].picked(o.Axis, in[1], i)
	}
}

// picked returns the element that the i'th of the indices names.
func (a Array) picked(axis int, picks Array, i int) *float64 {
	_, size, inner := Around(a.Shape, axis)
	layer := i / inner / picks.Shape[axis]
	return &a.Data[(layer*size+checkIndex(picks.Data[i], size))*inner+i%inner]
}

// ScatterElements is the inverse of [GatherElements]. Its third operand holds an update
// for each index, which Func (Add, Mul, Min or Max) combines with the element. With
// Identity it replaces the element, and of two equal indices the later one wins.
type ScatterElements struct {
	Axis int
	Func Func
}

func (o ScatterElements) infer(in []*Value) []*Value {
	need(o.Func == Identity || combines(o.Func), "%v does not combine elements", o.Func)
	updates := GatherElements{o.Axis}.infer(in)[0]
	needShape(in[2], updates.Type, updates.Dim, updates.Shape...)
	return like(in[0])
}

func (o ScatterElements) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	combine := o.Func.on(in[0].Type)
	for i, update := range in[2].Data {
		element := out[0].picked(o.Axis, in[1], i)
		*element = combine(update, *element, 0)
	}
}

// Store overwrites an F32 or I32 state in place and gives its next version.
// Its operands are the state and the new contents or, with Rows, those of a
// [Scatter] along axis 0. The new contents never share the state's memory.
type Store struct{ Rows bool }

func (o Store) infer(in []*Value) []*Value {
	state := in[0]
	need(state.State != nil, "%v is not a state", state)
	needComputed(state)
	if o.Rows {
		Scatter{}.infer(in)
	} else {
		needShape(in[1], state.Type, nil, state.Shape...)
	}
	return nextVersion(state)
}

func (o Store) eval(in, out []Array) {
	if o.Rows {
		Scatter{}.eval(in, out)
	} else {
		copy(out[0].Data, in[1].Data)
	}
}
