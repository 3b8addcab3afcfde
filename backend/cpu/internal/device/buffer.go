package device

import (
	"fmt"
	"io"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/host"
)

var errBufferClosed = fmt.Errorf("%s: the buffer is %w", name, backend.ErrClosed)

type buffer struct {
	device *Device
	mu     sync.RWMutex // keeps the region mapped during a copy
	region host.Region
}

// Alloc implements [backend.Device]. All of the CPU's memory is coherent.
func (d *Device) Alloc(size int64, _ backend.MemoryKind) (backend.Buffer, error) {
	return d.newBuffer(size, host.NewRegion)
}

func (d *Device) newBuffer(size int64, newRegion func(size int) (host.Region, error)) (backend.Buffer, error) {
	region, err := d.allocate(size, newRegion)
	if err != nil {
		return nil, err
	}
	return &buffer{device: d, region: region}, nil
}

func (b *buffer) Bytes() []byte {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.region.Bytes
}

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	rest, err := b.from(offset)
	n := copy(p, rest)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	rest, err := b.from(offset)
	if err == nil && len(rest) < len(p) {
		return 0, fmt.Errorf("%s: %d bytes at offset %d do not fit a buffer of %d", name, len(p), offset, len(b.region.Bytes))
	}
	return copy(rest, p), err
}

// from returns what lies at and after an offset.
func (b *buffer) from(offset int64) ([]byte, error) {
	switch bytes := b.region.Bytes; {
	case b.device.closed.Load():
		return nil, errClosed
	case bytes == nil:
		return nil, errBufferClosed
	case offset < 0:
		return nil, fmt.Errorf("%s: the offset %d is negative", name, offset)
	default:
		return bytes[min(offset, int64(len(bytes))):], nil
	}
}

func (b *buffer) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.device.release(&b.region, (*host.Region).Free)
}

// Retire implements [backend.Retirer].
func (b *buffer) Retire() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.device.release(&b.region, (*host.Region).Retire)
}
