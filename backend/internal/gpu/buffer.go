package gpu

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

const (
	// alignment divides the address of every buffer and of every value in an arena.
	alignment = 256

	// chunkBytes is the widest access of a kernel. Memory is padded to a multiple of it.
	chunkBytes = 16
)

// fineGrained is an AMD card's own memory in the form that others may use while a
// kernel runs. Its ordinary memory is coherent only from one kernel to the next.
const fineGrained = backend.Managed + 1

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) / multiple * multiple }

type buffer struct {
	device  *Device
	address launch.Pointer
	size    int64
	kind    backend.MemoryKind
	host    driver.Pinned // nil for local memory
	closed  atomic.Bool
}

// Alloc implements [backend.Device].
func (d *Device) Alloc(size int64, kind backend.MemoryKind) (backend.Buffer, error) {
	if kind >= fineGrained {
		return nil, d.named(fmt.Errorf("unknown kind of memory %d", kind))
	}
	if kind == backend.Coherent && d.config.Coherence == backend.InDevice {
		kind = fineGrained
	}
	var b *buffer
	err := d.do(func() (err error) {
		b, err = d.allocZeros(size, kind)
		return err
	})
	if err != nil {
		return nil, err
	}
	if kind == backend.Managed {
		return managedBuffer{b}, nil
	}
	return b, nil
}

// reserve is alloc for use off the thread.
func (d *Device) reserve(size int64, kind backend.MemoryKind) (b *buffer, err error) {
	err = d.do(func() (err error) {
		b, err = d.alloc(size, kind)
		return err
	})
	return b, err
}

// alloc returns a buffer of arbitrary content.
func (d *Device) alloc(size int64, kind backend.MemoryKind) (b *buffer, err error) {
	if size < 0 {
		return nil, fmt.Errorf("a buffer cannot have %d bytes", size)
	}
	if err := d.admit(size, kind); err != nil {
		return nil, err
	}
	b = &buffer{device: d, size: size, kind: kind}
	padded := roundUp(min(max(size, 1), math.MaxInt64/2), chunkBytes)
	switch kind {
	case backend.Local:
		b.address, err = d.context.Alloc(padded)
	case backend.Managed:
		b.host, b.address, err = d.context.AllocManaged(padded)
	case backend.Coherent:
		b.host, err = d.pinned.take(d.context, padded)
		b.address = b.host.Pointer()
		if driver.Is(err, driver.OutOfMemory) {
			err = &backend.MemoryError{Device: "the pinned host memory of " + d.config.Name, Needed: size}
		}
	case fineGrained:
		b.host, b.address, err = d.context.AllocFineGrained(padded)
	}
	if driver.Is(err, driver.OutOfMemory) || err != nil && kind == backend.Local && size > d.memory {
		free, _ := d.free()
		err = &backend.MemoryError{Device: d.config.Name, Needed: size, Free: free}
	}
	if err != nil {
		return nil, err
	}
	d.buffers[b] = true
	d.budget.add(kind, size)
	return b, nil
}

func (d *Device) allocZeros(size int64, kind backend.MemoryKind) (*buffer, error) {
	b, err := d.alloc(size, kind)
	if err != nil {
		return nil, err
	}
	if b.host != nil {
		clear(b.host)
	} else if err := d.clear(b.address, roundUp(max(size, 1), chunkBytes)); err != nil {
		b.release()
		return nil, err
	}
	return b, nil
}

func (d *Device) clear(address launch.Pointer, size int64) error {
	return cmp.Or(d.transfers.Clear(address, size), d.transfers.Wait())
}

func (b *buffer) Bytes() []byte {
	if b.host == nil || b.closed.Load() {
		return nil
	}
	return b.host[:b.size:b.size]
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	if err := b.check(offset, 0); err != nil {
		return 0, err
	}
	n := min(int64(len(p)), b.size-offset)
	if b.host != nil {
		copy(p[:n], b.host[offset:])
	} else if err := b.device.download(p[:n], b.address.Add(int(offset))); err != nil {
		return 0, err
	}
	if n < int64(len(p)) {
		return int(n), io.EOF
	}
	return len(p), nil
}

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	if err := b.check(offset, len(p)); err != nil {
		return 0, err
	}
	if b.host != nil {
		copy(b.host[offset:], p)
	} else if err := b.device.uploadBytes(b.address.Add(int(offset)), p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// check reports a buffer that cannot be used, or a range that is not within it.
func (b *buffer) check(offset int64, n int) error {
	err := b.device.unusable()
	switch {
	case b.closed.Load():
		err = backend.ErrClosed
	case offset < 0 || offset > b.size-int64(n):
		err = fmt.Errorf("%d bytes at offset %d are not within a buffer of %d", n, offset, b.size)
	}
	return b.device.named(err)
}

func (b *buffer) Close() error { return b.device.release(b.release) }

func (b *buffer) release() {
	d := b.device
	if b.closed.Swap(true) {
		return
	}
	delete(d.buffers, b)
	d.budget.add(b.kind, -b.size)
	if b.kind == backend.Coherent {
		d.pinned.give(d.context, b.host)
	} else {
		d.context.Free(b.address)
	}
}
