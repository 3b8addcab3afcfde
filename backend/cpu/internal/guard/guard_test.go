package guard

import (
	"fmt"
	"runtime/debug"
	"slices"
	"testing"
	"unsafe"
)

// faults reports whether writing the element at index i, in bounds or not, faults.
func faults(s []int32, i int) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	*(*int32)(unsafe.Add(unsafe.Pointer(&s[0]), 4*i)) = 1
	return false
}

func TestStrayAccessFaults(t *testing.T) {
	if s := Make[int32](t, 5); faults(s, 0) || faults(s, 4) || !faults(s, 5) {
		t.Error("Make: the guard is not just after the last element")
	}
	if s := MakeAtStart[int32](t, 5); faults(s, 0) || faults(s, 4) || !faults(s, -1) {
		t.Error("MakeAtStart: the guard is not just before the first element")
	}
}

// A recorder keeps a test's errors to itself.
type recorder struct {
	testing.TB
	errors []string
}

func (r *recorder) Errorf(format string, a ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, a...))
}

func TestWatchNamesWhatWasLeftOut(t *testing.T) {
	var r recorder
	t.Run("kernels", func(t *testing.T) {
		var table struct {
			tried, unguarded, absent func(x []int32, y *int32)
			forgotten                [1]func(n int, x []int32)
		}
		table.tried = func([]int32, *int32) {}
		table.unguarded, table.forgotten[0] = table.tried, func(int, []int32) {}
		r.TB = t
		Watch(&r, &table)
		first, last := MakeAtStart[int32](t, 3), Make[int32](t, 3)
		table.tried(first, &first[0])
		table.tried(last, &last[1])
		table.unguarded(first, &first[0])
		table.unguarded(last[:2], new(int32))
	})
	want := []string{
		"the end of operand 0 of .unguarded met no guard page", "the end of operand 1 of .forgotten[0] met no guard page",
		"the end of operand 1 of .unguarded met no guard page", "the start of operand 1 of .forgotten[0] met no guard page",
	}
	if !slices.Equal(r.errors, want) {
		t.Errorf("got %q, want %q", r.errors, want)
	}
}
