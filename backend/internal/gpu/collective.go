package gpu

import (
	"slices"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// minCollectiveBytes is the smallest sum for the vendor's library. Its rings send
// each byte about twice, where the kernel sends it to every peer, but they take
// tens of microseconds to get going.
const minCollectiveBytes = 1 << 20

// join gives the members their communicators, if the library is installed and
// can serve them. It is called only once peer access has been seen to work.
func (t *team) join(devices []*Device, largestSum int64) {
	first := devices[0]
	if first.config.Collectives == "" || largestSum*wordBytes < minCollectiveBytes {
		return
	}
	var cards []driver.Card
	for _, d := range devices {
		if d.config.Share.Of > 1 || slices.Contains(cards, d.config.Card) {
			return
		}
		cards = append(cards, d.config.Card)
	}
	err := first.do(func() (err error) {
		t.communicators, err = first.context.Join(first.config.Collectives, cards)
		return err
	})
	first.config.Logger.Debug("looked for a library of collectives", "library", first.config.Collectives, "error", err)
}

// captureInStep captures the members' ladders a rung at a time. The library may
// keep a thread in its capture until all have begun theirs, and for ever if one
// does not. So all first do what else can fail, and no other team comes between them.
func (t *team) captureInStep() error {
	schedules := make([]*schedule, len(t.members))
	onThreads := func(f func(int, *executable) error) error {
		return t.each(func(i int) error {
			e := t.members[i].run
			return e.device.do(func() error { return f(i, e) })
		})
	}
	for _, rung := range ladder(t.members[0].run.layout.program.Dims) {
		err := onThreads(func(i int, e *executable) (err error) {
			schedules[i], err = e.schedule(rung, true)
			return err
		})
		if err != nil {
			return err
		}
		posting.Lock()
		err = onThreads(func(i int, e *executable) error { return e.captureRung(rung, schedules[i]) })
		posting.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// leave closes the communicators, once. The library's sums have no bound on
// their wait, so when one member fails, only an abort frees the others.
func (t *team) leave(abort bool) {
	if len(t.communicators) == 0 || t.left.Swap(true) {
		return
	}
	for _, c := range t.communicators {
		if abort {
			go c.Close(true) // which returns when the members have been closed
		} else {
			c.Close(false)
		}
	}
}
