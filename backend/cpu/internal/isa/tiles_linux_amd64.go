package isa

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA

// tilesPermitted asks Linux to let this process use the tiles, which add 8 KiB to
// the signal frames of the threads that do. It is refused before Linux 5.16, by some
// sandboxes, and where a thread has a signal stack too small for such a frame.
var tilesPermitted = sync.OnceValue(func() bool {
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
})

// goSignalStack is the size of the signal stack that Go gives a thread without one.
const goSignalStack = 32 << 10

// SuitsThread reports whether this thread may run l's kernels. One that calls in from C
// or Rust may have a signal stack that holds the tiles' frame, which is all that Linux
// checks, and then has no room for Go's handler. Go's own threads always suit.
func (l Level) SuitsThread() bool {
	if !l.Tiles() {
		return true
	}
	var stack struct{ base, flags, size uintptr }
	_, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, 0, uintptr(unsafe.Pointer(&stack)), 0)
	return errno == 0 && stack.size >= goSignalStack
}
