package guard

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func forbid(page []byte) error {
	var old uint32
	return windows.VirtualProtect(uintptr(unsafe.Pointer(&page[0])), uintptr(len(page)), windows.PAGE_NOACCESS, &old)
}
