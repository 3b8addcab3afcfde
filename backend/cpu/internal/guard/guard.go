// Package guard gives kernel tests slices with an inaccessible page on either
// side, so that assembly that strays out of bounds faults at once.
package guard

import (
	"errors"
	"os"
	"sync"
	"testing"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/host"
	"github.com/heddle/heddle/internal/view"
)

// Make returns n zero elements that end where a guard page begins. They are
// freed when the test ends.
func Make[E any](t testing.TB, n int) []E {
	t.Helper()
	pages, size := fenced[E](t, n)
	remember(t, &ends, address(pages)+uintptr(len(pages)), size)
	return view.As[E](pages[len(pages)-size:])
}

// MakeAtStart is like Make, but the elements begin where a guard page ends.
func MakeAtStart[E any](t testing.TB, n int) []E {
	t.Helper()
	pages, size := fenced[E](t, n)
	remember(t, &starts, address(pages), size)
	return view.As[E](pages[:size])
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// remember lists an edge for [Watch], until the test ends.
func remember(t testing.TB, edges *sync.Map, edge uintptr, size int) {
	edges.Store(edge, uintptr(size))
	t.Cleanup(func() { edges.Delete(edge) })
}

// Copy returns a copy of s from Make.
func Copy[E any](t testing.TB, s []E) []E {
	t.Helper()
	c := Make[E](t, len(s))
	copy(c, s)
	return c
}

// fenced returns whole pages between two guard pages, and the size of n elements.
func fenced[E any](t testing.TB, n int) (pages []byte, size int) {
	t.Helper()
	var e E
	size = n * int(unsafe.Sizeof(e))
	page := os.Getpagesize()
	usable := (size + page - 1) / page * page
	all, err := host.Map(usable + 2*page)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := host.Unmap(all); err != nil {
			t.Error(err)
		}
	})
	if err := errors.Join(forbid(all[:page]), forbid(all[page+usable:])); err != nil {
		t.Fatal(err)
	}
	return all[page : page+usable], size
}
