package graph

import (
	"errors"
	"runtime"
	"sync"
	"weak"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/schedule"
)

// holdings are what a runner or a program must give back. They do not refer to their
// owner, so they can be freed when the garbage collector finds that it was dropped.
type holdings struct {
	placed, streamed *schedule.Schedule // the ways to run; either may be nil
	buffers          []*sharedBuffer    // a runner's own, in the order of the program's places, and then others'
	cleanup          runtime.Cleanup
	once             sync.Once
}

// unfreed tells, for all holdings that are not yet freed, whether the owner is gone.
var unfreed sync.Map // from *holdings to func() bool

// holdingsOf returns empty holdings, which are freed if their owner is dropped.
func holdingsOf[Owner any](owner *Owner) *holdings {
	h, watched := new(holdings), weak.Make(owner)
	unfreed.Store(h, func() bool { return watched.Value() == nil })
	// Freeing may wait for a run, which must not hold up other cleanups.
	h.cleanup = runtime.AddCleanup(owner, func(h *holdings) { go h.free(true) }, h)
	return h
}

// free gives everything back. A dropped owner's caller may still be using memory that
// it was lent, so that stays.
func (h *holdings) free(dropped bool) (err error) {
	h.once.Do(func() {
		h.cleanup.Stop()
		for _, s := range []*schedule.Schedule{h.placed, h.streamed} {
			if s != nil {
				err = errors.Join(err, s.Close())
			}
		}
		for _, b := range h.buffers {
			if !dropped || !b.lent.Load() {
				err = errors.Join(err, b.release())
			}
		}
		unfreed.Delete(h)
	})
	return err
}

// withReclaim tries again, if a device is full, after freeing what dropped runners
// and programs hold. Device memory does not prompt the garbage collector by itself.
func withReclaim[T any](allocate func() (T, error)) (T, error) {
	result, err := allocate()
	if _, full := errors.AsType[*backend.MemoryError](err); !full {
		return result, err
	}
	runtime.GC()
	for h, dropped := range unfreed.Range {
		if dropped.(func() bool)() {
			_ = h.(*holdings).free(true) // nobody is left to tell
		}
	}
	return allocate()
}
