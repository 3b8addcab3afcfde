package host

import "runtime"

// Cores returns how many threads can compute at once without getting in each
// other's way: the physical cores that this process may use.
func Cores() int { return max(min(physicalCores(), runtime.GOMAXPROCS(0)), 1) }

// Memory is an amount that this process may use, in bytes.
type Memory struct {
	Total     int64
	Available int64 // could be touched now, once caches have made room
}

// unlimited stands for a limit that is absent or cannot be read.
const unlimited = 1 << 62
