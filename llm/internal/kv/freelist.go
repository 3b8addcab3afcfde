package kv

// none stands for no page or slot.
const none = -1

// A freeList counts the references to the blocks 0 to n-1, which are pages or slots.
// It keeps those that have none in the order in which they will be evicted.
type freeList struct {
	links []link // the last is the head of the ring of free blocks
	free  int
}

type link struct{ references, prev, next int32 }

func newFreeList(n int) freeList {
	f := freeList{links: make([]link, n+1)}
	f.links[n] = link{prev: f.head(), next: f.head()}
	for i := range int32(n) {
		f.insert(i, f.links[n].prev)
	}
	return f
}

func (f *freeList) head() int32 { return int32(len(f.links) - 1) }

func (f *freeList) used(i int32) bool { return f.links[i].references > 0 }

// take retains the first free block, of which there must be one.
func (f *freeList) take() int32 {
	i := f.links[f.head()].next
	f.retain(i)
	return i
}

func (f *freeList) retain(i int32) {
	l := &f.links[i]
	if l.references == 0 {
		f.links[l.prev].next, f.links[l.next].prev = l.next, l.prev
		f.free--
	}
	l.references++
}

// drop ends a reference. A block that becomes free goes to the back of the list if
// its contents are cached, and otherwise to the front.
func (f *freeList) drop(i int32, cached bool) {
	switch f.links[i].references--; {
	case f.used(i):
	case cached:
		f.insert(i, f.links[f.head()].prev)
	default:
		f.insert(i, f.head())
	}
}

// evictFirst moves a block to the front of the list, unless it is in use.
func (f *freeList) evictFirst(i int32) {
	f.retain(i)
	f.drop(i, false)
}

func (f *freeList) insert(i, after int32) {
	next := f.links[after].next
	f.links[i].prev, f.links[i].next = after, next
	f.links[after].next, f.links[next].prev = i, i
	f.free++
}
