package backend

import (
	"fmt"
	"io"
)

// MemoryKind says who can address a buffer.
type MemoryKind uint8

const (
	// Local memory is the device's own, and the fastest for it.
	Local MemoryKind = iota
	// Coherent memory stays in one place, where both the host and the device address it.
	Coherent
	// Managed memory is addressed by both too, but its pages move to whichever
	// uses them. A device offers it only if it was opened to.
	Managed
)

func (k MemoryKind) String() string { return name(k, "local", "coherent", "managed") }

// Coherence says where a device's [Coherent] memory is, and so which side pays to reach it.
type Coherence uint8

const (
	// Incoherent devices have no such memory.
	Incoherent Coherence = iota
	// InHost is pinned host memory that a discrete card reaches over its bus.
	InHost
	// Unified memory is equally near both, as on a CPU, Apple silicon, Grace Hopper or an MI300A.
	Unified
	// InDevice is the card's memory, which the CPU reaches over a coherent link, as on an MI250X.
	InDevice
)

func (c Coherence) String() string { return name(c, "none", "host", "unified", "device") }

func name[N ~uint8](n N, names ...string) string {
	if int(n) >= len(names) {
		return fmt.Sprint(uint8(n))
	}
	return names[n]
}

// A Buffer is a device's memory. ReadAt and WriteAt return when the copy is
// complete, and must not be used on a buffer while a run is using it.
type Buffer interface {
	io.ReaderAt
	io.WriterAt

	// Bytes returns the memory itself if the host can address it, and otherwise
	// nil. The slice is valid until the buffer is closed.
	Bytes() []byte

	Close() error
}

// A Retirer is a [Buffer] whose Bytes may still be in use when it is no longer needed.
// Package graph never closes such a buffer if it is not a Retirer.
type Retirer interface {
	// Retire is like Close, but the addresses stay valid, even after the device's
	// Close, and never serve another buffer. What they hold is undefined.
	Retire() error
}

// A Copier is a [Buffer] that can be filled from some other devices' buffers
// without passing through the host.
type Copier interface {
	// CopyFrom copies the first size bytes, and returns when that is complete. If it
	// cannot reach the other buffer, it returns [errors.ErrUnsupported] itself.
	CopyFrom(from Buffer, size int64) error
}

// A Migrator is a [Buffer] of [Managed] memory.
type Migrator interface {
	// Prefetch moves the pages to one side ahead of their use.
	Prefetch(to Side) error
	// Advise says how the pages will be used, in place of any earlier advice.
	Advise(Advice) error
}

// A Side is the host or a buffer's device.
type Side uint8

// The sides.
const (
	DeviceSide Side = iota
	HostSide
)

// Advice is a hint about managed pages. It changes no result.
type Advice uint8

// The advice.
const (
	NoAdvice     Advice = iota
	ReadMostly          // each side may keep a copy
	PreferDevice        // the pages stay on the device if the host can reach them there
	PreferHost          // and the reverse
)

// A MemoryError reports an allocation that did not fit. The device stays usable.
type MemoryError struct {
	Device       string
	Needed, Free int64 // bytes
}

func (e *MemoryError) Error() string {
	return fmt.Sprintf("%s is out of memory: %d bytes are needed and %d are free", e.Device, e.Needed, e.Free)
}
