//go:build (darwin || linux) && (amd64 || arm64)

package device

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/objc"
)

// A buffer is shared if it has memory, and otherwise private to the GPU.
type buffer struct {
	device *Device
	id     objc.ID
	size   int64
	memory []byte
	closed atomic.Bool
}

// Alloc implements [backend.Device].
func (d *Device) Alloc(size int64, kind backend.MemoryKind) (backend.Buffer, error) {
	if kind != backend.Local && kind != backend.Coherent {
		return nil, fmt.Errorf("%s does not offer %v memory", name, kind)
	}
	var b *buffer
	if err := d.use(func(p *objc.Pool) (err error) {
		b, err = d.allocate(p, size, kind == backend.Coherent)
		return err
	}); err != nil {
		return nil, err
	}
	return b, nil
}

func (d *Device) allocate(p *objc.Pool, size int64, shared bool) (*buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("%s: the size %d is negative", name, size)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	shortage := &backend.MemoryError{Device: name, Needed: size, Free: d.free(p)}
	if size > shortage.Free {
		return nil, shortage
	}
	// Metal has no empty buffer, and copies whole units.
	length := max(wholeUnits(size), mtl.CopyUnit)
	if length > d.gpu.MaxBuffer {
		shortage.Free = d.gpu.MaxBuffer
		return nil, fmt.Errorf("one buffer cannot exceed maxBufferLength: %w", shortage)
	}
	b := &buffer{device: d, size: size}
	if b.id, b.memory = d.gpu.NewBuffer(p, length, shared); b.id == 0 {
		return nil, shortage
	}
	if d.gpu.Resident.Add(p, b.id); !shared {
		d.private[b] = true
	}
	return b, nil
}

func wholeUnits(n int64) int64 { return (n + mtl.CopyUnit - 1) &^ (mtl.CopyUnit - 1) }

func (b *buffer) Bytes() []byte {
	if b.closed.Load() || b.memory == nil {
		return nil
	}
	return b.memory[:b.size]
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error)  { return b.transfer(p, offset, false) }
func (b *buffer) WriteAt(p []byte, offset int64) (int, error) { return b.transfer(p, offset, true) }

func (b *buffer) transfer(data []byte, offset int64, writing bool) (int, error) {
	if offset < 0 || offset > b.size-int64(len(data)) {
		return 0, fmt.Errorf("%s: %d bytes at offset %d do not fit a buffer of %d", name, len(data), offset, b.size)
	}
	if err := b.device.use(func(p *objc.Pool) error {
		switch {
		case b.closed.Load():
			return errClosed
		case b.memory == nil:
			return b.stage(p, data, offset, writing)
		}
		exchange(b.memory[offset:], data, writing)
		return nil
	}); err != nil {
		return 0, err
	}
	return len(data), nil
}

func exchange(memory, data []byte, writing bool) {
	if writing {
		copy(memory, data)
	} else {
		copy(data, memory)
	}
}

// stagingBytes bounds the shared memory that a copy to or from a private buffer takes.
const stagingBytes = 4 << 20

// stage reaches a private buffer through a shared one. A write reads first, to
// keep the rest of the units at its ends.
func (b *buffer) stage(p *objc.Pool, data []byte, offset int64, writing bool) error {
	d := b.device
	staging, err := d.allocate(p, min(int64(len(data)), stagingBytes)+2*mtl.CopyUnit, true)
	if err != nil {
		return err
	}
	defer staging.release(p)
	for part := range slices.Chunk(data, stagingBytes) {
		skip := offset % mtl.CopyUnit
		own, shared, size := mtl.Region{Buffer: b.id, Offset: offset - skip}, mtl.Region{Buffer: staging.id}, wholeUnits(skip+int64(len(part)))
		if err := d.gpu.Copy(p, shared, own, size); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if exchange(staging.memory[skip:], part, writing); writing {
			if err := d.gpu.Copy(p, own, shared, size); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		offset += int64(len(part))
	}
	return nil
}

func (b *buffer) Close() error {
	p := objc.Push()
	defer p.Pop()
	b.release(p)
	return nil
}

// Retire implements [backend.Retirer].
func (b *buffer) Retire() error {
	if b.memory == nil {
		return b.Close()
	}
	if !b.closed.Swap(true) {
		p := objc.Push()
		defer p.Pop()
		b.device.gpu.Resident.Remove(p, b.id)
		mtl.Purge(p, b.id)
	}
	return nil
}

func (b *buffer) release(p *objc.Pool) {
	if b.closed.Swap(true) {
		return
	}
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	if b.memory != nil || b.device.private[b] { // closing the device releases a private one
		delete(b.device.private, b)
		b.device.gpu.Resident.Remove(p, b.id)
		p.Release(b.id)
	}
}
