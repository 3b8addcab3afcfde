package gpu

import (
	"bytes"
	"cmp"
	"errors"
	"math/rand/v2"

	"github.com/heddle/heddle/backend"
)

// allReach reports whether each device's kernels can write the memory of every other.
func allReach(devices []*Device) bool {
	for _, from := range devices {
		for _, to := range devices {
			if from.sameCard(to) {
				continue
			}
			if err := from.reach(to); err != nil {
				from.config.Logger.Warn("sums between cards go through host memory", "from", from.config.Name, "to", to.config.Name, "reason", err)
				return false
			}
		}
	}
	return true
}

// probeBytes spans many pages and many blocks.
const probeBytes = 256 << 10

// reach turns on peer access and tries it: a kernel writes a pattern to the peer,
// which must find it there as soon as that kernel has ended.
func (d *Device) reach(peer *Device) error {
	if err := d.do(func() error { return d.context.Reach(peer.context) }); err != nil {
		return err
	}
	source, sourceErr := d.reserve(probeBytes, backend.Coherent)
	target, targetErr := peer.reserve(probeBytes, backend.Local)
	defer closeBuffers(source, target)
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return err
	}
	pattern, found := source.Bytes(), make([]byte, probeBytes)
	for i := range pattern {
		pattern[i] = byte(rand.Uint32())
	}
	err := d.do(func() error {
		steps := copySteps([]mirror{{source.address, target.address, probeBytes / chunkBytes}})
		return cmp.Or(d.enqueue(d.transfers, steps), d.transfers.Wait())
	})
	if err == nil {
		_, err = target.ReadAt(found, 0)
	}
	if err == nil && !bytes.Equal(found, pattern) {
		return errors.New("the driver claims peer access, but what was written did not arrive")
	}
	return err
}
