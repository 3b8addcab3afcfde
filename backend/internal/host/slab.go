package host

import "os"

const (
	slabBytes = 128 << 20

	// slabLimit is the largest region that shares a slab. Beyond it, the small
	// pages at a region's end are too few to matter.
	slabLimit = slabBytes / 4
)

// A SlabAllocator lays regions end to end, so that they share huge pages. Alone, one of a
// few megabytes would lie largely on small pages, which are a third slower to read.
// It suits regions that are filled at once, since touching a page takes all of it.
//
// A SlabAllocator and its regions are for one goroutine at a time.
type SlabAllocator struct{ open *slab }

// A slab is never reused, so what is left of it is still zero.
type slab struct {
	Region
	used, regions int
}

// NewRegion allocates size bytes.
func (s *SlabAllocator) NewRegion(size int) (Region, error) {
	if !hugePages || size < HeapLimit || size > slabLimit {
		return NewRegion(size)
	}
	if s.open == nil || len(s.open.Bytes)-s.open.used < size {
		whole, err := NewRegion(slabBytes)
		if err != nil {
			return Region{}, err
		}
		s.open = &slab{Region: whole}
	}
	page := os.Getpagesize()
	pages := s.open.Bytes[s.open.used:][:(size+page-1)/page*page]
	s.open.used += len(pages)
	s.open.regions++
	return Region{pages[:size:size], pages, s.open}, nil
}

// release gives back a region's pages, and the slab with the last of them.
func (s *slab) release(pages []byte) error {
	if s.regions--; s.regions > 0 {
		return discard(pages)
	}
	return s.Free()
}
