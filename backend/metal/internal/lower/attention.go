package lower

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

const attentionThreads, headsAtOnce, headSlice = 128, 4, 256

func rotate(n *op.Node, o op.RoPE) Dispatch {
	type params struct {
		count, heads, size, pairs, halves int32
		scale                             float32
	}
	x := n.In[0]
	return dispatch("rotate_heads", operandsOf(n), func(counts []int) (params, Grid) {
		count := x.Elements(counts)
		return params{int32(count), int32(x.Shape[1]), int32(x.Shape[2]), int32(n.In[2].Shape[0]), flag(o.Halves), o.Scale}, threadEach(count)
	})
}

type heads struct {
	heads, kvHeads, size int32
	scale                float32
}

// headsOf takes the last two axes of queries, and of keys or a cache.
func headsOf(q, k *op.Value, scale float32) heads {
	return heads{int32(q.Shape[len(q.Shape)-2]), int32(k.Shape[len(k.Shape)-2]), int32(q.Shape.RowLength()), scale}
}

func (h heads) grid(q *op.Value, counts []int) Grid {
	return Grid{q.Rows(counts) / int(h.heads), int(h.kvHeads) * covering(int(h.heads/h.kvHeads), headsAtOnce), covering(int(h.size), headSlice)}
}

// attend takes a zero local unless the op is one.
func attend(n *op.Node, o op.Attention, local op.LocalAttention) Dispatch {
	type params struct {
		heads                                           heads
		tokens, keys, causal, radius, sequences, masked int32
		maskStrides                                     [4]int32
	}
	q, k, ends, mask := n.In[0], n.In[1], n.In[min(3, len(n.In)-1)], n.In[len(n.In)-1]
	p := params{heads: headsOf(q, k, o.Scale), causal: flag(o.Causal), radius: int32(local.Radius), sequences: -1, masked: flag(o.Masked || local.Biased)}
	if o.Masked {
		strides := axesOf(op.BroadcastStrides(mask.Shape, len(p.maskStrides)))
		copy(p.maskStrides[:], strides[:])
	} else if local.Biased {
		p.maskStrides = [4]int32{0, 2*p.radius + 1, -1, 1}
	}
	tokenAxis := len(q.Shape) - 3
	return dispatch("attend", slices.Concat(n.In[:3], []*op.Value{ends, mask, n.Out[0], Fault}), func(counts []int) (params, Grid) {
		p.tokens, p.keys = int32(q.Size(tokenAxis, counts)), int32(k.Size(tokenAxis, counts))
		if o.Ragged {
			p.sequences = int32(ends.Elements(counts))
		}
		return p, p.heads.grid(q, counts)
	}).withThreads(attentionThreads)
}

type pagingParams struct {
	heads                                        heads
	tokens, sequences, tableWidth, pages, window int32
	hasSinks, hasAhead, blocks                   int32
	softcap                                      float32
}

func paging(tokens, cache, table *op.Value, o op.PagedAttention, counts []int) pagingParams {
	return pagingParams{
		headsOf(tokens, cache, o.Scale), int32(tokens.Size(0, counts)), int32(table.Size(0, counts)),
		int32(table.Shape[1]), int32(cache.Shape[0]), int32(o.Window), flag(o.Sinks), 0, int32(op.CacheBlocks(cache)), o.Softcap,
	}
}

func writeCache(n *op.Node) Dispatch {
	return dispatch("write_cache", append(slices.Clone(n.In), Fault), func(counts []int) (pagingParams, Grid) {
		p := paging(n.In[1], n.In[0], n.In[5], op.PagedAttention{}, counts)
		return p, threadEach(n.In[1].Rows(counts) * int(cmp.Or(p.blocks, p.heads.size)))
	})
}

func attendPaged(n *op.Node) Dispatch {
	o, ahead, _ := op.AsPaged(n)
	sinks := n.In[min(5, len(n.In)-1)] // or any buffer, since one must be bound
	return dispatch("attend_paged", slices.Concat(n.In[:5], []*op.Value{sinks, cmp.Or(ahead, sinks), n.Out[0], Fault}), func(counts []int) (pagingParams, Grid) {
		p := paging(n.In[0], n.In[1], n.In[4], o, counts)
		p.hasAhead = flag(ahead != nil)
		return p, p.heads.grid(n.In[0], counts)
	}).withThreads(attentionThreads)
}
