// Package kv decides which page of the KV cache holds which tokens, and which slot
// holds which recurrent state. It deals in numbers only: the memory and its layout
// belong to the device.
//
// A full page is registered under a key: its scope, its content and the page before it.
// So sequences of one scope share the pages of a common prefix. A registered page that
// nobody uses stays cached until the room is needed, and the least recently used is
// evicted first.
//
// Layers with a sliding window have fewer pages, which a sequence releases as its
// window leaves them, and recurrent layers have a slot for each sequence. A window's
// page, or a checkpoint of the state at a page's end, is cached under that page's
// key. A sequence resumes at the last page at which all that it needs is cached.
//
// Nothing here allocates after [NewPool] and [Pool.NewSequence].
package kv

import (
	"hash/maphash"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/step"
)

// PageSize is the number of tokens in a page.
const PageSize = backend.PageSize

// PagesFor returns the number of pages that hold n tokens.
func PagesFor(n int) int { return (n + PageSize - 1) / PageSize }

// Sizes are those of a pool.
type Sizes struct {
	Pages               int // of a layer that sees the whole context
	Window, WindowPages int // 0 without sliding windows
	Slots               int // 0 without recurrent layers

	PageLocal bool // a page needs nothing of the recurrent state before it, so there are no checkpoints
}

// leastCheckpoints is enough for a few conversations that take turns.
const leastCheckpoints = 6

// SizesFor returns sizes with which only Pages can run out, while so many sequences
// advance by a batch of tokens in all.
func SizesFor(pages, sequences, batch, window int, recurrent bool) Sizes {
	s := Sizes{Pages: pages, Window: window}
	if window > 0 {
		// Each sequence needs two spare pages, since neither its window nor its chunk starts on a page boundary.
		s.WindowPages = min(pages, sequences*(PagesFor(window)+2)+PagesFor(batch))
	}
	if recurrent {
		// In a step, each sequence may read a checkpoint and write a slot of its own.
		s.Slots = sequences + max(sequences, leastCheckpoints)
	}
	return s
}

// A Scope divides the cache: sequences share nothing unless theirs are equal.
type Scope struct {
	Caller step.Digest
	Long   bool // keys are rotated with LongRoPE's long factors
}

// A Pool hands out the pages and slots of one model. It is not safe for concurrent use.
type Pool struct {
	sizes Sizes
	freeList
	pages          []page
	windows, slots sidePool

	// Registered pages are in a chained hash table, since a Go map may allocate as
	// entries come and go.
	buckets []*page
	seed    maphash.Seed
	serial  uint64
}

type page struct {
	number int32
	key    key
	serial uint64 // unique to this registration, so a reused page matches no old child; 0 if not registered
	next   *page  // in the same bucket
}

type key struct {
	parent uint64 // the serial of the page before, or 0
	tokens [PageSize]int32
	digest step.Digest // of the embeddings and inputs that come with the tokens
	scope  Scope
}

// NewPool returns a pool whose pages and slots are numbered from 0.
func NewPool(s Sizes) *Pool {
	p := &Pool{
		sizes: s, freeList: newFreeList(s.Pages), pages: make([]page, s.Pages),
		windows: newSidePool(s.WindowPages, s.Pages), slots: newSidePool(s.Slots, s.Pages),
		buckets: make([]*page, s.Pages), seed: maphash.MakeSeed(),
	}
	for i := range p.pages {
		p.pages[i].number = int32(i)
	}
	return p
}

// Used returns the number of pages that some sequence holds.
func (p *Pool) Used() int { return len(p.pages) - p.free }

// allocate takes a free page, and evicts what it held.
func (p *Pool) allocate() int32 {
	pg := &p.pages[p.take()]
	if pg.serial != 0 {
		link := p.bucket(pg.key)
		for *link != pg {
			link = &(*link).next
		}
		*link, pg.serial = pg.next, 0
		p.windows.detach(pg.number)
		p.slots.detach(pg.number)
	}
	return pg.number
}

func (p *Pool) release(page int32) { p.drop(page, p.pages[page].serial != 0) }

func (p *Pool) bucket(k key) **page {
	return &p.buckets[maphash.Comparable(p.seed, k)%uint64(len(p.buckets))]
}

func (p *Pool) find(k key) *page {
	pg := *p.bucket(k)
	for pg != nil && pg.key != k {
		pg = pg.next
	}
	return pg
}

func (p *Pool) register(pg *page, k key) {
	p.serial++
	head := p.bucket(k)
	pg.key, pg.serial, pg.next = k, p.serial, *head
	*head = pg
}
