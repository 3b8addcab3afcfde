package ops

import (
	"math"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// What a block of the F32 kernels takes: see attention.cu.
const (
	exactColumns = exactStrips * exactQueries
	exactShared  = 3 * exactQueries * (exactQueries + 4) * wordBytes
)

// exactAttention launches one of the F32 kernels over tiles of queries.
func (l lowering) exactAttention(kernel string, tiles int, operations int64, params any) {
	k := looping(l, "attention", kernel, tiles, blockThreads, params)
	k.Grid[1], k.Shared, k.Operations = launch.Blocks(l.In[0].Shape.RowLength(), exactColumns), exactShared, operations
	l.launchMain(k)
}

// An uncached is an [op.Attention] or an [op.LocalAttention] in one bucket.
type uncached struct {
	lowering
	op.Attention
	local                 op.LocalAttention // or zero
	batches, tokens, keys extent
	heads, kvHeads, size  int
}

func (l lowering) uncached() uncached {
	q, k := l.In[0], l.In[1]
	t := len(q.Shape) - 3 // the axis of tokens
	o, plain := l.Op.(op.Attention)
	local, _ := l.Op.(op.LocalAttention)
	if !plain {
		o = local.Ragged()
	}
	return uncached{l, o, local, l.axes(q, 0, t), l.axis(q, t), l.axis(k, t), q.Shape[t+1], k.Shape[t+1], q.Shape[t+2]}
}

func (a uncached) visibility() visibility {
	v := visibility{Batches: a.batches.Count, Tokens: a.tokens.Count, Keys: a.keys.Count, Causal: launch.Flag(a.Causal)}
	if a.Ragged {
		v.Ends, v.Sequences, v.Fault = a.in(3), a.elements(a.In[3]).Count, a.indexFault()
	}
	if a.Masked {
		v.Mask = a.in(3)
		for i, stride := range op.BroadcastStrides(a.In[3].Shape, len(v.MaskStrides)) {
			v.MaskStrides[i] = uint32(stride)
		}
	}
	// A bias is a mask whose rows each begin one element before the last token's.
	if v.Radius = int32(a.local.Radius); a.local.Biased {
		v.Mask, v.MaskStrides = a.in(4), [4]uint32{0, uint32(2*a.local.Radius + 1), math.MaxUint32, 1}
	}
	return v
}

// reach returns the keys that a token sees, if ragged sequences are equally long.
func (a uncached) reach() int {
	if a.local.Radius > 0 {
		return min(a.keys.bound/a.sequences(), 2*a.local.Radius+1)
	}
	return a.keys.bound / a.sequences()
}

// sequences returns the bound of the number of ragged sequences, or 1.
func (a uncached) sequences() int {
	if a.Ragged {
		return max(a.elements(a.In[3]).bound, 1)
	}
	return 1
}

func (a uncached) operations() int64 {
	perScore := 4 * a.size
	if a.Causal {
		perScore /= 2
	}
	return int64(a.batches.bound*a.tokens.bound*a.heads) * int64(a.reach()) * int64(perScore)
}

func (l lowering) attention() {
	a, kernel := l.uncached(), "attend_f32"
	if a.size <= exactColumns/2 {
		kernel = "attend_f32_64"
	}
	// Even with no tokens, one block checks the ends.
	tiles := max(a.batches.bound*a.heads*launch.Blocks(a.tokens.bound, exactQueries), 1)
	l.exactAttention(kernel, tiles, a.operations(),
		plainParams{l.in(0), l.in(1), l.in(2), l.out(0), a.visibility(), int32(a.heads), int32(a.kvHeads), int32(a.size), a.Scale})
}

func (l lowering) exactPagedAttention(o op.PagedAttention, d scheduleKey) {
	cache, heads := NewCache(l, l.In[1]), l.In[0].Shape[1]
	tiles := l.axis(l.In[0], 0).bound * int(cache.Heads) * launch.Blocks(heads/int(cache.Heads), exactQueries)
	l.exactAttention("attend_paged", tiles, 0, pagedParams{
		l.in(0), l.sinks(o), l.out(0), cache, d.paging(l), int32(heads), d.window, o.Scale, o.Softcap, launch.Address(l, d.ahead),
	})
}

func (l lowering) sinks(o op.PagedAttention) launch.Pointer {
	if !o.Sinks {
		return 0
	}
	return l.in(5)
}
