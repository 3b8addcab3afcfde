package kv

import (
	"slices"

	"github.com/heddle/heddle/llm/internal/step"
)

// A Sequence holds the pages, and the recurrent state, of one run of tokens. After
// Allocate, each of its steps is Prepare and then Commit.
type Sequence struct {
	pool    *Pool
	scope   Scope
	digests []step.Digest

	table         []int32
	registered    int // the leading pages, which are full and never written again
	computed, end int // tokens, before and after the step that is prepared

	window     window
	recurrence recurrence
}

// NewSequence returns an empty sequence that can grow to limit tokens. The digests
// are those of its prompt.
func (p *Pool) NewSequence(limit int, digests []step.Digest) *Sequence {
	s := &Sequence{pool: p, digests: digests, table: make([]int32, 0, PagesFor(limit))}
	s.window = window{sidePool: &p.windows, size: p.sizes.Window}
	if p.sizes.Window > 0 {
		s.window.table = make([]int32, 0, PagesFor(limit))
	}
	s.recurrence = newRecurrence(p)
	return s
}

// Table returns the sequence's pages in order.
func (s *Sequence) Table() []int32 { return s.table }

// WindowTable is like Table for the layers with a sliding window, up to the end of the
// step that is prepared. It has -1 for the pages that the window has left.
func (s *Sequence) WindowTable() []int32 { return s.window.table }

// Allocate gives an empty sequence room for n tokens, starting with as much of prefix
// as is cached in the scope, and returns how many tokens that is. If there is no room
// it reports false and changes nothing.
func (s *Sequence) Allocate(scope Scope, prefix []int32, n int) (reused int, ok bool) {
	s.scope = scope
	matched, usable, lastGap := 0, 0, 0
	for matched < len(prefix)/PageSize {
		pg := s.pool.find(s.keyOf(matched, prefix))
		if pg == nil {
			break
		}
		s.table, matched = append(s.table, pg.number), matched+1
		if s.window.size > 0 && s.window.blockOf[pg.number] == none {
			lastGap = matched // no window may reach back to this page
		}
		if lastGap <= s.window.firstPage(matched*PageSize) && s.recurrence.resumesAt(pg.number) {
			usable = matched
		}
	}
	s.table = s.table[:usable]
	needed := PagesFor(n)
	for _, page := range s.table {
		if s.pool.used(page) {
			needed--
		}
	}
	if needed > s.pool.free {
		s.table = s.table[:0]
		return 0, false
	}
	s.registered, s.computed = usable, usable*PageSize
	for _, page := range s.table {
		s.pool.retain(page)
	}
	s.window.resume(s.table)
	s.recurrence.resume(s.table, matched*PageSize, n)
	return s.computed, s.Grow(n)
}

// Grow makes room for n tokens in all, or reports false and changes nothing.
func (s *Sequence) Grow(n int) bool {
	if PagesFor(n)-len(s.table) > s.pool.free {
		return false
	}
	for len(s.table) < PagesFor(n) {
		s.table = append(s.table, s.pool.allocate())
	}
	return true
}

// GrowForDrafts makes room for drafts after n tokens, and returns how many of them
// have it. With recurrent layers they end with the page, which needs its checkpoint.
func (s *Sequence) GrowForDrafts(n, drafts int) int {
	if s.recurrence.absent() && s.Grow(n+drafts) {
		return drafts
	}
	return min(drafts, PagesFor(n)*PageSize-n)
}

// ChunkEnd returns where the next step, which could go as far as end, should stop.
func (s *Sequence) ChunkEnd(end int) int { return s.recurrence.chunkEnd(s.computed, end) }

// Prepare begins a step that computes the tokens up to end, for which there is room,
// and which may include drafts. It returns the slots that the recurrent state comes
// from, which is -1 at first, and goes to. A step with drafts may be prepared again, to
// go on from its end, and one Commit then ends it all.
func (s *Sequence) Prepare(end int, drafts bool) (from, to int32) {
	s.end = end
	s.window.resize(end)
	return s.recurrence.prepare(drafts)
}

// Commit ends a step, and returns how many tokens are now computed. The tokens are the
// whole sequence up to the step's end, without any rejected drafts. Usually all of them
// are computed. But a recurrent state cannot undo part of a step, so after a rejection
// it goes back to the step's start.
//
// Full pages are registered for other sequences to find. One whose contents are cached
// already is swapped for that copy.
func (s *Sequence) Commit(tokens []int32) (computed int) {
	if len(tokens) < s.end {
		s.truncate(PagesFor(len(tokens) + 1)) // the token that replaced a draft needs its place
		if !s.recurrence.absent() {
			s.recurrence.rollBack()
			s.window.resize(s.computed)
			return s.computed
		}
		s.window.resize(len(tokens))
	}
	s.computed = len(tokens)
	for ; s.registered < s.computed/PageSize; s.registered++ {
		own, k := &s.table[s.registered], s.keyOf(s.registered, tokens)
		if cached := s.pool.find(k); cached != nil {
			s.pool.retain(cached.number)
			s.pool.release(*own)
			*own = cached.number
		} else {
			s.pool.register(&s.pool.pages[*own], k)
		}
		s.window.register(s.registered, *own)
	}
	s.window.slide(s.window.firstPage(s.computed))
	s.recurrence.commit(s.table, s.computed)
	return s.computed
}

// Release empties the sequence.
func (s *Sequence) Release() {
	s.window.reset()
	s.recurrence.reset()
	s.truncate(0)
}

// truncate releases all but the first n pages. The last will be evicted first, since a
// page is of no use without those before it.
func (s *Sequence) truncate(n int) {
	for _, page := range slices.Backward(s.table[n:]) {
		s.pool.release(page)
	}
	s.table = s.table[:n]
}

func (s *Sequence) keyOf(i int, tokens []int32) key {
	k := key{scope: s.scope, tokens: [PageSize]int32(tokens[i*PageSize:])}
	if i > 0 {
		k.parent = s.pool.pages[s.table[i-1]].serial
	}
	if i < len(s.digests) {
		k.digest = s.digests[i]
	}
	return k
}
