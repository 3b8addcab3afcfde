package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/host"
)

// A budget keeps managed memory within what the card could hold all at once.
// The driver's count of free memory cannot, since it misses the pages that are
// with the host for now.
type budget struct {
	local, managed int64 // bytes of this device's buffers
	limit          int64 // on their sum, set when the first managed buffer is made
}

func (b *budget) add(kind backend.MemoryKind, bytes int64) {
	switch kind {
	case backend.Local:
		b.local += bytes
	case backend.Managed:
		b.managed += bytes
	}
}

// free returns the bytes that an allocation may take.
func (d *Device) free() (int64, error) {
	free, _, err := d.context.MemoryInfo()
	if d.config.Card.Integrated && !d.config.Driver.HIP {
		// NVIDIA's driver counts the page cache as used, although it gives way.
		free = min(host.ReadMemory().Available, d.memory)
	}
	b := &d.budget
	if b.managed == 0 || d.config.Oversubscribe {
		b.limit = b.local + b.managed + free
	}
	return min(free, b.limit-b.local-b.managed), err
}

// admit refuses an allocation that would oversubscribe the card.
func (d *Device) admit(size int64, kind backend.MemoryKind) error {
	if kind == backend.Managed && !d.config.Managed {
		return errors.New("managed memory was not asked for when the device was opened")
	}
	if d.config.Oversubscribe || kind != backend.Managed && (kind != backend.Local || d.budget.managed == 0) {
		return nil
	}
	free, err := d.free()
	if err == nil && size > free {
		return &backend.MemoryError{Device: d.config.Name, Needed: size, Free: free}
	}
	return err
}

// A managedBuffer is a [backend.Migrator].
type managedBuffer struct{ *buffer }

func (b managedBuffer) Prefetch(to backend.Side) error {
	if to > backend.HostSide {
		return fmt.Errorf("unknown side %d", to)
	}
	return b.hint(func(d *Device) error {
		return cmp.Or(d.transfers.Prefetch(b.address, int64(len(b.host)), to), d.transfers.Wait())
	})
}

func (b managedBuffer) Advise(advice backend.Advice) error {
	if advice > backend.PreferHost {
		return fmt.Errorf("unknown advice %d", advice)
	}
	return b.hint(func(d *Device) error { return d.context.Advise(b.address, int64(len(b.host)), advice) })
}

func (b managedBuffer) hint(f func(*Device) error) error {
	return b.device.do(func() error {
		if b.closed.Load() {
			return backend.ErrClosed
		}
		return f(b.device)
	})
}
