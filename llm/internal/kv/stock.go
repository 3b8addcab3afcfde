package kv

// none stands for no page or slot.
const none = -1

// A stock counts the users of the units 0 to n-1, and keeps the unused ones in the
// order in which they will be taken.
type stock struct {
	links []link // the last is the head of the ring of unused units
	free  int
}

type link struct{ users, prev, next int32 }

func newStock(n int) stock {
	s := stock{links: make([]link, n+1)}
	s.links[n] = link{prev: s.head(), next: s.head()}
	for i := range int32(n) {
		s.park(i, s.links[n].prev)
	}
	return s
}

func (s *stock) head() int32 { return int32(len(s.links) - 1) }

func (s *stock) used(i int32) bool { return s.links[i].users > 0 }

// take holds the next unused unit, of which there must be one.
func (s *stock) take() int32 {
	i := s.links[s.head()].next
	s.hold(i)
	return i
}

func (s *stock) hold(i int32) {
	l := &s.links[i]
	if l.users == 0 {
		s.links[l.prev].next, s.links[l.next].prev = l.next, l.prev
		s.free--
	}
	l.users++
}

// drop ends a hold. An unused unit that is worth keeping is the last to be taken,
// and any other the first.
func (s *stock) drop(i int32, worthKeeping bool) {
	switch s.links[i].users--; {
	case s.used(i):
	case worthKeeping:
		s.park(i, s.links[s.head()].prev)
	default:
		s.park(i, s.head())
	}
}

// devalue makes a unit the next to be taken, unless it is in use.
func (s *stock) devalue(i int32) {
	s.hold(i)
	s.drop(i, false)
}

func (s *stock) park(i, after int32) {
	next := s.links[after].next
	s.links[i].prev, s.links[i].next = after, next
	s.links[after].next, s.links[next].prev = i, i
	s.free++
}
