package host

import "unsafe"

const (
	cacheLine = 64
	hugePage  = 2 << 20

	// HeapLimit is the size from which a region is worth pages of its own.
	HeapLimit = 64 << 10
)

// A Region is zeroed memory that starts on a cache line. A large one lies
// outside the Go heap and on huge pages, as far as it fills them.
type Region struct {
	Bytes   []byte
	mapping []byte
	slab    *slab // if the mapping is part of one
}

// NewRegion allocates size bytes.
func NewRegion(size int) (Region, error) {
	if size < HeapLimit {
		return Region{Bytes: aligned(make([]byte, size+cacheLine), cacheLine, size)}, nil
	}
	mapping, err := Map(size + hugePage)
	if err != nil {
		return Region{}, err
	}
	b := aligned(mapping, hugePage, size)
	if size >= hugePage {
		adviseHuge(b[:size&^(hugePage-1)])
	}
	return Region{Bytes: b, mapping: mapping}, nil
}

func aligned(b []byte, alignment uintptr, size int) []byte {
	start := int(-uintptr(unsafe.Pointer(&b[0])) & (alignment - 1))
	return b[start : start+size : start+size]
}

// Free releases the region.
func (r *Region) Free() error {
	old := *r
	switch *r = (Region{}); {
	case old.slab != nil:
		return old.slab.release(old.mapping)
	case old.mapping != nil:
		return Unmap(old.mapping)
	}
	return nil
}

// Retire releases the memory of a region from [NewRegion], but keeps its addresses for ever.
func (r *Region) Retire() error {
	old := *r
	if *r = (Region{}); old.mapping == nil {
		return nil // the garbage collector knows who still uses it
	}
	return empty(old.mapping)
}
