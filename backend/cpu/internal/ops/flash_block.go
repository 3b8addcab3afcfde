package ops

import (
	"math"

	"golang.org/x/sys/cpu"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// A partialResult is a query's result over some keys, before the division: values
// weighted by exp(score - rowMax), padding, and last the rowMax and the total
// weight. The rowMax is finite, so that a score of -Inf weighs 0, and a whole
// number, so that merging needs only a table of exponentials.
type partialResult []float32

func partialStride(paddedSize int) int { return vec.OddLines(paddedSize + 2) }

func (m partialResult) rowMax() *float32 { return &m[len(m)-2] }
func (m partialResult) weight() *float32 { return &m[len(m)-1] }

// rescales holds exp(-i), for as long as that is a normal number.
var rescales = func() (table [88]float32) {
	for i := range table {
		table[i] = float32(math.Exp(float64(-i)))
	}
	return table
}()

// rescale returns exp(-gap) for a whole number. A gap is NaN only beside a weight
// that is NaN already.
func rescale(gap float32) float32 {
	if gap < float32(len(rescales)) {
		return rescales[int(gap)]
	}
	return 0
}

// scoreStride leaves room for a block that begins and ends inside panels.
var scoreStride = vec.OddLines(keyBlock + op.PageSize)

// A flashWorker attends for one tile of tokens and one KV head at a time.
type flashWorker struct {
	*flash
	tile interval
	head int

	scaled          operand    // a query for each row of the tile
	totals          vec.Matrix // and a partialResult
	scales          []float32  // for each of its tokens
	scores, partial vec.Matrix // for each row of a strip
	firstSlot       int        // of the scores
	pages           []int      // where the head's keys are, from firstPage on
	firstPage       int
	runs            []vec.Run
	opened          []float32        // some keys or values of a Q8_0 cache, or latents, as panels
	openedAt        int              // their offset there
	widened         []float32        // a square of latents, before it is transposed
	rounded         *roundedOperands // for tiles whose queries are rounded
	_               cpu.CacheLinePad
}

// strips yields the tile's tokens, a few at a time.
func (w *flashWorker) strips(yield func(interval) bool) {
	for lo := w.tile.lo; lo < w.tile.hi && yield(interval{lo, min(lo+w.stripTokens, w.tile.hi)}); {
		lo += w.stripTokens
	}
}

// heads returns the h'th head of the group, for each of the tile's tokens, of the queries or of the result.
func (w *flashWorker) heads(all []float32, h, size int) vec.Matrix {
	return matrix(all, w.kvHeads*w.group*size).From(w.tile.lo, (w.head*w.group+h)*size)
}

// ofHead returns the rows of that head in a matrix for the tile.
func (w *flashWorker) ofHead(m vec.Matrix, h int) vec.Matrix {
	return matrix(m.From(h, 0).Data, w.group*m.Stride)
}

// row returns the first of a token's rows in a matrix that begins with the given tokens.
func (w *flashWorker) row(tokens interval, token int) int { return (token - tokens.lo) * w.group }

func (w *flashWorker) scaleQueries() {
	scales := w.scales[:w.tile.len()]
	w.k.Fill(scales, w.scale)
	for h := range w.group {
		if scaled := w.ofHead(w.scaled.Matrix, h); w.scaled.rounded {
			w.k.Round(scaled.Rounded(), w.heads(w.queries, h, w.size), len(scales), w.size, w.scale)
		} else {
			w.k.ScaleRows(scaled, w.heads(w.queries, h, w.size), scales, w.size)
		}
	}
	w.scaled.pad(len(scales)*w.group, w.size)
}

func (w *flashWorker) prepareBlock(block int) {
	if w.scaled.rounded {
		w.roundBlock(block)
	}
}

// seen returns the slots of a block that a token sees.
func (w *flashWorker) seen(token, block int) interval {
	s := &w.keyRanges[token]
	return s.within(interval{s.origin + block*keyBlock, s.origin + (block+1)*keyBlock})
}

// attend leaves in dst the partials of a strip's queries over one block. It
// writes nothing useful for a token that sees none of the block.
func (w *flashWorker) attend(dst vec.Matrix, strip interval, block int) {
	if w.scaled.rounded {
		w.attendRounded(dst, strip, block)
		return
	}
	first, last := w.seen(strip.lo, block), w.seen(strip.hi-1, block)
	if first.lo >= last.hi {
		return
	}
	w.findPages(interval{first.lo, last.hi})
	w.score(strip, interval{first.lo, last.hi})
	for token := strip.lo; token < strip.hi; token++ {
		w.softmax(dst, strip, token, w.seen(token, block))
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
			w.multiplyValues(dst, w.row(strip, token), w.group, w.seen(token, block).within(slots), true)
		}
	}
	rows, staggered := strip.len()*w.group, first.lo < common.lo
	if staggered {
		for row := range rows {
			clear(dst.Row(row, w.valuePanels()*w.width))
		}
		each(interval{first.lo, common.lo})
	}
	w.multiplyValues(dst, 0, rows, common, staggered)
	if common.hi < last.hi {
		each(interval{common.hi, last.hi})
	}
}

