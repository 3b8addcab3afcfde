//go:build unix

package host

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Map returns size bytes of zeroed, page-aligned memory that the garbage
// collector does not count. A page takes up room only once it is touched.
func Map(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

// Unmap frees the whole of a result of Map.
func Unmap(b []byte) error { return unix.Munmap(b) }

// empty puts untouched pages in the place of a result of Map.
func empty(b []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&b[0]), uintptr(len(b)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED)
	return err
}
