package ops

import (
	"fmt"

	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

func (b builder) pagedAttention() {
	o, lookahead, _ := op.AsPaged(b.Node)
	var ahead []int32
	if lookahead != nil {
		ahead = b.ints(lookahead)
	}
	q, cache := b.In[0], b.In[1]
	p := b.paging(cache, b.In[2], b.In[3], b.In[4])
	reach := p.tableColumns * op.PageSize
	if o.Window > 0 {
		reach = min(reach, o.Window)
	}
	// Rounding a block of the cache takes longer than multiplying a few queries by it in F32. So decode
	// never rounds, and then neither may a prompt, where its bits must be the same.
	roundedQueries := 0
	if b.rounds() && b.ISA != isa.AMX {
		roundedQueries = roundedStripQueries
	}
	f := b.flash(cacheLayout(cache, b.k), o.Scale, reach, roundedQueries)
	f.paging, f.memory, f.format = p, step.Value[byte](b.Builder, cache), vec.F16
	if f.headBlocks > 0 {
		f.quantized, f.format = view.As[vec.Strip](f.memory), vec.F32
	}
	if f.softcap = o.Softcap; o.Sinks {
		f.sinks = b.floats(b.In[5])
	}
	b.Add(step.Step{Name: b.name, Task: f.task, Begin: func(counts []int) step.Work {
		p.begin(counts)
		keyRanges := f.keyRanges[:q.Size(0, counts)]
		for token := range keyRanges {
			sequence, position := p.place(token)
			keyRanges[token] = keyRange{sequence: sequence, interval: interval{max(position+1-reach, 0), position + 1}}
			if ahead != nil {
				keyRanges[token].hi += step.Index(ahead[token], p.tableColumns*op.PageSize-position)
			}
		}
		return f.plan(len(keyRanges))
	}})
}

// attention packs the keys and values of each batch entry as one long F32 page, and then
// goes on as it would over a cache. Products that round take them from where they are.
// local is zero unless the op is one.
func (b builder) attention(o op.Attention, local op.LocalAttention) {
	q, k := b.In[0], b.In[1]
	axis := len(q.Shape) - 3 // of tokens
	l := newPageLayout(vec.RoundUp(k.Shape[axis], b.k.PanelWidth), k.Shape[axis+1], k.Shape[axis+2], b.k)
	var f *flash
	plain := &plainPages{keys: b.floats(k), values: b.floats(b.In[2])}
	if b.rounds() {
		f = b.flash(l, o.Scale, k.Shape[axis], 1)
		f.plain = plain
	} else {
		f = b.flash(l, o.Scale, k.Shape[axis], 0)
		pages := b.scratch(k.Shape[:axis].Elements() * l.pageElements())
		b.packPages(pages, l, axis)
		f.memory = view.Bytes(pages)
	}
	if o.Masked {
		f.mask = b.masker(b.In[3], q.Shape[axis])
	}
	if local.Biased {
		bias := b.floats(b.In[4])
		f.mask = func(scores []float32, token, head, firstKey int) {
			b.k.Binary(op.Add, scores, scores, rowOf(bias, head, 2*local.Radius+1)[local.Radius+firstKey-token:])
		}
	}
	var ends []int32
	if o.Ragged {
		ends = b.ints(b.In[3])
	}
	b.Add(step.Step{Name: b.name, Task: f.task, Begin: func(counts []int) step.Work {
		keyRanges, tokens := f.keyRanges[:q.Rows(counts)/q.Shape[axis+1]], q.Size(axis, counts)
		plain.slots = k.Size(axis, counts)
		for token := range keyRanges {
			keyRanges[token] = keyRange{sequence: token / tokens, interval: interval{0, plain.slots}}
		}
		if o.Ragged {
			separate(keyRanges, ends[:b.In[3].Size(0, counts)])
		}
		for token := 0; o.Causal && token < len(keyRanges); token++ {
			keyRanges[token].hi = token%tokens + 1
		}
		for token := 0; local.Radius > 0 && token < len(keyRanges); token++ {
			keyRanges[token].interval = keyRanges[token].within(interval{token - local.Radius, token + local.Radius + 1})
		}
		return f.plan(len(keyRanges))
	}})
}

// separate confines each token to its own sequence, given where those end.
func separate(keyRanges []keyRange, ends []int32) {
	own := interval{}
	for _, end := range ends {
		if own = (interval{own.hi, int(end)}); own.hi < own.lo || own.hi > len(keyRanges) {
			break
		}
		for token := own.lo; token < own.hi; token++ {
			keyRanges[token] = keyRange{origin: own.lo, interval: own}
		}
	}
	if own.hi < own.lo || own.hi != len(keyRanges) {
		panic(fmt.Errorf("%w: the sequences' ends %v do not rise to %d", op.ErrIndex, ends, len(keyRanges)))
	}
}

// packPages adds the step that fills pages, a panel's worth of tokens at a time.
func (b builder) packPages(pages []float32, l pageLayout, axis int) {
	k, keys, values := b.In[1], b.floats(b.In[1]), b.floats(b.In[2])
	var count, panels int
	units := func(counts []int) int {
		count = k.Size(axis, counts)
		if panels = step.Ceil(count, l.width); axis == 0 {
			return panels
		}
		return k.Size(0, counts) * panels
	}
	b.name += " packing"
	stride := l.kvHeads * l.size
	b.eachRow(units, 2*l.width*stride, func(_, unit int) {
		page, panel := unit/panels, unit%panels
		slots := part(panel, count, l.width)
		for head := range l.kvHeads {
			from := (page*count+slots.lo)*stride + head*l.size
			to := pages[(l.keys(page, head)+panel*l.size)*l.width:]
			packTransposed(b.k, to, matrix(keys[from:], stride), slots.len(), l.size)
			to = pages[(l.values(page, head)+slots.lo)*l.width:]
			pack(b.k, to, l.slots, matrix(values[from:], stride), slots.len(), l.size)
		}
	})
}

// masker returns the function that adds a broadcast mask to a query's scores.
func (b builder) masker(mask *op.Value, tokens int) func(scores []float32, token, head, firstKey int) {
	data, strides := b.floats(mask), op.BroadcastStrides(mask.Shape, 4)
	return func(scores []float32, token, head, firstKey int) {
		row := data[token/tokens*strides[0]+head*strides[1]+token%tokens*strides[2]:]
		if strides[3] == 0 {
			b.k.Affine(scores, scores, 0, 1, row[0])
		} else {
			b.k.Binary(op.Add, scores, scores, row[firstKey:])
		}
	}
}
