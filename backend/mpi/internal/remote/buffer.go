package remote

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/heddle/heddle/backend"
)

type buffer struct {
	device   *device
	id, size int64

	mu     sync.Mutex
	line   line
	closed bool
}

func (d *device) newBuffer(h header, argument any) (backend.Buffer, error) {
	h.object = d.client.objects.Add(1)
	if err := d.ask(h, argument, nil); err != nil {
		return nil, err
	}
	return &buffer{device: d, id: h.object, size: h.size, line: line{Client: d.client, rank: d.rank}}, nil
}

func (b *buffer) Bytes() []byte { return nil }

func (b *buffer) ReadAt(p []byte, offset int64) (int, error) {
	return b.copy(p, offset, func(h header, part []byte) error {
		h.verb = read
		data, err := b.line.call(h, nil)
		copy(part, data)
		return err
	})
}

// WriteAt waits for no reply, which saves a round trip for each input of a run.
// The rank obeys in order, so nothing can see the buffer before the write.
func (b *buffer) WriteAt(p []byte, offset int64) (int, error) {
	return b.copy(p, offset, func(h header, part []byte) error {
		h.verb = write
		return b.line.send(h, part)
	})
}

func (b *buffer) copy(p []byte, offset int64, move func(h header, part []byte) error) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		err = fmt.Errorf("the buffer is %w", backend.ErrClosed)
	} else if offset < 0 || offset > b.size-int64(len(p)) {
		err = fmt.Errorf("%d bytes at %d are outside a buffer of %d", len(p), offset, b.size)
	}
	if err := cmp.Or(b.device.usable(), err); err != nil {
		return 0, err
	}
	for part := range slices.Chunk(p, longestCopy) {
		if err := move(header{object: b.id, offset: offset + int64(n), size: int64(len(part))}, part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (b *buffer) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	return b.device.release(b.id)
}
