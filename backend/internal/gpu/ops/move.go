package ops

import (
	"encoding/binary"
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

func (l lowering) copy(from, to launch.Pointer, elements extent, w walk) {
	k := spreading(l, "move", "copy_strided", elements.bound, copyParams{from, to, elements.Count, w})
	k.Bytes = 2 * int64(elements.bound) * wordBytes
	l.Launch(k)
}

// copyAll makes the result a copy of v.
func (l lowering) copyAll(v *op.Value) {
	if from := address(l, v); from != l.out(0) {
		l.copy(from, l.out(0), l.elements(v), newWalk([]int{v.Shape.Elements()}, []int{1}, []int{1}))
	}
}

func (l lowering) transpose(o op.Transpose) {
	x, y := l.In[0], l.Out[0]
	strides, permuted := op.BroadcastStrides(x.Shape, len(x.Shape)), make([]int, len(x.Shape))
	for i, axis := range o.Order {
		permuted[i] = strides[axis]
	}
	l.copy(l.in(0), l.out(0), l.elements(y), newWalk(y.Shape, permuted, op.BroadcastStrides(y.Shape, len(y.Shape))))
}

// A band is the part of a value from some index on along an axis: its first
// element, and its strides before the axis and from it on.
type band struct {
	first   launch.Pointer
	strides []int
}

func (l lowering) band(v *op.Value, axis, start int) band {
	_, size, inner := op.Around(v.Shape, axis)
	return band{address(l, v).Add(start * inner * wordBytes), []int{size * inner, 1}}
}

// copyBand copies width indices along an axis into the result, from start on.
func (l lowering) copyBand(from band, axis, start, width int) {
	if width == 0 {
		return
	}
	y := l.Out[0]
	outer, _, inner := op.Around(y.Shape, axis)
	to := l.band(y, axis, start)
	l.copy(from.first, to.first, l.axes(y, 0, axis).times(width*inner), newWalk([]int{outer, width * inner}, from.strides, to.strides))
}

func (l lowering) slice(o op.Slice) {
	l.copyBand(l.band(l.In[0], o.Axis, o.Start), o.Axis, 0, o.End-o.Start)
}

func (l lowering) concat(o op.Concat) {
	start := 0
	for _, x := range l.In {
		l.copyBand(l.band(x, o.Axis, 0), o.Axis, start, x.Shape[o.Axis])
		start += x.Shape[o.Axis]
	}
}

func (l lowering) pad(o op.Pad) {
	fill := band{l.Constant(binary.LittleEndian.AppendUint32(nil, math.Float32bits(o.Fill))), []int{0, 0}}
	size := l.In[0].Shape[o.Axis]
	l.copyBand(fill, o.Axis, 0, o.Before)
	l.copyBand(l.band(l.In[0], o.Axis, 0), o.Axis, o.Before, size)
	l.copyBand(fill, o.Axis, o.Before+size, o.After)
}

// picking returns the launch of a gather or a scatter, whose second operand holds the indices.
func (l lowering) picking(kernel string, table, entries *op.Value, axis int, winners launch.Pointer) launch.Launch {
	elements := l.elements(entries)
	k := spreading(l, "move", kernel, elements.bound, pickParams{
		address(l, table), address(l, entries), l.in(1), winners,
		elements.Count, l.elements(l.In[1]).Count, l.axis(table, axis).Count,
		newDivisor(table.Shape[axis+1:].Elements()), l.indexFault(),
	})
	k.Bytes = 2 * int64(elements.bound) * wordBytes
	return k
}

func (l lowering) gather(o op.Gather) { l.Launch(l.picking("gather", l.In[0], l.Out[0], o.Axis, 0)) }

// scatter puts the entries into a result that already holds everything else.
func (l lowering) scatter(axis int) {
	k := l.picking("scatter", l.Out[0], l.In[2], axis, l.Scratch(l.Out[0].Shape[axis]*wordBytes))
	l.Launch(looping(l, "move", "elect_picks", 1, l.threadsFor(l.elements(l.In[1]).bound), k.Params))
	l.Launch(k)
}

func (l lowering) store(o op.Store) {
	if o.Rows {
		l.scatter(0)
	} else {
		l.copyAll(l.In[1])
	}
}
