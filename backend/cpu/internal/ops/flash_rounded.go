package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/view"
)

// roundedOperands are a worker's BF16 keys and values, for attention on the tiles. A block
// of them is rounded once for a tile of queries, and then serves each strip.
type roundedOperands struct {
	keys, values vec.Panels
	slots        interval // that they hold; their first column and row are the worker's firstSlot
	seen         []uint32 // a bit for each column of a row's weights
	staged       []float32
}

// plainPages are keys and values [sequences, slots, kvHeads, size].
type plainPages struct {
	keys, values []float32
	slots        int
}

func (b builder) roundedOperands(l pageLayout) *roundedOperands {
	panels := func(count, depth int) vec.Panels {
		return vec.Panels{Data: step.Scratch[byte](b.Builder, count*depth*l.width*vec.Paired.Bytes()), Format: vec.Paired, Stride: depth}
	}
	depth := vec.RoundUp(l.size, vec.TileDepth)
	return &roundedOperands{
		keys: panels(keyBlock/l.width, depth), values: panels(l.valuePanels(), keyBlock),
		seen: step.Scratch[uint32](b.Builder, keyBlock/vec.TileDepth), staged: b.scratch(vec.TileDepth * depth),
	}
}

// stepStart returns the first slot of the tiles' step that holds a slot. Steps count from the
// origin, as blocks do, so a query's sums are the same whichever tokens share its strip.
func (w *flashWorker) stepStart(slot int) int {
	return slot - (slot-w.keyRanges[w.tile.lo].origin)%vec.TileDepth
}

// roundBlock rounds the keys and values of a block that the tile sees.
func (w *flashWorker) roundBlock(block int) {
	r := w.rounded
	if r.slots = (interval{w.seen(w.tile.lo, block).lo, w.seen(w.tile.hi-1, block).hi}); r.slots.empty() {
		return
	}
	if w.plain != nil {
		r.slots.lo = w.stepStart(r.slots.lo)
		w.firstSlot = r.slots.lo
		w.roundPlainKeys()
		w.roundValues(r.slots)
		return
	}
	w.findPages(interval{w.stepStart(r.slots.lo), r.slots.hi})
	w.eachPage(r.slots, func(i, start int, own interval, _ bool) {
		ahead := w.pages[min(i+1, len(w.pages)-1)] - w.pages[i]
		memory, keys, next := w.open(vec.ByColumn, w.pages[i], w.pages[i]+ahead)
		for panel := own.lo / w.width; panel*w.width < own.hi; panel++ {
			w.pair(r.keys, (start-w.firstSlot)/w.width+panel, 0, memory, keys+panel*w.keyDepth, w.size, next-keys)
		}
		w.roundPageValues(i, start, own, ahead)
	})
}

// roundPageValues takes some slots of the i'th page, which count from its start.
func (w *flashWorker) roundPageValues(i, start int, own interval, ahead int) {
	memory, values, next := w.open(vec.ByRow, w.pages[i]+w.keyRows, w.pages[i]+w.keyRows+ahead)
	for panel := range w.valuePanels() {
		w.pair(w.rounded.values, panel, start+own.lo-w.firstSlot, memory, values+panel*w.slots+own.lo, own.len(), next-values)
	}
}

// pair rounds rows of an open page to a panel's rows from the first on.
func (w *flashWorker) pair(dst vec.Panels, panel, first int, memory []byte, from, rows, ahead int) {
	w.k.Pair(w.k.From(dst, panel, 0).Data, first, memory[from*w.width*w.format.Bytes():], w.format, rows, ahead)
}

// plainRows returns the head's plain keys or values, from a slot on.
func (w *flashWorker) plainRows(all []float32, slot int) vec.Matrix {
	return matrix(all, w.kvHeads*w.size).From(w.keyRanges[w.tile.lo].sequence*w.plain.slots+slot, w.head*w.size)
}

