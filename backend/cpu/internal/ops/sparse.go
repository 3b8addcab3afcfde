package ops

import (
	"math"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// blockGroups are the groups in one softmax of sparse attention.
const blockGroups = keyBlock / op.GroupSize

// sparse is attention over lists of groups. An item takes one block of a token's list for
// the queries of one KV head, and a second step merges the blocks in order.
//
// Keys are multiplied a panel at a time, and the scores of a panel's other groups are dropped.
// That reads no more cache lines than picking the groups' keys out would.
type sparse struct {
	*paging
	pageLayout
	k             *vec.Kernels
	memory        []byte
	queries, out  []float32
	lists         []int32
	listed        int // the length of a list
	scale         float32
	group, blocks int        // query heads for each KV head, and blocks in a full list
	partials      vec.Matrix // a [partialResult] for each of [tokens of the round, kvHeads, blocks, group]
	round         interval
	workers       []sparseWorker
}

type sparseWorker struct {
	scaled, scores, panel vec.Matrix // for each query of the group
	runs                  []vec.Run
	pages                 []int     // of each run
	opened                []float32 // a page's keys or values of a Q8_0 cache, as panels
}

func (b builder) sparseAttention(o op.SparseAttention) {
	q, cache := b.In[0], b.In[1]
	s := &sparse{
		paging: b.paging(cache, b.In[2], b.In[3], b.In[4]), pageLayout: cacheLayout(cache, b.k), k: b.k, memory: step.Value[byte](b.Builder, cache),
		queries: b.floats(q), out: b.floats(b.Out[0]), lists: b.ints(b.In[5]), listed: b.In[5].Shape[1], scale: o.Scale,
	}
	s.group, s.blocks = q.Shape[1]/s.kvHeads, step.Ceil(min(s.listed+1, s.tableColumns*op.PageGroups), blockGroups)
	stride := partialStride(s.valuePanels() * s.width)
	s.partials = matrix(b.scratch(min(q.Shape[0], roundTokens)*q.Shape[1]*s.blocks*stride), stride)
	for range b.Workers {
		rows := func(n int) vec.Matrix { return matrix(b.scratch(s.group*vec.OddLines(n)), vec.OddLines(n)) }
		w := sparseWorker{rows(s.size), rows(keyBlock), rows(s.width), step.Scratch[vec.Run](b.Builder, blockGroups+1), step.Scratch[int](b.Builder, blockGroups), nil}
		if s.headBlocks > 0 {
			w.opened = b.scratch(s.keyRows*s.width + vec.StripSide)
		}
		s.workers = append(s.workers, w)
	}
	eachRound(q, func(round func([]int) interval) {
		b.Add(step.Step{Name: b.name, Task: s.attend, Begin: func(counts []int) step.Work {
			s.begin(counts)
			s.round = round(counts)
			var elements int64
			blocks := 0
			for token := s.round.lo; token < s.round.hi; token++ {
				seen := s.seenBy(token)
				blocks, elements = max(blocks, seen.blocks()), elements+int64(2*seen.entries()*op.GroupSize*s.kvHeads*s.size)
			}
			return step.Work{Items: blocks * s.round.len() * s.kvHeads, Bytes: 2 * elements, Operations: 2 * elements * int64(s.group)}
		}})
		b.Add(step.Step{Name: b.name + " merging", Task: s.merge, Begin: func([]int) step.Work {
			return step.Work{Items: s.round.len() * s.kvHeads, Bytes: 4 * int64(s.round.len()*q.Shape[1]*s.size)}
		}})
	})
}

// seenGroups is what a token sees: the entries of its list, and then any tail.
type seenGroups struct {
	list                  []int32
	sequence, whole, tail int
}

func (s *sparse) seenBy(token int) seenGroups {
	sequence, position := s.place(token)
	whole := op.WholeGroups(position)
	return seenGroups{rowOf(s.lists, token, s.listed)[:min(whole, s.listed)], sequence, whole, position + 1 - whole*op.GroupSize}
}

func (g seenGroups) entries() int { return len(g.list) + min(g.tail, 1) }
func (g seenGroups) blocks() int  { return step.Ceil(g.entries(), blockGroups) }

// entry returns the first position and the number of them.
func (g seenGroups) entry(i int) (first, count int) {
	if i == len(g.list) {
		return g.whole * op.GroupSize, g.tail
	}
	return step.Index(g.list[i], g.whole) * op.GroupSize, op.GroupSize
}

// open returns a page's keys or values as panels, and the row at which they begin.
func (s *sparse) open(w *sparseWorker, by vec.Scaling, at, stride int) (vec.Panels, int) {
	if s.headBlocks == 0 {
		return vec.Panels{Data: s.memory, Format: vec.F16, Stride: stride}, at
	}
	s.k.Dequantize(w.opened, view.As[vec.Strip](s.memory)[s.strip(at):][:s.headBlocks], by, 0)
	return vec.Panels{Data: view.Bytes(w.opened), Stride: stride}, 0
}

func (s *sparse) attend(worker, item int) {
	units := s.round.len() * s.kvHeads
	w, unit, block := &s.workers[worker], item%units, item/units
	token, head := s.round.lo+unit/s.kvHeads, unit%s.kvHeads
	seen := s.seenBy(token)
	entries := part(block, seen.entries(), blockGroups)
	if entries.empty() {
		return
	}
	for h := range s.group {
		s.k.Scale(w.scaled.Row(h, s.size), rowOf(s.queries, (token*s.kvHeads+head)*s.group+h, s.size), s.scale)
	}

	// A run is the slots of a page that follow each other, with B counted from its first.
	runs, pages, keys := w.runs[1:1], w.pages[:0], 0
	for i := entries.lo; i < entries.hi; i++ {
		first, count := seen.entry(i)
		page, slot := s.keys(s.page(seen.sequence, first/op.PageSize), head), first%op.PageSize
		if last := len(runs) - 1; last >= 0 && pages[last] == page && runs[last].B+runs[last].Depth == slot {
			runs[last].Depth += count
		} else {
			runs, pages = append(runs, vec.Run{A: keys, B: slot, Depth: count}), append(pages, page)
		}
		keys += count
	}
	s.score(w, runs, pages)

	dst := s.partials.From((unit*s.blocks+block)*s.group, 0)
	for h := range s.group {
		scores, m := w.scores.Row(h, keys), partialResult(dst.Row(h, dst.Stride))
		rowMax := float32(math.Ceil(max(float64(s.k.Max(scores)), -math.MaxFloat32)))
		*m.rowMax(), *m.weight() = rowMax, float32(s.k.ExpSum(scores, scores, rowMax))
	}
	p := vec.Product{C: dst, A: w.scores, Rows: s.group, Panels: s.valuePanels()}
	for lo, hi := 0, 0; lo < len(runs); lo, p.Accumulate = hi, true {
		var origin int
		p.B, origin = s.open(w, vec.ByRow, pages[lo]+s.keyRows, s.slots)
		for ; hi < len(runs) && pages[hi] == pages[lo]; hi++ {
			next := min(hi+1, len(runs)-1)
			runs[hi].Ahead = origin + runs[next].B
			if runs[hi].B += origin; s.headBlocks == 0 {
				runs[hi].Ahead += pages[next] - pages[lo]
			}
		}
		p.Runs = runs[lo:hi]
		s.k.Multiply(&p)
	}
}

// score leaves the scores of the runs' keys side by side.
func (s *sparse) score(w *sparseWorker, runs []vec.Run, pages []int) {
	p := vec.Product{C: w.panel, A: w.scaled, Rows: s.group, Panels: 1, Runs: w.runs[:1]}
	origin, done := 0, -1
	for i, run := range runs {
		if i == 0 || pages[i] != pages[i-1] {
			p.B, origin = s.open(w, vec.ByColumn, pages[i], s.keyDepth)
			done = -1
		}
		for slot, end := run.B, run.B+run.Depth; slot < end; {
			panel := slot / s.width
			if panel != done {
				p.Runs[0] = vec.Run{B: origin + panel*s.keyDepth, Depth: s.size, Ahead: origin + (panel+1)*s.keyDepth}
				if next := i + 1; s.headBlocks == 0 && next < len(runs) && end <= (panel+1)*s.width {
					p.Runs[0].Ahead = pages[next] + runs[next].B/s.width*s.keyDepth
				}
				s.k.Multiply(&p)
				done = panel
			}
			count := min(end, (panel+1)*s.width) - slot
			s.k.Copy(w.scores.From(0, run.A+slot-run.B), w.panel.From(0, slot%s.width), s.group, count)
			slot += count
		}
	}
}

func (s *sparse) merge(_, unit int) {
	token := s.round.lo + unit/s.kvHeads
	blocks := s.seenBy(token).blocks()
	for h := range s.group {
		partial := func(block int) partialResult {
			return s.partials.Row((unit*s.blocks+block)*s.group+h, s.partials.Stride)
		}
		total := partial(0)
		for block := 1; block < blocks; block++ {
			m := partial(block)
			rowMax := max(*total.rowMax(), *m.rowMax())
			keep, take := rescale(rowMax-*total.rowMax()), rescale(rowMax-*m.rowMax())
			s.k.Mix(total[:s.size], total, m, keep, take)
			*total.rowMax(), *total.weight() = rowMax, *total.weight()*keep+*m.weight()*take
		}
		s.k.Scale(rowOf(s.out, (token*s.kvHeads+unit%s.kvHeads)*s.group+h, s.size), total, 1 / *total.weight())
	}
}
