package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// Map returns size bytes of zeroed, page-aligned memory that the garbage
// collector does not count. A page takes up room only once it is touched.
func Map(size int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), nil
}

// Unmap frees the whole of a result of Map.
func Unmap(b []byte) error {
	return windows.VirtualFree(uintptr(unsafe.Pointer(unsafe.SliceData(b))), 0, windows.MEM_RELEASE)
}

// empty lets the system take the pages of a result of Map, which stay usable.
func empty(b []byte) error {
	_, err := windows.VirtualAlloc(uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), windows.MEM_RESET, windows.PAGE_READWRITE)
	return err
}
