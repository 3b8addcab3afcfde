package isa

import (
	"sync"

	"golang.org/x/sys/unix"
)

// tilesPermitted asks Linux to let this process use the tiles, which add 8 KiB to
// the signal frames of the threads that do. It is refused before Linux 5.16, by some
// sandboxes, and where a thread has a signal stack too small for such a frame.
var tilesPermitted = sync.OnceValue(func() bool {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
})
