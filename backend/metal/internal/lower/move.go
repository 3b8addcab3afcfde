package lower

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// moves lowers the ops that only rearrange elements, and returns nil for any other.
func moves(n *op.Node) (dispatches []Dispatch) {
	x, out := n.In[0], n.Out[0]
	switch o := n.Op.(type) {
	case op.Reshape:
		return []Dispatch{duplicate(x, out)}
	case op.Transpose:
		from, strides := whole(x), make([]int, len(o.Order))
		for i, axis := range o.Order {
			strides[i] = from.strides[axis]
		}
		return []Dispatch{move(out, window{x, 0, strides}, whole(out))}
	case op.Slice:
		return []Dispatch{move(out, whole(x).from(o.Axis, o.Start), whole(out))}
	case op.Concat:
		start := 0
		for _, part := range n.In {
			dispatches = append(dispatches, move(part, whole(part), whole(out).from(o.Axis, start)))
			start += part.Shape[o.Axis]
		}
		return dispatches
	case op.Pad:
		return []Dispatch{fill(out, out, o.Fill), move(x, whole(x), whole(out).from(o.Axis, o.Before))}
	case op.Gather:
		if op.KeepsFileType(o, 0, x) {
			return []Dispatch{lookUp(n)}
		}
		return []Dispatch{index("gather_entries", x, o.Axis, n.In[1], out)}
	case op.Scatter:
		return []Dispatch{duplicate(x, out), index("scatter_entries", out, o.Axis, n.In[1], n.In[2])}
	case op.GatherElements:
		return []Dispatch{dispatch("gather_elements", operandsOf(n, Fault), func(counts []int) (indexing, Grid) {
			return indexingOf(x, o.Axis, out.Size(o.Axis, counts), counts), threadEach(out.Elements(counts))
		})}
	case op.ScatterElements:
		return []Dispatch{duplicate(x, out), fill(Scratch, out, 0), scatterElements(n, o)}
	case op.Store:
		if o.Rows {
			return []Dispatch{index("scatter_entries", x, 0, n.In[1], n.In[2])}
		}
		return []Dispatch{duplicate(n.In[1], x)}
	}
	return nil
}

// A window is a way to walk over a value's memory.
type window struct {
	value   *op.Value
	start   int
	strides []int
}

func whole(v *op.Value) window { return window{v, 0, op.BroadcastStrides(v.Shape, len(v.Shape))} }

func (w window) from(axis, start int) window {
	w.start = start * w.strides[axis]
	return w
}

// move copies as many elements as like has, in its shape.
func move(like *op.Value, from, to window) Dispatch {
	type params struct {
		count, rank, fromStart, toStart int32
		sizes, from, to                 axes
	}
	p := params{0, int32(len(like.Shape)), int32(from.start), int32(to.start), axesOf(like.Shape), axesOf(from.strides), axesOf(to.strides)}
	return dispatch("move_elements", []*op.Value{from.value, to.value}, func(counts []int) (params, Grid) {
		p.count = int32(like.Elements(counts))
		return p, threadEach(int(p.count))
	})
}

func duplicate(from, to *op.Value) Dispatch {
	walk := whole(from)
	return move(from, walk, window{to, 0, walk.strides})
}

// fill sets as many elements of v as like has.
func fill(v, like *op.Value, value float32) Dispatch {
	type params struct {
		count int32
		value float32
	}
	return dispatch("fill_elements", []*op.Value{v}, func(counts []int) (params, Grid) {
		return params{int32(like.Elements(counts)), value}, threadEach(like.Elements(counts))
	})
}

type indexing struct{ outer, size, inner, picks int32 }

func indexingOf(table *op.Value, axis, picks int, counts []int) indexing {
	outer, size, inner := table.Around(axis, counts)
	return indexing{int32(outer), int32(size), int32(inner), int32(picks)}
}

// index moves entries out of a table or into it.
func index(kernel string, table *op.Value, axis int, picks, entries *op.Value) Dispatch {
	return dispatch(kernel, []*op.Value{table, picks, entries, Fault}, func(counts []int) (indexing, Grid) {
		p := indexingOf(table, axis, picks.Elements(counts), counts)
		threads := p.outer * p.inner
		if kernel == "gather_entries" {
			threads *= p.picks
		}
		return p, threadEach(int(threads))
	})
}

func scatterElements(n *op.Node, o op.ScatterElements) Dispatch {
	type params struct {
		indexing
		function, integers int32
	}
	picks, out := n.In[1], n.Out[0]
	return dispatch("scatter_elements", []*op.Value{out, picks, n.In[2], Scratch, Fault}, func(counts []int) (params, Grid) {
		p := indexingOf(out, o.Axis, picks.Size(o.Axis, counts), counts)
		return params{p, int32(o.Func), flag(out.Type == tensor.I32)}, threadEach(int(p.outer * p.inner))
	})
}