// findPages looks up the pages that hold the slots, and the one that the tile needs next.
func (w *flashWorker) findPages(slots interval) {
	sequence := w.keyRanges[w.tile.lo].sequence
	w.firstPage, w.firstSlot, w.pages = slots.lo/w.slots, slots.lo/w.width*w.width, w.pages[:0]
	if w.paging == nil {
		w.pages = append(w.pages, w.keys(sequence, w.head))
		return
	}
	end := min(slots.hi+op.PageSize, w.span(w.tile).hi)
	for i := w.firstPage; i*op.PageSize < end; i++ {
		w.pages = append(w.pages, w.keys(w.paging.page(sequence, i), w.head))
	}
}

// eachPage yields the slots page by page: the page's place in w.pages, its first
// slot, and its share of the slots counted from there.
func (w *flashWorker) eachPage(slots interval, yield func(i, start int, own interval, last bool)) {
	for i, start := 0, w.firstPage*w.slots; start < slots.hi; i, start = i+1, start+w.slots {
		if own := (interval{slots.lo - start, slots.hi - start}).within(interval{0, w.slots}); !own.empty() {
			yield(i, start, own, start+w.slots >= slots.hi)
		}
	}
}

// open returns the memory that has a page's keys or values as panels, the row at which
// they begin, and the row to prefetch from. It takes their offset, and that of what is read next.
//
// Q8_0 is dequantized into the L1 cache, where it serves all the rows of a strip.
func (w *flashWorker) open(by vec.Scaling, at, next int) (memory []byte, first, ahead int) {
	if by == vec.ByRow && w.valueSize < w.size {
		return w.openLatents(at - w.keyRows), 0, 0
	}
	if w.headBlocks == 0 {
		return w.memory, at, next
	}
	if at != w.openedAt {
		w.k.Dequantize(w.opened, w.quantized[w.strip(at):][:w.headBlocks], by, w.strip(next)-w.strip(at))
		w.openedAt = at
	}
	return view.Bytes(w.opened), 0, 0
}

// score multiplies a strip's queries by the panels of keys that cover the slots.
// Pages lie anywhere, so here and in multiplyValues each one prefetches the next to be read.
func (w *flashWorker) score(strip, slots interval) {
	p := vec.Product{
		A: w.scaled.From(w.row(w.tile, strip.lo), 0), B: vec.Panels{Format: w.format, Stride: w.keyDepth},
		Rows: strip.len() * w.group, Runs: w.runs[:1],
	}
	w.eachPage(interval{w.firstSlot, slots.hi}, func(i, start int, own interval, last bool) {
		skipped := own.lo / w.width * w.keyDepth
		next := w.pages[i] + skipped
		if !last {
			next = w.pages[i+1]
		} else if w.paging != nil {
			next = w.pages[0] + w.keyRows
		}
		memory, keys, ahead := w.open(vec.ByColumn, w.pages[i], next)
		p.B.Data, p.Runs[0] = memory, vec.Run{B: keys + skipped, Depth: w.size, Ahead: ahead}
		p.C, p.Panels = w.scores.From(0, start+own.lo-w.firstSlot), step.Ceil(own.len(), w.width)
		w.k.Multiply(&p)
	})
}

func (f *flash) adjusts() bool { return f.softcap > 0 || f.mask != nil }

