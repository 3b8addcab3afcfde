// Package kv decides which page of the key-value cache holds which tokens. It
// deals in page numbers only: the memory and its layout belong to the device.
//
// A full page is named by its tokens and by the page before it, so sequences
// that begin alike share pages. A named page that nobody uses keeps its
// contents until the room is needed, and the least recently used goes first.
//
// Nothing here allocates after [NewPool] and [Pool.NewSequence].
package kv

import (
	"hash/maphash"

	"github.com/heddle/heddle/backend"
)

// PageSize is the number of tokens in a page.
const PageSize = backend.PageSize

// PagesFor returns the number of pages that hold n tokens.
func PagesFor(n int) int { return (n + PageSize - 1) / PageSize }

// A Pool hands out the pages of one cache. It is not safe for concurrent use.
type Pool struct {
	pages []page
	idle  page // the head of the ring of unused pages, next to be taken first
	free  int

	// Named pages are chained from buckets, since a Go map may allocate as
	// entries come and go.
	buckets []*page
	seed    maphash.Seed
	serial  uint64
}

type page struct {
	number     int32
	users      int
	prev, next *page // in the idle ring, while users is 0

	name    name
	serial  uint64 // never repeated, so no name outlives its parent's contents; 0 if unnamed
	sibling *page  // in the same bucket
}

type name struct {
	parent uint64 // the serial of the page before, or 0
	tokens [PageSize]int32
}

// NewPool returns a pool of the pages 0 to n-1.
func NewPool(n int) *Pool {
	p := &Pool{pages: make([]page, n), buckets: make([]*page, n), seed: maphash.MakeSeed()}
	p.idle.prev, p.idle.next = &p.idle, &p.idle
	for i := range p.pages {
		p.pages[i].number = int32(i)
		p.park(&p.pages[i], p.idle.prev)
	}
	return p
}

// Used returns the number of pages that some sequence holds.
func (p *Pool) Used() int { return len(p.pages) - p.free }

// take returns an unused page, forgetting what it held.
func (p *Pool) take() *page {
	pg := p.idle.next
	p.hold(pg)
	if pg.serial != 0 {
		link := p.bucket(pg.name)
		for *link != pg {
			link = &(*link).sibling
		}
		*link, pg.serial = pg.sibling, 0
	}
	return pg
}

func (p *Pool) hold(pg *page) {
	if pg.users == 0 {
		pg.prev.next, pg.next.prev = pg.next, pg.prev
		p.free--
	}
	pg.users++
}

func (p *Pool) drop(pg *page) {
	switch pg.users--; {
	case pg.users > 0:
	case pg.serial == 0:
		p.park(pg, &p.idle) // worth nothing, so the next to be taken
	default:
		p.park(pg, p.idle.prev)
	}
}

func (p *Pool) park(pg, after *page) {
	pg.prev, pg.next = after, after.next
	pg.prev.next, pg.next.prev = pg, pg
	p.free++
}

func (p *Pool) bucket(n name) **page {
	return &p.buckets[maphash.Comparable(p.seed, n)%uint64(len(p.buckets))]
}

func (p *Pool) find(n name) *page {
	pg := *p.bucket(n)
	for pg != nil && pg.name != n {
		pg = pg.sibling
	}
	return pg
}

func (p *Pool) christen(pg *page, n name) {
	p.serial++
	head := p.bucket(n)
	pg.name, pg.serial, pg.sibling = n, p.serial, *head
	*head = pg
}
