package ops

import (
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// What a block of the F32 kernels takes: QUERIES and SLICE in attention.cu.
const (
	exactQueries = 32
	exactColumns = 128
)

// exactAttention launches one of the F32 kernels over tiles of queries.
func (l lowering) exactAttention(kernel string, tiles int, params any) {
	k := looping(l, "attention", kernel, tiles, blockThreads, params)
	k.Grid[1] = launch.Blocks(l.In[0].Shape.RowLength(), exactColumns)
	l.launchMain(k)
}

func (l lowering) attention(o op.Attention) {
	q, k := l.In[0], l.In[1]
	t := len(q.Shape) - 3 // the axis of tokens
	batches, tokens, heads := l.axes(q, 0, t), l.axis(q, t), q.Shape[t+1]
	p := plainParams{
		Queries: l.in(0), Keys: l.in(1), Values: l.in(2), Out: l.out(0),
		Batches: batches.Count, Tokens: tokens.Count, KeyCount: l.axis(k, t).Count,
		Heads: int32(heads), KVHeads: int32(k.Shape[t+1]), Size: int32(q.Shape[t+2]), Causal: flag(o.Causal), Scale: o.Scale,
	}
	if o.Ragged {
		p.Ends, p.Sequences, p.Fault = l.in(3), l.elements(l.In[3]).Count, l.indexFault()
	}
	if o.Masked {
		p.Mask = l.in(3)
		for i, stride := range op.BroadcastStrides(l.In[3].Shape, len(p.MaskStrides)) {
			p.MaskStrides[i] = uint32(stride)
		}
	}
	// Even with no tokens, one block checks the ends.
	l.exactAttention("attend_plain", max(batches.bound*heads*launch.Blocks(tokens.bound, exactQueries), 1), p)
}

func (l lowering) exactPagedAttention(o op.PagedAttention, t batch, window int32) {
	cache, heads := NewCache(l, l.In[1]), l.In[0].Shape[1]
	tiles := l.axis(l.In[0], 0).bound * int(cache.Heads) * launch.Blocks(heads/int(cache.Heads), exactQueries)
	l.exactAttention("attend_paged", tiles, pagedParams{l.in(0), l.sinks(o), l.out(0), cache, t.paging(l), int32(heads), window, o.Scale, o.Softcap})
}

func (l lowering) sinks(o op.PagedAttention) launch.Pointer {
	if !o.Sinks {
		return 0
	}
	return l.in(5)
}
