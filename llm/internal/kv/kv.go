// Package kv decides which page of the key-value cache holds which tokens, and which
// slot holds which recurrent state. It deals in numbers only: the memory and its
// layout belong to the device.
//
// A full page is named by its tokens and by the page before it, so sequences
// that begin alike share pages. A named page that nobody uses keeps its
// contents until the room is needed, and the least recently used goes first.
//
// Layers with a sliding window have fewer pages, which a sequence gives up as its
// window leaves them, and recurrent layers have a slot for each sequence. A window's
// page, or a checkpoint of the state at a page's end, is cached under that page's
// name. A sequence resumes at the last page at which all that it needs is cached.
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

// Sizes are those of a pool.
type Sizes struct {
	Pages               int
	Window, WindowPages int // 0 without sliding windows
	Slots               int // 0 without recurrent layers
}

// leastCheckpoints is enough for a few conversations that take turns.
const leastCheckpoints = 6

// SizesFor returns sizes with which only Pages can run out, while so many sequences
// advance by a batch of tokens in all.
func SizesFor(pages, sequences, batch, window int, recurrent bool) Sizes {
	s := Sizes{Pages: pages, Window: window}
	if window > 0 {
		// A window and a sequence's part of the batch may each straddle one more page.
		s.WindowPages = min(pages, sequences*(PagesFor(window)+2)+PagesFor(batch))
	}
	if recurrent {
		// In a step, each sequence may read a checkpoint and write a slot of its own.
		s.Slots = sequences + max(sequences, leastCheckpoints)
	}
	return s
}

// A Pool hands out the pages and slots of one model. It is not safe for concurrent use.
type Pool struct {
	sizes Sizes
	stock
	pages          []page
	windows, slots annex

	// Named pages are chained from buckets, since a Go map may allocate as
	// entries come and go.
	buckets []*page
	seed    maphash.Seed
	serial  uint64
}

type page struct {
	number  int32
	name    name
	serial  uint64 // never repeated, so no name outlives its parent's contents; 0 if unnamed
	sibling *page  // in the same bucket
}

type name struct {
	parent uint64 // the serial of the page before, or 0
	tokens [PageSize]int32
}

// NewPool returns a pool whose pages and slots are numbered from 0.
func NewPool(s Sizes) *Pool {
	p := &Pool{
		sizes: s, stock: newStock(s.Pages), pages: make([]page, s.Pages),
		windows: newAnnex(s.WindowPages, s.Pages), slots: newAnnex(s.Slots, s.Pages),
		buckets: make([]*page, s.Pages), seed: maphash.MakeSeed(),
	}
	for i := range p.pages {
		p.pages[i].number = int32(i)
	}
	return p
}

// Used returns the number of pages that some sequence holds.
func (p *Pool) Used() int { return len(p.pages) - p.free }

// claim holds an unused page, forgetting what it held.
func (p *Pool) claim() int32 {
	pg := &p.pages[p.take()]
	if pg.serial != 0 {
		link := p.bucket(pg.name)
		for *link != pg {
			link = &(*link).sibling
		}
		*link, pg.serial = pg.sibling, 0
		p.windows.detach(pg.number)
		p.slots.detach(pg.number)
	}
	return pg.number
}

func (p *Pool) release(page int32) { p.drop(page, p.pages[page].serial != 0) }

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
