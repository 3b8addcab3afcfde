package ops

import (
	"math"

	"golang.org/x/sys/cpu"

	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

// A mixture is a query's result over some keys, before the division: values
// weighted by exp(score - greatest), padding, and last greatest and the total weight.
type mixture []float32

func mixtureStride(paddedSize int) int { return vec.OddLines(paddedSize + 2) }

func (m mixture) greatest() *float32 { return &m[len(m)-2] }
func (m mixture) weight() *float32   { return &m[len(m)-1] }

// scoreStride leaves room for a block that begins and ends inside panels.
var scoreStride = vec.OddLines(keyBlock + op.PageSize)

// A flashWorker attends for one tile of tokens and one KV head at a time.
type flashWorker struct {
	*flash
	tile interval
	head int

	scaled, totals  vec.Matrix // a query and a mixture for each row of the tile
	scores, partial vec.Matrix // for each row of a strip
	firstSlot       int        // of the scores
	runs            []vec.Run
	_               cpu.CacheLinePad
}

// strips yields the tile's tokens, a few at a time.
func (w *flashWorker) strips(yield func(interval) bool) {
	size := w.tokensFor(stripQueries)
	for lo := w.tile.lo; lo < w.tile.hi && yield(interval{lo, min(lo+size, w.tile.hi)}); {
		lo += size
	}
}

// heads returns a token's heads of the queries, or of the result, for the KV head.
func (w *flashWorker) heads(all []float32, token int) vec.Matrix {
	return matrix(all[(token*w.kvHeads+w.head)*w.group*w.size:], w.size)
}

// row returns the first of a token's rows in a matrix that begins with the given tokens.
func (w *flashWorker) row(tokens interval, token int) int { return (token - tokens.lo) * w.group }

func (w *flashWorker) scaleQueries() {
	for token := w.tile.lo; token < w.tile.hi; token++ {
		heads := w.heads(w.queries, token)
		for h := range w.group {
			w.k.Scale(w.scaled.Row(w.row(w.tile, token)+h, w.size), heads.Row(h, w.size), w.scale)
		}
	}
}

// seen returns the slots of a block that a token sees.
func (w *flashWorker) seen(token, block int) interval {
	s := &w.sights[token]
	return s.within(interval{s.origin + block*keyBlock, s.origin + (block+1)*keyBlock})
}

// attend leaves in dst the mixtures of a strip's queries over one block. It
// writes nothing useful for a token that sees none of the block.
func (w *flashWorker) attend(dst vec.Matrix, strip interval, block int) {
	first, last := w.seen(strip.lo, block), w.seen(strip.hi-1, block)
	if first.lo >= last.hi {
		return
	}
	w.score(strip, interval{first.lo, last.hi})
	for token := strip.lo; token < strip.hi; token++ {
		w.weigh(dst, strip, token, w.seen(token, block))
	}

	// A weight of zero would not cancel an Inf, so no query meets a value that it
	// does not see. The strip multiplies together only where all its tokens do;
	// each still adds its terms in the order of the slots.
	common := interval{last.lo, first.hi}
	if common.empty() {
		common = interval{last.hi, last.hi}
	}
	each := func(slots interval) {
		for token := strip.lo; token < strip.hi; token++ {
			w.mix(dst, w.row(strip, token), w.group, w.seen(token, block).within(slots), true)
		}
	}
	rows, staggered := strip.len()*w.group, first.lo < common.lo
	if staggered {
		for row := range rows {
			clear(dst.Row(row, w.valuePanels()*w.width))
		}
		each(interval{first.lo, common.lo})
	}
	w.mix(dst, 0, rows, common, staggered)
	if common.hi < last.hi {
		each(interval{common.hi, last.hi})
	}
}

// page returns where the i'th page of the tile's sequence is.
func (w *flashWorker) page(i int) int {
	sequence := w.sights[w.tile.lo].sequence
	if w.paging == nil {
		return sequence
	}
	return w.paging.page(sequence, i)
}

// score multiplies a strip's queries by the panels of keys that cover the slots,
// and meanwhile prefetches the same pages' values.
func (w *flashWorker) score(strip, slots interval) {
	w.firstSlot = slots.lo / w.width * w.width
	p := vec.Product{
		A: w.scaled.From(w.row(w.tile, strip.lo), 0), B: vec.Panels{Data: w.memory, Format: w.format, Stride: w.size},
		Rows: strip.len() * w.group, Runs: w.runs[:1],
	}
	for slot, i := w.firstSlot, w.firstSlot/w.slots; slot < slots.hi; slot, i = (i+1)*w.slots, i+1 {
		keys := w.keys(w.page(i), w.head) + (slot-i*w.slots)/w.width*w.size
		p.Runs[0] = vec.Run{B: keys, Depth: w.size, Ahead: keys}
		if w.paging != nil {
			p.Runs[0].Ahead += w.keyRows
		}
		p.C, p.Panels = w.scores.From(0, slot-w.firstSlot), (min(slots.hi, (i+1)*w.slots)-slot+w.width-1)/w.width
		w.k.Multiply(&p)
	}
}

// weigh turns a token's scores for the slots into weights.
func (w *flashWorker) weigh(dst vec.Matrix, strip interval, token int, slots interval) {
	if slots.empty() {
		return
	}
	for h := range w.group {
		row := w.row(strip, token) + h
		scores, m := w.scores.Data[row*scoreStride+slots.lo-w.firstSlot:][:slots.len()], mixture(dst.Row(row, w.stride))
		if w.mask != nil {
			w.mask(scores, token, w.head*w.group+h, slots.lo)
		}
		greatest := max(w.k.Max(scores), -math.MaxFloat32) // finite, so that a score of -Inf weighs 0
		*m.greatest(), *m.weight() = greatest, float32(w.k.ExpSum(scores, scores, greatest))
	}
}

// mix multiplies rows of weights by the slots' values, and meanwhile prefetches
// the next block's keys.
func (w *flashWorker) mix(dst vec.Matrix, row, rows int, slots interval, accumulate bool) {
	if slots.empty() {
		return
	}
	runs, end := w.runs[:0], w.span(w.tile).hi
	for slot, i := slots.lo, slots.lo/w.slots; slot < slots.hi; slot, i = (i+1)*w.slots, i+1 {
		values := w.values(w.page(i), w.head) + slot - i*w.slots
		run := vec.Run{A: slot - w.firstSlot, B: values, Depth: min(slots.hi, (i+1)*w.slots) - slot, Ahead: values}
		if next := i + keyBlock/op.PageSize; w.paging != nil && next*op.PageSize < end {
			run.Ahead = w.keys(w.page(next), w.head)
		}
		runs = append(runs, run)
	}
	w.k.Multiply(&vec.Product{
		C: dst.From(row, 0), A: w.scores.From(row, 0), B: vec.Panels{Data: w.memory, Format: w.format, Stride: w.slots},
		Rows: rows, Panels: w.valuePanels(), Runs: runs, Accumulate: accumulate,
	})
}

func (w *flashWorker) total(token, h int) mixture {
	return w.totals.Row(w.row(w.tile, token)+h, w.stride)
}

func (w *flashWorker) clearTotals() {
	for row := range w.tile.len() * w.group {
		*mixture(w.totals.Row(row, w.stride)).weight() = 0
	}
}

// merge adds the tokens' mixtures over one block to their totals.
func (w *flashWorker) merge(mixtures vec.Matrix, tokens interval, block int) {
	for token := tokens.lo; token < tokens.hi; token++ {
		if w.seen(token, block).empty() {
			continue
		}
		for h := range w.group {
			total, m := w.total(token, h), mixture(mixtures.Row(w.row(tokens, token)+h, w.stride))
			if *total.weight() == 0 {
				copy(total, m)
				continue
			}
			lead := float64(*m.greatest()) - float64(*total.greatest())
			keep, take := float32(1), float32(math.Exp(-math.Abs(lead)))
			if lead > 0 {
				keep, take, *total.greatest() = take, keep, *m.greatest()
			}
			w.k.Mix(total[:w.size], total, m, keep, take)
			*total.weight() = *total.weight()*keep + *m.weight()*take
		}
	}
}

// finish divides the totals by their weights into the result.
func (w *flashWorker) finish() {
	for token := w.tile.lo; token < w.tile.hi; token++ {
		heads := w.heads(w.out, token)
		for h := range w.group {
			if total := w.total(token, h); *total.weight() == 0 {
				clear(heads.Row(h, w.size))
			} else {
				w.k.Scale(heads.Row(h, w.size), total, 1 / *total.weight())
			}
		}
	}
}
