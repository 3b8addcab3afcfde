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
			if !from.reaches(to) {
				return false
			}
		}
	}
	return true
}

// reaches reports whether d's kernels can write a peer's memory, and finds that out once.
func (d *Device) reaches(peer *Device) bool {
	if d.sameCard(peer) {
		return true
	}
	d.probing.Lock()
	defer d.probing.Unlock()
	sound, known := d.peers[peer.context]
	if !known {
		err := d.probe(peer)
		if sound = err == nil; !sound {
			d.config.Logger.Warn("values pass between cards through host memory", "from", d.config.Name, "to", peer.config.Name, "reason", err)
		}
		d.peers[peer.context] = sound
	}
	return sound
}

// CopyFrom implements [backend.Copier].
func (b *buffer) CopyFrom(source backend.Buffer, size int64) error {
	from, ok := source.(*buffer)
	if !ok || from.kind != backend.Local || size < 0 || size%chunkBytes != 0 || !from.device.context.SameDriver(b.device.context) {
		return errors.ErrUnsupported
	}
	if b.kind != backend.Coherent && (b.kind != backend.Local || !from.device.reaches(b.device)) {
		return errors.ErrUnsupported
	}
	if err := cmp.Or(from.check(0, int(size)), b.check(0, int(size))); err != nil {
		return err
	}
	// Within a card the receiver copies: it is idle, while the sender may be on its next run.
	copier := from.device
	if copier.sameCard(b.device) {
		copier = b.device
	}
	return copier.copy(b, from, size)
}

// copy has a kernel copy whole chunks, and waits for it.
func (d *Device) copy(to, from *buffer, size int64) error {
	return d.do(func() error {
		steps := copySteps([]mirror{{from.address, to.address, size / chunkBytes}})
		return cmp.Or(d.enqueue(d.transfers, steps), d.transfers.Wait())
	})
}

// probeBytes spans many pages and many blocks.
const probeBytes = 256 << 10

// probe turns on peer access and tries it: a kernel writes a pattern to the peer,
// which must find it there as soon as that kernel has ended.
func (d *Device) probe(peer *Device) error {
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
	err := d.copy(target, source, probeBytes)
	if err == nil {
		_, err = target.ReadAt(found, 0)
	}
	if err == nil && !bytes.Equal(found, pattern) {
		return errors.New("the driver claims peer access, but what was written did not arrive")
	}
	return err
}
