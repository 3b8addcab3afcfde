package ops

import (
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

func (b builder) copy(to, from *op.Value) {
	dst, src := b.floats(to), b.floats(from)
	b.eachRange(from.Elements, 1, func(_, lo, hi int) { copy(dst[lo:hi], src[lo:hi]) })
}

// A piece is some columns of a result that is seen as a matrix: those of another
// matrix from the given column on or, if that has no stride, copies of fill.
type piece struct {
	columns      int
	source       vec.Matrix
	sourceColumn int
	fill         float32
}

// pieceOf returns the indices from lo to hi along an axis of v.
func (b builder) pieceOf(v *op.Value, axis, lo, hi int) piece {
	_, size, inner := op.Around(v.Shape, axis)
	return piece{columns: (hi - lo) * inner, source: matrix(b.floats(v), size*inner), sourceColumn: lo * inner}
}

// assemble adds the step that puts pieces side by side along an axis. Its items are
// blocks of short rows, or parts of a long one.
func (b builder) assemble(axis int, pieces ...piece) {
	width := b.Out[0].Shape[axis:].Elements()
	out, parts := matrix(b.floats(b.Out[0]), width), step.Ceil(width, itemElements)
	block := func(rows, columns interval) {
		var all interval
		for _, p := range pieces {
			all = interval{all.hi, all.hi + p.columns}
			switch own := all.within(columns); {
			case own.empty():
			case p.source.Stride > 0:
				b.k.Copy(out.From(rows.lo, own.lo), p.source.From(rows.lo, p.sourceColumn+own.lo-all.lo), rows.len(), own.len())
			default:
				fill := out.From(rows.lo, own.lo)
				if b.k.Fill(fill.Row(0, own.len()), p.fill); rows.len() > 1 {
					b.k.Copy(fill.From(1, 0), matrix(fill.Data, 0), rows.len()-1, own.len())
				}
			}
		}
	}
	if parts == 1 {
		b.eachRange(runsOf(b.Out[0], width), width, func(_, lo, hi int) { block(interval{lo, hi}, interval{0, width}) })
		return
	}
	b.eachRow(func(counts []int) int { return b.Out[0].Elements(counts) / width * parts }, itemElements, func(_, i int) {
		block(interval{i / parts, i/parts + 1}, part(i%parts, width, itemElements))
	})
}

func (b builder) slice(o op.Slice) { b.assemble(o.Axis, b.pieceOf(b.In[0], o.Axis, o.Start, o.End)) }

func (b builder) concat(o op.Concat) {
	var pieces []piece
	for _, v := range b.In {
		pieces = append(pieces, b.pieceOf(v, o.Axis, 0, v.Shape[o.Axis]))
	}
	b.assemble(o.Axis, pieces...)
}

func (b builder) pad(o op.Pad) {
	_, size, inner := op.Around(b.In[0].Shape, o.Axis)
	b.assemble(o.Axis, piece{columns: o.Before * inner, fill: o.Fill},
		b.pieceOf(b.In[0], o.Axis, 0, size), piece{columns: o.After * inner, fill: o.Fill})
}

// transposeSide is the side of the square that an item transposes: small enough
// that both its rows and its columns stay in the L1 cache.
const transposeSide = 64

// transpose treats the result as a stack of matrices. Their columns are its last
// axis, and their rows the operand's last axis or, if that is the same one, the
// result's last but one.
func (b builder) transpose(o op.Transpose) {
	sizes, from := transposedAxes(b.In[0], o.Order)
	last := len(sizes) - 1
	if last == 0 || last == 1 && from[last] == 1 {
		b.copy(b.Out[0], b.In[0])
		return
	}
	to, rowAxis, turning := op.BroadcastStrides(sizes, len(sizes)), last-1, from[last] != 1
	if turning {
		rowAxis = slices.Index(from[1:], 1) + 1
	}
	x, out, rows, columns := b.floats(b.In[0]), b.floats(b.Out[0]), sizes[rowAxis], sizes[last]
	height, width := max(1, itemElements/columns), min(columns, itemElements)
	if turning {
		height, width = transposeSide, transposeSide
	}
	down, across := step.Ceil(rows, height), step.Ceil(columns, width)
	sizes[rowAxis], sizes[last] = 1, 1

	units := func(counts []int) int { return b.Out[0].Elements(counts) / (rows * columns) * down * across }
	b.eachRow(units, min(rows, height)*min(columns, width), func(_, unit int) {
		layer, r, c := unit/across/down, part(unit/across%down, rows, height), part(unit%across, columns, width)
		dst := matrix(out[offsetOf(layer, sizes, to):], to[rowAxis]).From(r.lo, c.lo)
		if src := x[offsetOf(layer, sizes, from):]; turning {
			b.k.Transpose(dst, matrix(src, from[last]).From(c.lo, r.lo), c.len(), r.len())
		} else {
			b.k.Copy(dst, matrix(src, from[rowAxis]).From(r.lo, c.lo), r.len(), c.len())
		}
	})
}

// transposedAxes describes a transposition in as few axes as it can, by their sizes
// and the operand's strides. The first is the varying axis, or else has size 1.
func transposedAxes(x *op.Value, order []int) (sizes, strides []int) {
	sizes, strides = []int{1}, []int{0}
	for _, axis := range order {
		size, stride, last := x.Shape[axis], x.Shape[axis+1:].Elements(), len(sizes)-1
		switch {
		case axis == 0 && x.Dim != nil:
			sizes[0], strides[0] = size, stride
		case size == 1:
		case last > 0 && strides[last] == size*stride:
			sizes[last], strides[last] = sizes[last]*size, stride
		default:
			sizes, strides = append(sizes, size), append(strides, stride)
		}
	}
	return sizes, strides
}
