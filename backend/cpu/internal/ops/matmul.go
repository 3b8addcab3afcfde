package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// An item of a product computes at most this much of the result. The columns'
// panels are reused by all the rows, and the result stays in cache throughout.
const (
	productRows    = 96
	productColumns = 64
)

// A product repays interleaving its first operand from this width and depth on.
const interleavedColumns, interleavedDepth = 1024, 256

// pack copies a block of src into panels that begin stride rows apart. Spare
// lanes get zeros, since stale subnormals would slow a product down.
func pack(k *vec.Kernels, panels []float32, stride int, src vec.Matrix, rows, columns int) {
	width := k.PanelWidth
	for panel := range step.Ceil(columns, width) {
		dst, own := panels[panel*stride*width:][:rows*width], part(panel, columns, width)
		if own.len() < width {
			clear(dst)
		}
		k.Copy(matrix(dst, width), src.From(0, own.lo), rows, own.len())
	}
}

// packTransposed makes the rows of src the columns of consecutive panels.
func packTransposed(k *vec.Kernels, panels []float32, src vec.Matrix, rows, depth int) {
	width := k.PanelWidth
	for panel := range step.Ceil(rows, width) {
		dst, own := rowOf(panels, panel, depth*width), part(panel, rows, width)
		if own.len() < width {
			clear(dst)
		}
		k.Transpose(matrix(dst, width), src.From(own.lo, 0), own.len(), depth)
	}
}

// A multiplier is one worker's memory for the items of a product.
type multiplier struct {
	k             *vec.Kernels
	result, spare []float32
	runs          []vec.Run
	interleaved   bool // its first operands are
}

func (b builder) multipliers() []multiplier {
	const size = productRows * productColumns
	each := make([]multiplier, b.Workers)
	for i := range each {
		each[i] = multiplier{k: b.k, result: b.scratch(size), spare: b.scratch(size), runs: step.Scratch[vec.Run](b.Builder, 1)}
	}
	return each
}

// multiply returns a × panels, which is valid until the next call.
func (m *multiplier) multiply(a operand, panels []float32, rows, depth, columns int) vec.Matrix {
	c := matrix(m.result, productColumns)
	if a.rounded {
		m.k.MultiplyRoundedDeep(&vec.RoundedProduct{
			C: c, A: a.Rounded(), B: vec.Panels{Data: view.Bytes(panels), Format: vec.Paired, Stride: vec.RoundUp(depth, vec.TileDepth)},
			Rows: rows, Panels: step.Ceil(columns, m.k.PanelWidth), Depth: depth,
		})
		return c
	}
	m.k.MultiplyLong(&vec.Product{
		C: c, A: a.Matrix, B: vec.Panels{Data: view.Bytes(panels), Stride: depth},
		Rows: rows, Panels: step.Ceil(columns, m.k.PanelWidth), Runs: m.runs, Interleaved: m.interleaved,
	}, depth, m.spare)
	return c
}

// interleave adds the step that interleaves each matrix of v, from a group of its own on.
func (b builder) interleave(v *op.Value) vec.Matrix {
	rowAxis, depth, group := len(v.Shape)-2, v.Shape.RowLength(), b.k.TileRows
	x, stride, most := b.floats(v), vec.InterleavedStride(depth), v.Shape[rowAxis]
	interleaved := matrix(b.scratch(v.Shape.Elements()/(most*depth)*vec.RoundUp(most, group)*stride), stride)
	gathered := step.RowLists(b.Builder, group)
	var rows, down int
	groups := func(counts []int) int {
		rows = v.Size(rowAxis, counts)
		down = step.Ceil(rows, group)
		return v.Rows(counts) / max(rows, 1) * down
	}
	b.name += " interleaving"
	b.eachRow(groups, group*depth, func(worker, i int) {
		own := part(i%down, rows, group)
		list := gathered[worker][:own.len()]
		for row := range list {
			list[row] = rowOf(x, i/down*rows+own.lo+row, depth)
		}
		b.k.Interleave(interleaved.From(i*group, 0).Data, list)
	})
	return interleaved
}

