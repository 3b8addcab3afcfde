package kv

import "slices"

// A Sequence holds the pages, and the recurrent state, of one run of tokens.
type Sequence struct {
	pool  *Pool
	table []int32
	named int // the leading pages, which are full and never written again

	window     window
	recurrence recurrence
}

// NewSequence returns an empty sequence that can grow to limit tokens.
func (p *Pool) NewSequence(limit int) *Sequence {
	s := &Sequence{pool: p, table: make([]int32, 0, PagesFor(limit))}
	s.window = window{annex: &p.windows, size: p.sizes.Window}
	if p.sizes.Window > 0 {
		s.window.table = make([]int32, 0, PagesFor(limit))
	}
	s.recurrence = newRecurrence(p)
	return s
}

// Table returns the sequence's pages in order.
func (s *Sequence) Table() []int32 { return s.table }

// WindowTable is like Table for the layers with a sliding window, as far as the
// last Step reaches. It has -1 for the pages that the window has left.
func (s *Sequence) WindowTable() []int32 { return s.window.table }

// Begin gives an empty sequence room for n tokens, starting with as much of prefix
// as is cached, and returns how many tokens that is. If there is no room it reports
// false and changes nothing.
func (s *Sequence) Begin(prefix []int32, n int) (reused int, ok bool) {
	matched, usable, seen := 0, 0, 0
	for matched < len(prefix)/PageSize {
		pg := s.pool.find(s.nameOf(matched, prefix))
		if pg == nil {
			break
		}
		s.table, matched = append(s.table, pg.number), matched+1
		if s.window.size > 0 && s.window.unitOf[pg.number] == none {
			seen = matched // no window may reach back to this page
		}
		if seen <= s.window.firstPage(matched*PageSize) && s.recurrence.resumesAt(pg.number) {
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
	s.named = usable
	for _, page := range s.table {
		s.pool.hold(page)
	}
	s.window.begin(s.table)
	s.recurrence.begin(s.table, matched*PageSize, n)
	return usable * PageSize, s.Grow(n)
}

// Grow makes room for n tokens in all, or reports false and changes nothing.
func (s *Sequence) Grow(n int) bool {
	if PagesFor(n)-len(s.table) > s.pool.free {
		return false
	}
	for len(s.table) < PagesFor(n) {
		s.table = append(s.table, s.pool.claim())
	}
	return true
}

// Stop returns where a step from computed, which could go as far as end, should stop.
func (s *Sequence) Stop(computed, end int) int { return s.recurrence.stop(computed, end) }

// Step prepares to compute the tokens up to end, for which there is room. It returns
// the slots that the recurrent state comes from, which is -1 at first, and goes to.
func (s *Sequence) Step(end int) (from, to int32) {
	s.window.reach(end)
	return s.recurrence.step()
}

// Share ends a step, and offers the full pages of the tokens computed so far to other
// sequences. A page whose contents are cached already is traded for that copy.
func (s *Sequence) Share(computed []int32) {
	for ; s.named < len(computed)/PageSize; s.named++ {
		own, n := &s.table[s.named], s.nameOf(s.named, computed)
		if twin := s.pool.find(n); twin != nil {
			s.pool.hold(twin.number)
			s.pool.release(*own)
			*own = twin.number
		} else {
			s.pool.christen(&s.pool.pages[*own], n)
		}
		s.window.share(s.named, *own)
	}
	s.window.leave(s.window.firstPage(len(computed)))
	s.recurrence.share(s.table, len(computed))
}

// Release empties the sequence. Its last pages will be evicted first, since a
// page is of no use without those before it.
func (s *Sequence) Release() {
	s.window.end()
	s.recurrence.end()
	for _, page := range slices.Backward(s.table) {
		s.pool.release(page)
	}
	s.table, s.named = s.table[:0], 0
}

func (s *Sequence) nameOf(i int, tokens []int32) name {
	n := name{tokens: [PageSize]int32(tokens[i*PageSize:])}
	if i > 0 {
		n.parent = s.pool.pages[s.table[i-1]].serial
	}
	return n
}