// roundPlainKeys makes each panel by transposing rounded keys, two elements at a time.
func (w *flashWorker) roundPlainKeys() {
	r := w.rounded
	keys := operand{matrix(r.staged, r.keys.Stride/2), true}
	for panel := range step.Ceil(r.slots.len(), w.width) {
		own := part(panel, r.slots.len(), w.width)
		keys.set(w.k, 0, w.plainRows(w.plain.keys, r.slots.lo+own.lo), own.len(), w.size)
		keys.pad(own.len(), w.size)
		w.k.Transpose(matrix(view.As[float32](w.k.From(r.keys, panel, 0).Data), w.width), keys.Matrix, w.width, keys.Stride)
	}
}

func (w *flashWorker) roundValues(slots interval) {
	r := w.rounded
	if w.plain == nil {
		w.eachPage(slots, func(i, start int, own interval, _ bool) { w.roundPageValues(i, start, own, 0) })
		return
	}
	for slot := slots.lo; slot < slots.hi; slot += vec.TileDepth {
		rows := min(vec.TileDepth, slots.hi-slot)
		pack(w.k, r.staged, vec.TileDepth, w.plainRows(w.plain.values, slot), rows, w.size)
		for panel := range w.valuePanels() {
			w.k.Pair(w.k.From(r.values, panel, 0).Data, slot-w.firstSlot, view.Bytes(r.staged[panel*vec.TileDepth*w.width:]), vec.F32, rows, 0)
		}
	}
}

// attendRounded is attend, for the block that roundBlock has prepared.
func (w *flashWorker) attendRounded(dst vec.Matrix, strip interval, block int) {
	r, slots := w.rounded, interval{w.seen(strip.lo, block).lo, w.seen(strip.hi-1, block).hi}
	if slots.empty() {
		return
	}
	slots.lo = w.stepStart(slots.lo)
	rows := strip.len() * w.group
	w.k.MultiplyRounded(&vec.RoundedProduct{
		C: w.scores, A: w.scaled.from(w.row(w.tile, strip.lo)).Rounded(), B: w.k.From(r.keys, (slots.lo-w.firstSlot)/w.width, 0),
		Rows: rows, Panels: step.Ceil(slots.len(), w.width), Depth: w.size,
	})

	seen := r.seen[:step.Ceil(slots.len(), vec.TileDepth)]
	for token := strip.lo; token < strip.hi; {
		own, alike := w.seen(token, block), interval{token, token + 1}
		if own == w.seen(strip.hi-1, block) {
			alike.hi = strip.hi
		}
		for ; token < alike.hi && w.adjusts(); token++ {
			w.adjust(w.scores.From(w.row(strip, token), 0), slots.lo, token, own)
		}
		for i := range seen {
			lo, hi := own.lo-slots.lo-i*vec.TileDepth, own.hi-slots.lo-i*vec.TileDepth
			seen[i] = (1<<max(hi, 0) - 1) &^ (1<<max(lo, 0) - 1)
		}
		row := w.row(strip, alike.lo)
		w.k.WeighScores(w.scores.From(row, 0), dst.From(row, w.stride-2), alike.len()*w.group, seen)
		token = alike.hi
	}

	p := vec.RoundedProduct{
		C: dst, A: w.scores.Rounded(), B: w.k.From(r.values, 0, slots.lo-w.firstSlot), Rows: rows, Panels: w.valuePanels(), Depth: slots.len(),
	}
	w.k.MultiplyRounded(&p)
	if sum := w.k.Sum(dst.Row(0, w.size)); sum-sum != 0 && w.tile.len() > 1 {
		w.keepValuesApart(p, strip, block)
	}
}

// keepValuesApart does the product with the values again, for each token with only those that
// it sees. A weight of zero does not cancel an Inf or a NaN, which so has spoilt every row.
func (w *flashWorker) keepValuesApart(p vec.RoundedProduct, strip interval, block int) {
	only := func(slots interval) {
		clear(w.rounded.values.Data)
		w.roundValues(slots)
	}
	for token := strip.lo; token < strip.hi; token++ {
		one := p
		one.C, one.A, one.Rows = p.C.From(w.row(strip, token), 0), p.A.From(w.row(strip, token), 0), w.group
		only(w.seen(token, block))
		w.k.MultiplyRounded(&one)
	}
	only(w.rounded.slots)
}
