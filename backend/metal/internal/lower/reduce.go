package lower

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// alongAxis gives a SIMD-group to each line along an axis.
func alongAxis(kernel string, n *op.Node, axis int, kind op.Reduction) Dispatch {
	type params struct{ count, size, inner, kind int32 }
	return dispatch(kernel, operandsOf(n), func(counts []int) (params, Grid) {
		outer, size, inner := n.In[0].Around(axis, counts)
		return params{int32(outer * inner), int32(size), int32(inner), int32(kind)}, threadEach(outer * inner * lanes)
	})
}

func fold(n *op.Node, o op.Fold) Dispatch {
	type params struct{ count, size, inner, function, integers, running, neutral int32 }
	integers, neutral := flag(n.In[0].Type == tensor.I32), o.Neutral()
	return dispatch("fold_lines", operandsOf(n), func(counts []int) (params, Grid) {
		outer, size, inner := n.In[0].Around(o.Axis, counts)
		return params{int32(outer * inner), int32(size), int32(inner), int32(o.Func), integers, flag(o.Running), neutral}, threadEach(outer * inner)
	})
}

type rowParams struct{ size, keep int32 }

// alongRows gives a threadgroup to each row.
func alongRows(kernel string, n *op.Node, keep int) Dispatch {
	return dispatch(kernel, operandsOf(n), func(counts []int) (rowParams, Grid) {
		return rowParams{int32(n.In[0].Shape.RowLength()), int32(keep)}, Grid{n.In[0].Rows(counts), 1, 1}
	})
}

// Selecting reads a row ten times, and counts in F32.
const minSelected, maxSelected = 11, 1 << 24

func selects(o op.TopK) bool { return o.K >= minSelected && o.K <= maxSelected }

func topK(n *op.Node, o op.TopK) []Dispatch {
	if !selects(o) {
		return []Dispatch{alongRows("keep_greatest", n, o.K)}
	}
	x, list := n.In[0], alongRows("select_greatest", n, o.K)
	list.Operands = []*op.Value{x, Scratch}
	return []Dispatch{list, dispatch("rank_greatest", operandsOf(n, Scratch), func(counts []int) (rowParams, Grid) {
		return rowParams{int32(x.Shape.RowLength()), int32(o.K)}, Grid{x.Rows(counts), covering(o.K, defaultThreads), 1}
	}).withWork(defaultThreads * o.K)}
}

// normalize standardizes runs of size elements, in which a channel has area elements.
// A norm with no shift is an RMSNorm.
func normalize(n *op.Node, size, area int, epsilon float32) Dispatch {
	type params struct {
		size, area, channels, centred int32
		epsilon                       float32
	}
	x, scale, shift := n.In[0], n.In[1], n.In[len(n.In)-1]
	p := params{int32(size), int32(area), int32(scale.Shape[0]), flag(len(n.In) == 3), epsilon}
	return dispatch("normalize_runs", []*op.Value{x, scale, shift, n.Out[0]}, func(counts []int) (params, Grid) {
		return p, Grid{x.Elements(counts) / size, 1, 1}
	})
}

// adjust gives a threadgroup to each span of a row.
func adjust(n *op.Node) Dispatch {
	const span = 16 * defaultThreads
	type params struct{ vocabulary, span, sources, edits, masks int32 }
	vocabulary := n.In[0].Shape.RowLength()
	return dispatch("adjust_rows", operandsOf(n, Fault), func(counts []int) (params, Grid) {
		p := params{int32(vocabulary), span, int32(n.In[0].Rows(counts)), int32(n.In[2].Elements(counts)), int32(n.In[5].Rows(counts))}
		return p, Grid{n.Out[0].Rows(counts), covering(vocabulary, span), 1}
	})
}