// adjust caps and masks a token's rows of scores, whose first column is that of firstSlot.
func (w *flashWorker) adjust(rows vec.Matrix, firstSlot, token int, slots interval) {
	for h := 0; w.adjusts() && h < w.group && !slots.empty(); h++ {
		scores := rows.From(h, slots.lo-firstSlot).Data[:slots.len()]
		if w.softcap > 0 {
			w.k.Softcap(scores, scores, w.softcap)
		}
		if w.mask != nil {
			w.mask(scores, token, w.head*w.group+h, slots.lo)
		}
	}
}

// softmax turns a token's scores for the slots into weights.
func (w *flashWorker) softmax(dst vec.Matrix, strip interval, token int, slots interval) {
	if slots.empty() {
		return
	}
	w.adjust(w.scores.From(w.row(strip, token), 0), w.firstSlot, token, slots)
	for h := range w.group {
		row := w.row(strip, token) + h
		scores, m := w.scores.Data[row*scoreStride+slots.lo-w.firstSlot:][:slots.len()], partialResult(dst.Row(row, w.stride))
		rowMax := float32(math.Ceil(max(float64(w.k.Max(scores)), -math.MaxFloat32)))
		*m.rowMax(), *m.weight() = rowMax, float32(w.k.ExpSum(scores, scores, rowMax))
	}
}

// multiplyValues multiplies rows of weights by the slots' values.
func (w *flashWorker) multiplyValues(dst vec.Matrix, row, rows int, slots interval, accumulate bool) {
	if slots.empty() {
		return
	}
	p := vec.Product{
		C: dst.From(row, 0), A: w.scores.From(row, 0), B: vec.Panels{Format: w.format, Stride: w.slots},
		Rows: rows, Panels: w.valuePanels(), Runs: w.runs[:0], Accumulate: accumulate,
	}
	if w.opened != nil {
		p.B.Format = vec.F32
	}
	w.eachPage(slots, func(i, start int, own interval, last bool) {
		next := w.pages[i] + w.keyRows + own.lo
		if !last {
			next = w.pages[i+1] + w.keyRows
		} else if i+1 < len(w.pages) {
			next = w.pages[i+1]
		}
		memory, values, ahead := w.open(vec.ByRow, w.pages[i]+w.keyRows, next)
		p.B.Data, p.Runs = memory, append(p.Runs, vec.Run{A: start + own.lo - w.firstSlot, B: values + own.lo, Depth: own.len(), Ahead: ahead})
		if last || w.opened != nil { // only one page is open at a time
			w.k.Multiply(&p)
			p.Runs, p.Accumulate = p.Runs[:0], true
		}
	})
}

func (w *flashWorker) total(token, h int) partialResult {
	return w.totals.Row(w.row(w.tile, token)+h, w.stride)
}

func (w *flashWorker) clearTotals() {
	for row := range w.tile.len() * w.group {
		*partialResult(w.totals.Row(row, w.stride)).weight() = 0
	}
}

// merge adds the tokens' partials over one block to their totals.
func (w *flashWorker) merge(partials vec.Matrix, tokens interval, block int) {
	for token := tokens.lo; token < tokens.hi; token++ {
		if w.seen(token, block).empty() {
			continue
		}
		for h := range w.group {
			total, m := w.total(token, h), partialResult(partials.Row(w.row(tokens, token)+h, w.stride))
			if *total.weight() == 0 {
				copy(total, m)
				continue
			}
			rowMax := max(*total.rowMax(), *m.rowMax())
			keep, take := rescale(rowMax-*total.rowMax()), rescale(rowMax-*m.rowMax())
			*total.rowMax() = rowMax
			w.k.Mix(total[:w.valueSize], total, m, keep, take)
			*total.weight() = *total.weight()*keep + *m.weight()*take
		}
	}
}

// finish divides the totals by their weights, and those of any sinks, into the result.
func (w *flashWorker) finish() {
	scales := w.scales[:w.tile.len()]
	for h := range w.group {
		totals := w.ofHead(w.totals, h)
		for i := range scales {
			total := partialResult(totals.Row(i, w.stride))
			weight := *total.weight()
			if weight == 0 {
				clear(total)
				weight = 1
			} else if w.sinks != nil {
				weight += float32(math.Exp(float64(w.sinks[w.head*w.group+h]) - float64(*total.rowMax())))
			}
			scales[i] = 1 / weight
		}
		w.k.ScaleRows(w.heads(w.out, h, w.valueSize), totals, scales, w.valueSize)
	}
}
