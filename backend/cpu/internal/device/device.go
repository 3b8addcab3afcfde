// Package device implements the backend's seam on the CPU.
package device

import (
	"cmp"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/klauspost/cpuid/v2"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/pool"
	"github.com/heddle/heddle/backend/internal/host"
)

const name = "cpu"

var errClosed = fmt.Errorf("%s: the device is %w", name, backend.ErrClosed)

// A Device is a pool of workers and a memory budget.
type Device struct {
	level  isa.Level
	pool   *pool.Pool
	closed atomic.Bool

	latestPlan atomic.Pointer[weak.Pointer[programPlan]] // weak, since a program holds its weights' sources

	budget   int64
	mu       sync.Mutex
	reserved int64
	weights  host.SlabAllocator
}

// New starts a device. A limit of 0 leaves the budget to the host.
func New(level isa.Level, workers int, limit int64) *Device {
	total := host.ReadMemory().Total
	return &Device{level: level, pool: pool.New(workers), budget: min(total, cmp.Or(limit, total))}
}

// Info implements [backend.Device].
func (d *Device) Info() backend.Info {
	d.mu.Lock()
	defer d.mu.Unlock()
	available := host.ReadMemory().Available
	return backend.Info{
		Name:        name,
		Description: cmp.Or(cpuid.CPU.BrandName, runtime.GOARCH),
		Features:    []string{d.level.String()},
		BFloat16:    d.level.Tiles(),
		Processors:  d.pool.Workers(),
		Memory:      d.budget,
		FreeMemory:  min(d.budget-d.reserved, available),
		PoolFree:    available,
		Pool:        backend.HostPool,
		Kinds:       []backend.MemoryKind{backend.Coherent},
		Coherence:   backend.Unified,
		Host:        true,
	}
}

// Close implements [backend.Device]. Buffers keep their memory until they are
// closed themselves, since callers may hold slices of it.
func (d *Device) Close() error {
	d.closed.Store(true)
	d.pool.Close()
	return nil
}

// free heeds both the budget, which knows of memory that is reserved but not yet
// touched, and the host, which knows what others are using.
func (d *Device) free() int64 { return min(d.budget-d.reserved, host.ReadMemory().Available) }

// allocate takes a region from the budget.
func (d *Device) allocate(size int64, newRegion func(size int) (host.Region, error)) (host.Region, error) {
	if d.closed.Load() {
		return host.Region{}, errClosed
	}
	if size < 0 {
		return host.Region{}, fmt.Errorf("%s: cannot allocate %d bytes", name, size)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// Asking the host reads several files, which only a large region repays.
	const large = 1 << 20
	if size > d.budget-d.reserved || size >= large && size > d.free() {
		return host.Region{}, &backend.MemoryError{Device: name, Needed: size, Free: d.free()}
	}
	r, err := newRegion(int(size))
	if err != nil {
		return r, fmt.Errorf("%w: %w", &backend.MemoryError{Device: name, Needed: size, Free: d.free()}, err)
	}
	d.reserved += size
	return r, nil
}

// release returns a region to the budget, and empties it.
func (d *Device) release(r *host.Region, free func(*host.Region) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reserved -= int64(len(r.Bytes))
	return free(r)
}
