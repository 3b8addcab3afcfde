package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// latentLayout is that of a cache with one head of keys and no values. Attention takes
// its values from the first elements of the keys, and transposes them as it comes to them.
func latentLayout(cache *op.Value, latent int, k *vec.Kernels) pageLayout {
	l := newPageLayout(op.PageSize, 1, cache.Shape.RowLength(), k)
	l.valueSize, l.headRows = latent, l.keyRows
	return l
}

func (b builder) latentWrite() {
	latent, key := b.In[1].Shape[1], b.In[2].Shape[2]
	l, p := latentLayout(b.In[0], latent, b.k), b.paging(b.In[0], b.In[3], b.In[4], b.In[5])
	cache, latents, keys := step.Value[uint16](b.Builder, b.In[0]), b.floats(b.In[1]), b.floats(b.In[2])
	rounded := step.WorkerScratch[uint16](b.Builder, l.size+l.width)
	tokens := func(counts []int) int {
		p.begin(counts)
		return b.In[1].Rows(counts)
	}
	b.eachRow(tokens, l.size, func(worker, token int) {
		sequence, position := p.place(token)
		b.k.Narrow(rounded[worker], rowOf(latents, token, latent))
		b.k.Narrow(rounded[worker][latent:], rowOf(keys, token, key))
		l.putKey(cache, p.page(sequence, position/op.PageSize), 0, position%op.PageSize, rounded[worker])
	})
}

func (b builder) latentAttention(o op.LatentAttention) {
	q, cache := b.In[0], b.In[1]
	l, p := latentLayout(cache, q.Shape[2], b.k), b.paging(cache, b.In[3], b.In[4], b.In[5])
	queries := b.joinQueries(l)
	f := b.flash(l, o.Scale, p.tableColumns*op.PageSize, 0)
	f.queries, f.paging, f.memory, f.format = queries, p, step.Value[byte](b.Builder, cache), vec.F16
	for i := range f.workers {
		f.workers[i].opened, f.workers[i].widened = b.scratch(l.valuePanels()*l.slots*l.width), b.scratch(l.width*l.width)
	}
	b.Add(step.Step{Name: b.name, Task: f.task, Begin: func(counts []int) step.Work {
		p.begin(counts)
		keyRanges := f.keyRanges[:q.Size(0, counts)]
		for token := range keyRanges {
			sequence, position := p.place(token)
			keyRanges[token] = keyRange{sequence: sequence, interval: interval{0, position + 1}}
		}
		work := f.plan(len(keyRanges))
		work.Bytes /= 2 // since there are no values to read
		return work
	}})
}

// joinQueries adds the step that puts the two parts of each query together.
func (b builder) joinQueries(l pageLayout) []float32 {
	first, second, rest := b.floats(b.In[0]), b.floats(b.In[2]), l.size-l.valueSize
	joined := b.scratch(b.In[0].Shape[:2].Elements() * l.size)
	b.name += " queries"
	b.eachRow(b.In[0].Rows, l.size, func(_, row int) {
		copy(joined[row*l.size:], rowOf(first, row, l.valueSize))
		copy(joined[row*l.size+l.valueSize:], rowOf(second, row, rest))
	})
	return joined
}

// openLatents returns the latents of the page at an offset, as F32 panels of values.
func (w *flashWorker) openLatents(at int) []byte {
	if at == w.openedAt {
		return view.Bytes(w.opened)
	}
	w.openedAt = at
	halves, square := view.As[uint16](w.memory)[at*w.width:], matrix(w.widened, w.width)
	for slot := 0; slot < w.slots; slot += w.width {
		for panel := range w.valuePanels() {
			own := part(panel, w.valueSize, w.width)
			w.k.Widen(w.widened[:own.len()*w.width], halves[slot*w.size+own.lo*w.width:])
			w.k.Transpose(matrix(w.opened, w.width).From(panel*w.slots+slot, 0), square, own.len(), w.width)
		}
	}
	return view.Bytes(w.opened)
}