// round adds the step that rounds the rows of v.
func (b builder) round(v *op.Value) operand {
	x, depth := b.floats(v), v.Shape.RowLength()
	a := b.operand(v.Shape.Elements()/depth, depth, true)
	b.name += " rounding"
	b.eachRange(v.Rows, depth, func(_, lo, hi int) {
		a.from(lo).set(b.k, 0, matrix(x, depth).From(lo, 0), hi-lo, depth)
		a.from(lo).pad(hi-lo, depth)
	})
	return a
}

// packRight adds the step that packs each matrix of a MatMul's second operand, and returns
// them with the size of one. A unit is a stretch of the depth of a strip of columns.
func (b builder) packRight(v *op.Value, rounded bool) (packed []float32, size int) {
	const stretch = 4 * vec.TileDepth
	y, depth, columns, width := b.floats(v), v.Shape[len(v.Shape)-2], v.Shape.RowLength(), b.k.PanelWidth
	down, across, height := step.Ceil(depth, stretch), step.Ceil(columns, productColumns), panelDepth(depth, rounded)
	size = height * vec.RoundUp(columns, width)
	packed = b.scratch(v.Shape.Elements() / (depth * columns) * size)
	exact := b.workerScratch(min(depth, stretch) * productColumns)
	units := func(counts []int) int { return v.Elements(counts) / (depth * columns) * down * across }
	b.name += " packing"
	b.eachRow(units, min(depth, stretch)*min(columns, productColumns), func(worker, unit int) {
		layer, r, c := unit/across/down, part(unit/across%down, depth, stretch), part(unit%across, columns, productColumns)
		dst, src := packed[layer*size+c.lo*height:], matrix(y, columns).From(layer*depth+r.lo, c.lo)
		if !rounded {
			pack(b.k, dst[r.lo*width:], depth, src, r.len(), c.len())
			return
		}
		pack(b.k, exact[worker], r.len(), src, r.len(), c.len())
		for panel := range step.Ceil(c.len(), width) {
			b.k.Pair(view.Bytes(dst[panel*height*width:]), r.lo, view.Bytes(exact[worker][panel*r.len()*width:]), vec.F32, r.len(), 0)
		}
	})
	return packed, size
}

// matMul packs each matrix of the second operand once, however often it is broadcast.
func (b builder) matMul() {
	left, right, result := b.In[0], b.In[1], b.Out[0]
	x, out := b.floats(left), b.floats(result)
	rowAxis, depth, columns := len(result.Shape)-2, left.Shape.RowLength(), result.Shape.RowLength()
	batch := result.Shape[:rowAxis]
	leftStrides := op.BroadcastStrides(left.Shape[:len(left.Shape)-2], len(batch))
	rightStrides := op.BroadcastStrides(right.Shape[:len(right.Shape)-2], len(batch))

	rounded := b.rounds() && depth >= vec.TileDepth
	packed, packedSize := b.packRight(right, rounded)
	a, rowGroup, multipliers := operand{Matrix: matrix(x, depth)}, 1, b.multipliers()
	if rounded {
		a = b.round(left)
	} else if columns >= interleavedColumns && depth >= interleavedDepth && result.Shape[rowAxis] >= productRows {
		a.Matrix, rowGroup = b.interleave(left), b.k.TileRows
		for i := range multipliers {
			multipliers[i].interleaved = true
		}
	}
	across := step.Ceil(columns, productColumns)
	var rows, down int
	b.Add(step.Step{
		Name: b.name,
		Begin: func(counts []int) step.Work {
			rows = result.Size(rowAxis, counts)
			down = step.Ceil(rows, productRows)
			return step.Work{
				Items:      result.Rows(counts) / max(rows, 1) * down * across,
				Bytes:      4 * int64(left.Elements(counts)+right.Elements(counts)+result.Elements(counts)),
				Operations: 2 * int64(result.Elements(counts)) * int64(depth),
			}
		},
		Task: func(worker, item int) {
			layer, r, c := item/across/down, part(item/across%down, rows, productRows), part(item%across, columns, productColumns)
			rowsOfA := a.from(offsetOf(layer, batch, leftStrides)*vec.RoundUp(rows, rowGroup) + r.lo)
			panels := packed[offsetOf(layer, batch, rightStrides)*packedSize+c.lo*panelDepth(depth, rounded):]
			tile := multipliers[worker].multiply(rowsOfA, panels, r.len(), depth, c.len())
			b.k.Copy(matrix(out, columns).From(layer*rows+r.lo, c.lo), tile, r.len(), c.len())
		},
	})
}
