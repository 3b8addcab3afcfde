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
