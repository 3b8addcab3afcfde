package ops

import (
	"runtime"
	"sync/atomic"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

const (
	// keyBlock is the number of keys in one softmax. It is part of the arithmetic:
	// a query's result is that of its blocks, merged in order, whether one worker
	// does them all for a prompt or several share them for a single token.
	keyBlock = 256

	// tileQueries share each block of keys and values while it is in the
	// L2 cache, and stripQueries are scored at once in L1.
	tileQueries  = 96
	stripQueries = 24

	// On AMX a tile is taller, to repay the rounding of each block, and a strip fills two tile registers.
	roundedTileQueries  = 256
	roundedStripQueries = 32

	// A batch of up to this many tokens over a cache is likely to verify drafts. Its tiles
	// are as tall as they can be, so that a sequence's keys are read once.
	draftTokens = 32

	// With fewer items than this for each worker, workers share a query's blocks,
	// provided that the blocks' results fit in sharedBytes.
	itemsPerWorker = 4
	sharedBytes    = 16 << 20

	// yieldWork is a millisecond or two of multiply-adds, after which an item over
	// a long context lets the host's goroutines run.
	yieldWork = 64 << 20
)

// A keyRange is the slots of a sequence that a token sees. Its blocks of keys count
// from origin.
type keyRange struct {
	interval
	sequence, origin int
	rounds           bool // the token's products are on the tiles
}

// follows reports whether s can share a tile with the token before it.
func (s keyRange) follows(before keyRange) bool {
	return s.sequence == before.sequence && s.origin == before.origin &&
		s.lo >= before.lo && (s.hi == before.hi || s.hi == before.hi+1)
}

// flash is attention that never stores more than a block of scores. The queries
// that use one KV head, a group for each token, are the rows of its products, so
// each key and value is read once for all of them.
type flash struct {
	pageLayout
	k         *vec.Kernels
	memory    []byte
	format    vec.Format
	quantized []vec.Strip // the memory, if it is a Q8_0 cache; format is then that of a page once it is opened
	paging    *paging     // nil if each sequence is one page
	plain     *plainPages // takes the place of memory, for products that round
	mask      func(scores []float32, token, head, firstKey int)

	queries, out []float32
	scale        float32
	softcap      float32   // 0 for none
	sinks        []float32 // optional
	group        int       // query heads for each KV head
	stride       int       // between the rows of a worker's matrices: see [partialResult]
	workers      []flashWorker

	tileTokens, stripTokens int // at most
	roundedTokens           int // that follow each other have their products on the tiles; 0 if none do

	// The run's plan.
	keyRanges  []keyRange
	tiles      []interval // of tokens
	tokens     int
	tileCount  int
	shares     int            // items for each tile and KV head: 1, or one for each block
	shared     []float32      // partials [kvHeads, shares, tokens, group]
	unfinished []atomic.Int32 // shares of each tile and KV head
}

// flash prepares for queries that see at most reach keys. Unless roundedQueries is 0, tokens that follow
// each other and have that many for a KV head round their operands.
func (b builder) flash(l pageLayout, scale float32, reach, roundedQueries int) *flash {
	q := b.In[0]
	heads := q.Shape[len(q.Shape)-2]
	tokens := q.Shape.Elements() / heads / q.Shape.RowLength()
	f := &flash{
		pageLayout: l, k: b.k, queries: b.floats(q), out: b.floats(b.Out[0]), scale: scale,
		group: heads / l.kvHeads, stride: partialStride(l.valuePanels() * l.width),
		keyRanges: step.Scratch[keyRange](b.Builder, tokens), tiles: step.Scratch[interval](b.Builder, tokens),
	}
	tokensFor := func(queries int) int { return min(tokens, max(1, queries/f.group)) }
	if f.tileTokens, f.stripTokens = tokensFor(tileQueries), tokensFor(stripQueries); roundedQueries > 0 {
		f.roundedTokens = step.Ceil(roundedQueries, f.group)
		f.tileTokens, f.stripTokens = tokensFor(roundedTileQueries), tokensFor(roundedStripQueries)
	}
	tileRows, stripRows := f.tileTokens*f.group, f.stripTokens*f.group
	for range b.Workers {
		w := flashWorker{
			flash:   f,
			scaled:  b.operand(tileRows, l.size, false),
			scales:  b.scratch(f.tileTokens),
			totals:  matrix(b.scratch(tileRows*f.stride), f.stride),
			partial: matrix(b.scratch(stripRows*f.stride), f.stride),
			scores:  matrix(b.scratch(stripRows*scoreStride), scoreStride),
			runs:    step.Scratch[vec.Run](b.Builder, keyBlock/op.PageSize),
			pages:   step.Scratch[int](b.Builder, keyBlock/op.PageSize+1),
		}
		if l.headBlocks > 0 {
			w.opened = b.scratch(l.keyRows*l.width + vec.StripSide)
		}
		if roundedQueries > 0 {
			w.rounded = b.roundedOperands(l)
		}
		f.workers = append(f.workers, w)
	}
	if few := itemsPerWorker * b.Workers; b.Workers > 1 && reach > keyBlock {
		f.unfinished = make([]atomic.Int32, few)
		f.shared = b.scratch(min(min(tokens, few)*heads*(step.Ceil(reach, keyBlock)+1)*f.stride, sharedBytes/4))
	}
	return f
}

// span returns the slots that any of the tokens, which follow each other, see.
func (f *flash) span(tokens interval) interval {
	return interval{f.keyRanges[tokens.lo].lo, f.keyRanges[tokens.hi-1].hi}
}

// blocks returns the blocks of keys that the tokens see.
func (f *flash) blocks(tokens interval) interval {
	span, origin := f.span(tokens), f.keyRanges[tokens.lo].origin
	return interval{(span.lo - origin) / keyBlock, step.Ceil(span.hi-origin, keyBlock)}
}

// plan cuts the run's tokens, whose keyRanges are set, into items.
func (f *flash) plan(tokens int) step.Work {
	// Tiles are shorter, down to two strips, if that gives each worker enough of them.
	tiles, strips := f.tiles[:0], step.Ceil(tokens*f.kvHeads, itemsPerWorker*len(f.workers)*f.stripTokens)
	tileTokens := min(f.tileTokens, max(strips, 2)*f.stripTokens)
	if f.paging != nil && tokens <= draftTokens {
		tileTokens = f.tileTokens
	}
	var pairs, slots int64
	for token, s := range f.keyRanges[:tokens] {
		if last := len(tiles) - 1; token > 0 && tiles[last].len() < tileTokens && s.follows(f.keyRanges[token-1]) {
			tiles[last].hi++
		} else {
			tiles = append(tiles, interval{token, token + 1})
		}
		pairs += int64(s.len())
	}
	for lo, hi := 0, 1; lo < tokens && f.roundedTokens > 0; lo, hi = hi, hi+1 {
		for hi < tokens && f.keyRanges[hi].follows(f.keyRanges[hi-1]) {
			hi++
		}
		for token := lo; token < hi; token++ {
			f.keyRanges[token].rounds = hi-lo >= f.roundedTokens
		}
	}
	blocks := 1
	for _, tile := range tiles {
		blocks = max(blocks, f.blocks(tile).len())
		slots += int64(f.span(tile).len())
	}

	f.tokens, f.tileCount, f.shares = tokens, len(tiles), 1
	if n := len(tiles) * f.kvHeads; n < len(f.unfinished) && f.kvHeads*blocks*tokens*f.group*f.stride <= len(f.shared) {
		f.shares = blocks
		for i := range n {
			f.unfinished[i].Store(int32(blocks))
		}
	}
	width := int64(f.kvHeads * f.size)
	slotBytes := width * int64(f.format.Bytes())
	if f.headBlocks > 0 {
		slotBytes = int64(f.kvHeads * f.headBlocks * vec.StripBytes / op.PageSize)
	}
	return step.Work{
		Items:      f.kvHeads * len(tiles) * f.shares,
		Bytes:      2 * (slots*slotBytes + width*int64(4*tokens*f.group)),
		Operations: 4 * pairs * width * int64(f.group),
	}
}

// task takes a head's tiles from the last, so that a causal step ends on short ones.
func (f *flash) task(worker, item int) {
	unit := item / f.shares
	w := &f.workers[worker]
	w.head, w.tile = unit/f.tileCount, f.tiles[f.tileCount-1-unit%f.tileCount]
	w.scaled.rounded = f.keyRanges[w.tile.lo].rounds
	w.openedAt = -1
	w.scaleQueries()
	blocks := f.blocks(w.tile)
	if f.shares > 1 {
		w.share(blocks, item%f.shares, &f.unfinished[unit])
		return
	}

	w.clearTotals()
	work := 0
	for block := blocks.lo; block < blocks.hi; block++ {
		w.prepareBlock(block)
		for strip := range w.strips {
			if block == blocks.lo {
				w.attend(w.totals.From(w.row(w.tile, strip.lo), 0), strip, block)
			} else {
				w.attend(w.partial, strip, block)
				w.merge(w.partial, strip, block)
			}
		}
		if work += w.tile.len() * f.group * keyBlock * 2 * f.size; work > yieldWork {
			work = 0
			runtime.Gosched()
		}
	}
	w.finish()
}

// share does one of a tile's blocks. Whoever ends last merges them all.
func (w *flashWorker) share(blocks interval, share int, unfinished *atomic.Int32) {
	slot := func(share, token int) vec.Matrix {
		return matrix(w.shared, w.stride).From(((w.head*w.shares+share)*w.tokens+token)*w.group, 0)
	}
	if share < blocks.len() {
		w.prepareBlock(blocks.lo + share)
		for strip := range w.strips {
			w.attend(slot(share, strip.lo), strip, blocks.lo+share)
		}
	}
	if unfinished.Add(-1) == 0 {
		w.clearTotals()
		for share := range blocks.len() {
			w.merge(slot(share, w.tile.lo), w.tile, blocks.lo+share)
		}
		w.finish()
	}
}
