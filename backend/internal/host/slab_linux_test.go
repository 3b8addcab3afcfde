package host

import (
	"bytes"
	"testing"
)

func TestSlabAllocatorKeepsRegionsApart(t *testing.T) {
	var shelf SlabAllocator
	take := func(size int) Region {
		r, err := shelf.NewRegion(size)
		if err != nil || len(r.Bytes) != size || r.Bytes[0]|r.Bytes[size-1] != 0 {
			t.Fatalf("got %d bytes and %v, want %d zeros", len(r.Bytes), err, size)
		}
		r.Bytes[0], r.Bytes[size-1] = 1, 1
		return r
	}
	free := func(regions ...*Region) {
		for _, r := range regions {
			if err := r.Free(); err != nil {
				t.Fatal(err)
			}
		}
	}

	const size = HeapLimit + 1
	first, middle, last := take(size), take(size), take(size)
	shared, freed := first.slab, middle.Bytes
	free(&middle, &middle)
	if last.slab != shared || first.Bytes[size-1] != 1 || last.Bytes[0] != 1 || bytes.Contains(freed, []byte{1}) {
		t.Error("freeing the middle one of three regions did not drop its pages, and those alone")
	}
	if free(&first, &last); shared.Bytes != nil {
		t.Error("an empty slab is still mapped")
	}
	for range slabBytes/slabLimit + 1 {
		r := take(slabLimit)
		defer free(&r)
	}
}
