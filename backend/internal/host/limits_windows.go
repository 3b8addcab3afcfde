package host

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatusEx = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

// ReadMemory returns the machine's memory.
func ReadMemory() Memory {
	var status struct { // MEMORYSTATUSEX
		length, _        uint32
		total, available uint64
		_                [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	if ok, _, _ := globalMemoryStatusEx.Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return Memory{unlimited, unlimited}
	}
	return Memory{int64(status.total), int64(status.available)}
}
