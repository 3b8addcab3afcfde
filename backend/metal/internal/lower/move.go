package lower

import "github.com/heddle/heddle/internal/op"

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
		return []Dispatch{fill(out, o.Fill), move(x, whole(x), whole(out).from(o.Axis, o.Before))}
	case op.Gather:
		if op.KeepsFileType(o, 0, x) {
			return []Dispatch{lookUp(n)}
		}
		return []Dispatch{index("gather_entries", x, o.Axis, n.In[1], out)}
	case op.Scatter:
		return []Dispatch{duplicate(x, out), index("scatter_entries", out, o.Axis, n.In[1], n.In[2])}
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

func fill(v *op.Value, value float32) Dispatch {
	type params struct {
		count int32
		value float32
	}
	return dispatch("fill_elements", []*op.Value{v}, func(counts []int) (params, Grid) {
		return params{int32(v.Elements(counts)), value}, threadEach(v.Elements(counts))
	})
}

// index moves entries out of a table or into it.
func index(kernel string, table *op.Value, axis int, picks, entries *op.Value) Dispatch {
	type params struct{ outer, size, inner, picks int32 }
	return dispatch(kernel, []*op.Value{table, picks, entries, Fault}, func(counts []int) (params, Grid) {
		outer, size, inner := table.Around(axis, counts)
		threads := outer * inner
		if kernel == "gather_entries" {
			threads *= picks.Elements(counts)
		}
		return params{int32(outer), int32(size), int32(inner), int32(picks.Elements(counts))}, threadEach(threads)
	})
}
