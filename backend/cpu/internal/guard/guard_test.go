package guard

import (
	"runtime/debug"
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
