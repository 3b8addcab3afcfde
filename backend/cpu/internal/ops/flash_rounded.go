package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
)

// roundedOperands are a worker's BF16 operands of attention on the tiles. Pages keep their
// format: a block of them is rounded once for a tile of queries, and then serves each strip.
type roundedOperands struct {
	queries      vec.Rounded
	keys, values vec.Panels
	seen         []uint32 // a bit for each column of a row's weights

	slots interval // of the keys and values
	base  int      // the slot of the values' first row
}

func (b builder) roundedOperands(l pageLayout, queries int) *roundedOperands {
	panels := func(count, depth int) vec.Panels {
		return vec.Panels{Data: step.Scratch[byte](b.Builder, count*depth*l.width*vec.Paired.Bytes()), Format: vec.Paired, Stride: depth}
	}
	stride := vec.RoundedStride(l.size)
	return &roundedOperands{
		queries: vec.Rounded{Data: step.Scratch[uint16](b.Builder, queries*stride), Stride: stride},
		keys:    panels(keyBlock/l.width+1, vec.RoundUp(l.size, vec.TileDepth)),
		values:  panels(l.valuePanels(), keyBlock),
		seen:    step.Scratch[uint32](b.Builder, keyBlock/vec.TileDepth),
	}
}

func (w *flashWorker) roundQueries() {
	queries, rows := w.rounded.queries, w.tile.len()*w.group
	for h := range w.group {
		w.k.Round(vec.Rounded{Data: queries.From(h, 0).Data, Stride: w.group * queries.Stride},
			matrix(w.heads(w.queries, w.tile.lo).From(h, 0).Data, w.kvHeads*w.group*w.size), w.tile.len(), w.size, w.scale)
	}
	queries.Pad(rows, w.size)
}

// stepStart returns the first slot of the tiles' step that holds a slot. Steps count from the
// origin, as blocks do, so a query's sums are the same whichever tokens share its strip.
func (w *flashWorker) stepStart(slot int) int {
	return slot - (slot-w.keyRanges[w.tile.lo].origin)%vec.TileDepth
}

// roundBlock rounds the keys and values of a block that the tile sees.
func (w *flashWorker) roundBlock(block int) {
	r := w.rounded
	r.slots = interval{w.seen(w.tile.lo, block).lo, w.seen(w.tile.hi-1, block).hi}
	if r.slots.empty() {
		return
	}
	r.base = w.stepStart(r.slots.lo)
	w.findPages(interval{r.base, r.slots.hi})
	w.eachPage(interval{w.firstSlot, r.slots.hi}, func(i, start int, own interval, _ bool) {
		ahead := 0
		if i+1 < len(w.pages) {
			ahead = w.pages[i+1] - w.pages[i]
		}
		for slot := own.lo; slot < own.hi; slot += w.width {
			w.pair(r.keys, (start+slot-w.firstSlot)/w.width, 0, w.pages[i]+slot/w.width*w.size, w.size, ahead)
		}
		w.roundValues(i, start, own.within(interval{r.slots.lo - start, own.hi}), ahead)
	})
}

// roundValues takes some slots of the i'th page, which count from its start.
func (w *flashWorker) roundValues(i, start int, own interval, ahead int) {
	for panel := range w.valuePanels() {
		w.pair(w.rounded.values, panel, start+own.lo-w.rounded.base, w.pages[i]+w.keyRows+panel*w.slots+own.lo, own.len(), ahead)
	}
}

// pair rounds rows of the pages to a panel's rows from the first on.
func (w *flashWorker) pair(dst vec.Panels, panel, first, from, rows, ahead int) {
	w.k.Pair(w.k.From(dst, panel, 0).Data, first, w.memory[from*w.width*w.format.Bytes():], w.format, rows, ahead)
}

// attendRounded is attend, for the block that roundBlock has prepared.
func (w *flashWorker) attendRounded(dst vec.Matrix, strip interval, block int) {
	r, slots := w.rounded, interval{w.seen(strip.lo, block).lo, w.seen(strip.hi-1, block).hi}
	if slots.empty() {
		return
	}
	slots.lo = w.stepStart(slots.lo)
	rows, skip := strip.len()*w.group, slots.lo%w.width
	w.k.MultiplyPaired(&vec.RoundedProduct{
		C: w.scores, A: r.queries.From(w.row(w.tile, strip.lo), 0), B: w.k.From(r.keys, (slots.lo-w.firstSlot)/w.width, 0),
		Rows: rows, Panels: step.Ceil(skip+slots.len(), w.width), Depth: w.size,
	})

	seen := r.seen[:step.Ceil(slots.len(), vec.TileDepth)]
	for token := strip.lo; token < strip.hi; {
		own, alike := w.seen(token, block), interval{token, token + 1}
		if own == w.seen(strip.hi-1, block) {
			alike.hi = strip.hi
		}
		for ; token < alike.hi && w.adjusts(); token++ {
			w.adjust(w.scores.From(w.row(strip, token), 0), slots.lo-skip, token, own)
		}
		for i := range seen {
			lo, hi := own.lo-slots.lo-i*vec.TileDepth, own.hi-slots.lo-i*vec.TileDepth
			seen[i] = (1<<max(hi, 0) - 1) &^ (1<<max(lo, 0) - 1)
		}
		row := w.row(strip, alike.lo)
		w.k.WeighScores(w.scores.From(row, 0), dst.From(row, w.stride-2), alike.len()*w.group, skip, seen)
		token = alike.hi
	}

	p := vec.RoundedProduct{
		C: dst, A: w.scores.Rounded(), B: w.k.From(r.values, 0, slots.lo-r.base), Rows: rows, Panels: w.valuePanels(), Depth: slots.len(),
	}
	w.k.MultiplyPaired(&p)
	if sum := w.k.Sum(dst.Row(0, w.size)); sum-sum != 0 && w.tile.len() > 1 {
		w.keepValuesApart(p, strip, block)
	}
}

// keepValuesApart does the product with the values again, for each token with only those that
// it sees. A weight of zero does not cancel an Inf or a NaN, which so has spoilt every row.
func (w *flashWorker) keepValuesApart(p vec.RoundedProduct, strip interval, block int) {
	only := func(slots interval) {
		clear(w.rounded.values.Data)
		w.eachPage(slots, func(i, start int, own interval, _ bool) { w.roundValues(i, start, own, 0) })
	}
	for token := strip.lo; token < strip.hi; token++ {
		one := p
		one.C, one.A, one.Rows = p.C.From(w.row(strip, token), 0), p.A.From(w.row(strip, token), 0), w.group
		only(w.seen(token, block))
		w.k.MultiplyPaired(&one)
	}
	only(w.rounded.slots)
}
