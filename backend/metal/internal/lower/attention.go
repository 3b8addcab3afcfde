package lower

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/internal/op"
)

const (
	attentionThreads       = 128
	headsAtOnce, headSlice = 4, 256 // of a threadgroup that has one token
	attentionRows          = 32     // of one that has a tile
	tileSlice              = 128
	maxTiledBytes          = 512 // of a head's operands

	// Keys are split until there are about this many threadgroups of one token, and so
	// an eighth as many tiles: a few for each core of the largest chips.
	enoughGroups = 2048
	maxSplits    = lanes
	minSplitKeys = attentionThreads
)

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

func (h heads) sharing() int { return int(h.heads / h.kvHeads) }

// groups counts the threadgroups that a token takes alone.
func (h heads) groups() int {
	return int(h.kvHeads) * covering(h.sharing(), headsAtOnce) * covering(int(h.size), headSlice)
}

type division struct{ tokens, splits, tiledFrom int32 }

// divide plans a run whose tokens see up to so many keys. Tokens go to the tiles if they
// fill half of one, and at most `adjacent` of them can be of one sequence.
func (h heads) divide(tokens, keys, adjacent int) division {
	splits := min(enoughGroups/max(tokens*h.groups(), 1), covering(keys, minSplitKeys), maxSplits)
	tiledFrom := max(covering(attentionRows/2, h.sharing()), 2)
	if adjacent < tiledFrom {
		tiledFrom = 0
	}
	return division{int32(tokens), int32(max(splits, 1)), int32(tiledFrom)}
}

// splitBytes returns the scratch memory of an attention node.
func splitBytes(n *op.Node) int64 {
	h := headsOf(n.In[0], n.In[1], 0)
	results := min(enoughGroups/max(h.groups(), 1), n.In[0].Shape.Elements()*maxSplits/max(int(h.heads*h.size), 1))
	return int64(results) * int64(h.heads) * int64(h.size+2) * wordBytes
}

// flash returns the dispatches of attention over up to so many keys: one for tiles, one for
// the other tokens, and one that merges splits. Only the kernels know which tokens are adjacent.
func flash[Params any](kernel string, n *op.Node, inputs []*op.Value, keys int, prepare func(counts []int) (Params, division)) []Dispatch {
	h, operands := headsOf(n.In[0], n.In[1], 0), append(inputs, n.Out[0], Scratch, Fault)
	size := int(h.size)
	tiles := dispatch(kernel+"_tiles", operands, func(counts []int) (Params, Grid) {
		p, v := prepare(counts)
		return p, Grid{covering(int(v.tokens*flag(v.tiledFrom > 0))*h.sharing(), attentionRows), int(h.kvHeads) * covering(size, tileSlice), int(v.splits)}
	}).withThreads(attentionThreads).withWork(attentionRows * keys * (size + min(size, tileSlice)))
	alone := dispatch(kernel, operands, func(counts []int) (Params, Grid) {
		p, v := prepare(counts)
		return p, Grid{int(v.tokens), h.groups(), int(v.splits)}
	}).withThreads(attentionThreads).withWork(headsAtOnce * keys * (size + min(size, headSlice)))
	tiles.splitAlongZ, alone.splitAlongZ = true, true
	return []Dispatch{tiles, alone, mergeSplits(n, prepare)}
}

func mergeSplits[Params any](n *op.Node, prepare func(counts []int) (Params, division)) Dispatch {
	type params struct{ rows, size, splits int32 }
	h := headsOf(n.In[0], n.In[1], 0)
	return dispatch("merge_splits", []*op.Value{Scratch, n.Out[0]}, func(counts []int) (params, Grid) {
		_, v := prepare(counts)
		rows := v.tokens * h.heads * flag(v.splits > 1)
		return params{rows, h.size, v.splits}, threadEach(int(rows) * covering(int(h.size), lanes) * lanes)
	})
}

// attend takes a zero local unless the op is one.
func attend(n *op.Node, o op.Attention, local op.LocalAttention) []Dispatch {
	type params struct {
		heads                                           heads
		division                                        division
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
	tileable := flag(p.heads.size*wordBytes <= maxTiledBytes)
	return flash("attend", n, slices.Concat(n.In[:3], []*op.Value{ends, mask}), k.Shape[tokenAxis], func(counts []int) (params, division) {
		p.tokens, p.keys = int32(q.Size(tokenAxis, counts)), int32(k.Size(tokenAxis, counts))
		if o.Ragged {
			p.sequences = int32(ends.Elements(counts))
		}
		p.division = p.heads.divide(q.Rows(counts)/int(p.heads.heads), int(p.keys), int(p.tokens*tileable))
		return p, p.division
	})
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

func attendPaged(n *op.Node) []Dispatch {
	type params struct {
		paging   pagingParams
		division division
	}
	o, ahead, _ := op.AsPaged(n)
	sinks := n.In[min(5, len(n.In)-1)] // or any buffer, since one must be bound
	keys, size := n.In[4].Shape[1]*op.PageSize, n.In[0].Shape.RowLength()
	if o.Window > 0 && ahead == nil {
		keys = min(keys, o.Window+op.PageSize)
	}
	tileable := flag(size*wordBytes/2 <= maxTiledBytes && (size%4 == 0 || op.CacheBlocks(n.In[1]) > 0))
	return flash("attend_paged", n, slices.Concat(n.In[:5], []*op.Value{sinks, cmp.Or(ahead, sinks)}), keys, func(counts []int) (params, division) {
		p := paging(n.In[0], n.In[1], n.In[4], o, counts)
		p.hasAhead = flag(ahead != nil)
		v := p.heads.divide(int(p.tokens), keys, int(p.tokens*tileable))
		return params{p, v}, v
	})
}
