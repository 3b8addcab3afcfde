package graph

import (
	"errors"
	"slices"

	"github.com/heddle/heddle/backend"
)

// A workspace holds runners that never run at once, and so can share their large
// buffers. The runners hold those: a buffer is freed with the last that uses it.
type workspace struct {
	runners map[*entry]*Runner
	buffers map[role]sized
}

// A role is what a buffer is for: a device's scratch, or its n'th large input or output.
type role struct {
	device backend.Device
	kind   backend.MemoryKind
	n      int
}

const scratchRole = -1

type sized struct {
	*sharedBuffer
	bytes int64
}

// sharedBytes is the least that is worth sharing.
const sharedBytes = 64 << 10

func newWorkspace() *workspace {
	return &workspace{map[*entry]*Runner{}, map[role]sized{}}
}

// runner returns one for the entry's program, with nothing left of an earlier call.
func (w *workspace) runner(e *entry) (r *Runner, err error) {
	if r = w.runners[e]; r != nil && r.idle() == nil {
		r.forget()
		return r, nil
	}
	if r, err = withReclaim(func() (*Runner, error) { return e.program.newRunner(nil, w) }); err == nil {
		w.runners[e] = r
	}
	return r, err
}

// lend returns a buffer for a role, and holds it for the caller. Replacing one closes
// the runners that have it, so it leaves room to grow.
func (w *workspace) lend(r role, bytes int64) (*sharedBuffer, error) {
	old := w.buffers[r]
	if old.sharedBuffer != nil {
		if old.bytes >= bytes && old.holdIfOpen() {
			return old.sharedBuffer, nil
		}
		if err := w.closeRunners(func(_ *entry, r *Runner) bool {
			return r.holdings != nil && slices.Contains(r.buffers, old.sharedBuffer)
		}); err != nil {
			return nil, err
		}
	}
	size := max(bytes, min(2*old.bytes, bytes+bytes/2))
	buffer, err := r.device.Alloc(size, r.kind)
	if err != nil && size > bytes {
		size = bytes
		buffer, err = r.device.Alloc(size, r.kind)
	}
	if err != nil {
		return nil, err
	}
	w.buffers[r] = sized{&sharedBuffer{Buffer: buffer}, size}
	return w.buffers[r].hold(), nil
}

func (w *workspace) closeRunners(chosen func(*entry, *Runner) bool) (err error) {
	for e, r := range w.runners {
		if chosen(e, r) {
			err = errors.Join(err, r.Close())
			delete(w.runners, e)
		}
	}
	return err
}
