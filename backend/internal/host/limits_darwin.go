package host

import "golang.org/x/sys/unix"

// ReadMemory returns the machine's memory. All of it counts as available, since
// the system compresses and swaps to make room.
func ReadMemory() Memory {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return Memory{unlimited, unlimited}
	}
	return Memory{int64(total), int64(total)}
}
