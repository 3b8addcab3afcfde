package ops

import (
	"slices"

	"github.com/heddle/heddle/onnx/internal/proto"
	"github.com/heddle/heddle/tensor"
)

// This file computes with constants on the host. Unlike a graph it keeps all 64
// bits of an integer, as the end of a Slice often needs, and allows empty axes.

func allSmall(values ...*Value) bool {
	return !slices.ContainsFunc(values, func(v *Value) bool { return !v.IsSmall() })
}

// reshaped returns a constant with another shape of as many elements.
func (v *Value) reshaped(shape ...int) *Value {
	return v.withBytes(v.tensor(v.wide()).Bytes(), shape)
}

func (v *Value) withBytes(data []byte, shape tensor.Shape) *Value {
	return Constant(v.Type, must(tensor.FromBytes(v.wide(), data, shape...)))
}

// take picks entries of a constant along an axis. A negative index counts from the end.
func (v *Value) take(axis int, indices []int) *Value {
	shape, size := withAxis(v.Shape, axis, len(indices)), v.Shape[axis]
	from, entry := v.tensor(v.wide()).Bytes(), v.Shape[axis+1:].Elements()*v.wide().BlockBytes()
	to := make([]byte, 0, hostSize(shape)*v.wide().BlockBytes())
	for outer := 0; len(to) < cap(to); outer++ {
		for _, i := range indices {
			need(-size <= i && i < size, "the index %d is out of range for a size of %d", i, size)
			to = append(to, from[(outer*size+(i+size)%size)*entry:][:entry]...)
		}
	}
	return v.withBytes(to, shape)
}

// joinedShape checks that values can be joined along an axis.
func joinedShape(axis int, parts []*Value) tensor.Shape {
	shape, total := withAxis(parts[0].Shape, axis, 0), 0
	for _, v := range parts {
		need(v.rank() == len(shape) && slices.Equal(withAxis(v.Shape, axis, 0), shape),
			"the shapes %v and %v cannot be joined along axis %d", parts[0].Shape, v.Shape, axis)
		total += v.Shape[axis]
	}
	return withAxis(shape, axis, total)
}

func join(axis int, parts []*Value) *Value {
	first, shape := parts[0], joinedShape(axis, parts)
	rests := make([][]byte, len(parts))
	for i, v := range parts {
		rests[i] = v.tensor(first.wide()).Bytes()
	}
	to := make([]byte, 0, hostSize(shape)*first.wide().BlockBytes())
	for len(to) < cap(to) {
		for i, v := range parts {
			n := v.Shape[axis:].Elements() * first.wide().BlockBytes()
			to, rests[i] = append(to, rests[i][:n]...), rests[i][n:]
		}
	}
	return first.withBytes(to, shape)
}

// expanded broadcasts a constant to a shape.
func (v *Value) expanded(shape tensor.Shape) *Value {
	if v.rank() < len(shape) {
		v = v.reshaped(append(ones(len(shape)-v.rank()), v.Shape...)...)
	}
	for axis, size := range shape {
		if v.Shape[axis] != size {
			v = v.take(axis, make([]int, size))
		}
	}
	return v
}

// mapSmall applies f to the elements of small integer constants, with broadcasting.
// It returns nil for other operands.
func mapSmall(result proto.Type, operands []*Value, f func(x []int64) int64) *Value {
	var shape tensor.Shape
	for _, v := range operands {
		if !v.IsSmall() || v.Type.IsFloat() {
			return nil
		}
		shape = broadcast(shape, v.Shape)
	}
	if shape.Elements() > smallElements || shape.Elements() == 0 {
		return nil
	}
	columns, x := make([][]int64, len(operands)), make([]int64, len(operands))
	for i, v := range operands {
		columns[i] = v.expanded(shape).int64s()
	}
	elements := make([]int64, shape.Elements())
	for i := range elements {
		for j, column := range columns {
			x[j] = column[i]
		}
		elements[i] = narrowed(result, f(x))
	}
	return hostValue(result, elements, shape...)
}

func narrowed(t proto.Type, x int64) int64 {
	if t == proto.Bool {
		return truth(x != 0)
	}
	if low, high, ok := integerRange(t); ok {
		span := int64(high - low + 1)
		return floorMod(x-int64(low), span) + int64(low)
	}
	if t == proto.Int32 {
		return int64(int32(x))
	}
	return x
}

// integerRange gives the ends of an integer type that is narrower than a graph's.
func integerRange(t proto.Type) (low, high int, ok bool) {
	ends, ok := integerRanges[t]
	return ends[0], ends[1], ok
}

var integerRanges = map[proto.Type][2]int{
	proto.Uint4: {0, 15}, proto.Int4: {-8, 7}, proto.Uint8: {0, 255}, proto.Int8: {-128, 127}, proto.Int16: {-1 << 15, 1<<15 - 1},
}

func truth(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func floorMod(a, b int64) int64 { return (a%b + b) % b }

// Entry returns the part of a constant at an index along an axis, without that axis.
func (v *Value) Entry(axis, index int) (entry *Value, err error) {
	err = catch(func() {
		axis = axisOf(axis, v.rank())
		entry = v.take(axis, []int{index}).reshaped(slices.Concat(v.Shape[:axis], v.Shape[axis+1:])...)
	})
	return entry, err
}

// Stack joins one or more constants along a new axis.
func Stack(axis int, entries []*Value) (stack *Value, err error) {
	err = catch(func() {
		axis = axisOf(axis, entries[0].rank()+1)
		parts := make([]*Value, len(entries))
		for i, v := range entries {
			parts[i] = v.reshaped(slices.Insert(slices.Clone(v.Shape), axis, 1)...)
		}
		stack = join(axis, parts)
	})
	return stack, err
}

// NoEntries is like Stack for none of a declared value.
func NoEntries(axis int, entry proto.Value) (stack *Value, err error) {
	err = catch(func() {
		need(entry.Type.Supported(), "the type of %q is not declared", entry.Name)
		var shape tensor.Shape
		for _, size := range entry.Sizes {
			shape = append(shape, max(size, 0))
		}
		stack = empty(entry.Type, slices.Insert(shape, axisOf(axis, len(shape)+1), 0))
	})
	return stack, err
}
