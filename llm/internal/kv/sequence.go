package kv

import "slices"

// A Sequence holds the pages of one run of tokens.
type Sequence struct {
	pool  *Pool
	table []int32
	named int // the leading pages, which are full and never written again
}

// NewSequence returns an empty sequence that can grow to limit tokens.
func (p *Pool) NewSequence(limit int) *Sequence {
	return &Sequence{pool: p, table: make([]int32, 0, PagesFor(limit))}
}

// Table returns the sequence's pages in order.
func (s *Sequence) Table() []int32 { return s.table }

// Begin gives an empty sequence room for n tokens, starting with the cached
// pages that match prefix, and returns how many tokens those hold. If there is
// no room it reports false and changes nothing.
func (s *Sequence) Begin(prefix []int32, n int) (reused int, ok bool) {
	needed := PagesFor(n)
	for len(s.table) < len(prefix)/PageSize {
		pg := s.pool.find(s.nameOf(len(s.table), prefix))
		if pg == nil {
			break
		}
		s.table = append(s.table, pg.number)
		if pg.users > 0 {
			needed--
		}
	}
	if needed > s.pool.free {
		s.table = s.table[:0]
		return 0, false
	}
	s.named = len(s.table)
	for i := range s.table {
		s.pool.hold(s.page(i))
	}
	return s.named * PageSize, s.Grow(n)
}

// Grow makes room for n tokens in all, or reports false and changes nothing.
func (s *Sequence) Grow(n int) bool {
	if PagesFor(n)-len(s.table) > s.pool.free {
		return false
	}
	for len(s.table) < PagesFor(n) {
		s.table = append(s.table, s.pool.take().number)
	}
	return true
}

// Share offers the full pages of the tokens computed so far to other sequences.
// A page whose contents are cached already is traded for that copy.
func (s *Sequence) Share(computed []int32) {
	for ; s.named < len(computed)/PageSize; s.named++ {
		own, n := s.page(s.named), s.nameOf(s.named, computed)
		if twin := s.pool.find(n); twin != nil {
			s.pool.hold(twin)
			s.pool.drop(own)
			s.table[s.named] = twin.number
		} else {
			s.pool.christen(own, n)
		}
	}
}

// Release empties the sequence. Its last pages will be evicted first, since a
// page is of no use without those before it.
func (s *Sequence) Release() {
	for i := range slices.Backward(s.table) {
		s.pool.drop(s.page(i))
	}
	s.table, s.named = s.table[:0], 0
}

func (s *Sequence) page(i int) *page { return &s.pool.pages[s.table[i]] }

func (s *Sequence) nameOf(i int, tokens []int32) name {
	n := name{tokens: [PageSize]int32(tokens[i*PageSize:])}
	if i > 0 {
		n.parent = s.page(i - 1).serial
	}
	return n
}
