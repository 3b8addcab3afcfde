package cpu

import (
	"cmp"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/device"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/internal/host"
)

// maxThreads is more cores than a machine has. Each thread has its own scratch
// memory, so a mistyped count would otherwise exhaust the host.
const maxThreads = 4096

// Options configures a device. The zero value suits a process that has one.
type Options struct {
	// Threads is the number of workers, counting the goroutine that starts a
	// run. The default is the physical cores that this process may use, within
	// its container's quota and GOMAXPROCS.
	Threads int

	// Memory caps the bytes that the device's buffers and executables take up
	// together. The container's limit and the machine's memory apply anyway.
	Memory int64
}

// Open starts a device. options may be nil.
func Open(options *Options) (backend.Device, error) {
	o := *cmp.Or(options, &Options{})
	if o.Threads < 0 || o.Threads > maxThreads {
		return nil, fmt.Errorf("cpu: Threads is %d, want 1 to %d, or 0 for the default", o.Threads, maxThreads)
	}
	if o.Memory < 0 {
		return nil, fmt.Errorf("cpu: Memory is %d, want a number of bytes, or 0 for the default", o.Memory)
	}
	level, err := isa.Choose()
	if err != nil {
		return nil, fmt.Errorf("cpu: %w", err)
	}
	return device.New(level, cmp.Or(o.Threads, host.Cores()), o.Memory), nil
}
