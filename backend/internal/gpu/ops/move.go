package ops

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// A copyAxis has a size, and strides in the source and the result.
type copyAxis struct{ size, from, to int }

// mergeAxes drops the axes of size 1, and joins neighbours that both sides step through as one.
func mergeAxes(axes []copyAxis) (merged []copyAxis) {
	for _, a := range axes {
		if last := len(merged) - 1; last >= 0 && merged[last].from == a.from*a.size && merged[last].to == a.to*a.size {
			merged[last] = copyAxis{merged[last].size * a.size, a.from, a.to}
		} else if a.size > 1 {
			merged = append(merged, a)
		}
	}
	return merged
}

func walkAxes(axes []copyAxis) Walk {
	var sizes, from, to []int
	for _, a := range axes {
		sizes, from, to = append(sizes, a.size), append(from, a.from), append(to, a.to)
	}
	return NewWalk(sizes, from, to)
}

// copy moves elements along axes, the outermost first. A source with strides of 0 must fill 16 bytes.
func (l lowering) copy(from, to launch.Pointer, elements extent, axes ...copyAxis) {
	axes = mergeAxes(axes)
	bytes, kernel, last := 2*int64(elements.bound)*wordBytes, "copy_strided", len(axes)-1
	var k launch.Launch
	if columns := slices.IndexFunc(axes, func(a copyAxis) bool { return a.from == 1 }); columns >= 0 && columns < last && fillsTiles(axes[columns], axes[last]) {
		k = l.transposing(from, to, elements, axes, columns)
	} else {
		if (from|to)%(vectorWords*wordBytes) == 0 && elements.Factor%vectorWords == 0 && inFours(axes) {
			kernel, elements = "copy_strided_by_4", elements.over(vectorWords)
			for i, a := range axes[:last] {
				axes[i] = copyAxis{a.size, a.from / vectorWords, a.to / vectorWords}
			}
			axes[last].size /= vectorWords
		}
		k = spreading(l, "move", kernel, elements.bound, copyParams{from, to, elements.Count, walkAxes(axes)})
	}
	k.Bytes = bytes
	l.Launch(k)
}

// fillsTiles reports whether matrices are large enough to transpose in tiles. Smaller ones are read through L1.
func fillsTiles(columns, rows copyAxis) bool {
	return rows.to == 1 && columns.size*rows.size >= tileElements/4
}

// inFours reports whether elements come in aligned runs of four on both sides.
func inFours(axes []copyAxis) bool {
	last := len(axes) - 1
	return last >= 0 && axes[last].size%vectorWords == 0 && axes[last].from <= 1 && axes[last].to == 1 &&
		!slices.ContainsFunc(axes[:last], func(a copyAxis) bool { return (a.from|a.to)%vectorWords != 0 })
}

// transposing returns a copy in which the source is adjacent along another axis than the last.
func (l lowering) transposing(from, to launch.Pointer, elements extent, axes []copyAxis, columnAxis int) launch.Launch {
	const usualWidth = 32
	rows, columns := axes[len(axes)-1], axes[columnAxis]
	width := min(ceilPowerOfTwo(columns.size), max(usualWidth, tileElements/ceilPowerOfTwo(rows.size)))
	rowTiles, columnTiles := launch.Blocks(rows.size, tileElements/width), launch.Blocks(columns.size, width)
	matrices := elements.over(rows.size * columns.size)
	return looping(l, "move", "transpose", matrices.bound*rowTiles*columnTiles, blockThreads, transposeParams{
		from, to, matrices.Count, walkAxes(slices.Delete(axes[:len(axes)-1], columnAxis, columnAxis+1)), NewDivisor(rowTiles), NewDivisor(columnTiles),
		uint32(rows.size), uint32(columns.size), uint32(rows.from), uint32(columns.to), log2(width),
	})
}

// copyAll makes the result a copy of v.
func (l lowering) copyAll(v *op.Value) { l.copyValue(v, l.Out[0]) }

func (l lowering) copyValue(from, to *op.Value) {
	if launch.Address(l, from) != launch.Address(l, to) {
		l.copy(launch.Address(l, from), launch.Address(l, to), l.elements(from), copyAxis{from.Shape.Elements(), 1, 1})
	}
}

func (l lowering) transpose(o op.Transpose) {
	x, y := l.In[0], l.Out[0]
	from, to := op.BroadcastStrides(x.Shape, len(x.Shape)), op.BroadcastStrides(y.Shape, len(y.Shape))
	axes := make([]copyAxis, len(o.Order))
	for i, axis := range o.Order {
		axes[i] = copyAxis{y.Shape[i], from[axis], to[i]}
	}
	l.copy(l.in(0), l.out(0), l.elements(y), axes...)
}

// A region is the part of a value from some index on along an axis: its first
// element, and its strides before the axis and from it on.
type region struct {
	first   launch.Pointer
	strides []int
}

func (l lowering) region(v *op.Value, axis, start int) region {
	_, size, inner := op.Around(v.Shape, axis)
	return region{launch.Address(l, v).Add(start * inner * wordBytes), []int{size * inner, 1}}
}

// copyRegion copies width indices along an axis into the result, from start on.
func (l lowering) copyRegion(from region, axis, start, width int) {
	if width == 0 {
		return
	}
	y := l.Out[0]
	outer, _, inner := op.Around(y.Shape, axis)
	to := l.region(y, axis, start)
	l.copy(from.first, to.first, l.axes(y, 0, axis).times(width*inner),
		copyAxis{outer, from.strides[0], to.strides[0]}, copyAxis{width * inner, from.strides[1], to.strides[1]})
}

func (l lowering) slice(o op.Slice) {
	l.copyRegion(l.region(l.In[0], o.Axis, o.Start), o.Axis, 0, o.End-o.Start)
}

func (l lowering) concat(o op.Concat) {
	start := 0
	for _, x := range l.In {
		l.copyRegion(l.region(x, o.Axis, 0), o.Axis, start, x.Shape[o.Axis])
		start += x.Shape[o.Axis]
	}
}

func (l lowering) pad(o op.Pad) {
	fill := region{l.Constant(slices.Repeat(binary.LittleEndian.AppendUint32(nil, math.Float32bits(o.Fill)), vectorWords)), []int{0, 0}}
	size := l.In[0].Shape[o.Axis]
	l.copyRegion(fill, o.Axis, 0, o.Before)
	l.copyRegion(l.region(l.In[0], o.Axis, 0), o.Axis, o.Before, size)
	l.copyRegion(fill, o.Axis, o.Before+size, o.After)
}
