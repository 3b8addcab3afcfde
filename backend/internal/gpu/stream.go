package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/matrix"
	"github.com/heddle/heddle/backend/internal/host"
	"github.com/heddle/heddle/backend/internal/panels"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A streamed weight stays in the CPU's panels, pinned. In each run the copy engine brings it, piece
// by piece, into a ring of slots, and a kernel repacks each piece into the scratch of the op that needs
// it. A copy waits only for its slot, so the bus runs ahead of the kernels by the length of the ring.
const (
	// fullSlot has enough rows to fill the card while it is repacked.
	fullSlot = 32 << 20

	// ringSlots keep a bus of 25 GB/s busy for 5 ms, which is about a layer's arithmetic on a GeForce card.
	ringSlots = 4
)

// streams reports whether the card gains from streaming, and the driver's functions are known to do it.
func (d *Device) streams() bool {
	return d.config.Coherence == backend.InHost && !d.config.Card.Integrated && !d.config.Driver.HIP
}

// CanStream implements [backend.Streamer]. Pages are pinned whole, so a weight must have its own.
func (d *Device) CanStream(w *backend.Value, held backend.Storage) bool {
	g, ok := panels.Parse(held.Layout)
	return ok && g.Bytes <= math.MaxInt32 && held.Bytes >= host.HeapLimit && (w.Type == tensor.F32 || kernels.FormatOf(w.Type) != nil)
}

// Bandwidth implements [backend.Streamer].
func (d *Device) Bandwidth() (rate float64, err error) {
	err = d.do(func() (err error) {
		if d.bandwidth == 0 {
			d.bandwidth, err = d.timeBus()
		}
		rate = d.bandwidth
		return err
	})
	return rate, err
}

// timeBus takes the best of several copies, since an idle link is slowed to save power.
func (d *Device) timeBus() (float64, error) {
	const size, tries = 8 << 20, 8
	from, fromErr := d.alloc(size, backend.Coherent)
	to, toErr := d.alloc(size, backend.Local)
	defer releaseBuffers(from, to)
	best, err := time.Hour, cmp.Or(fromErr, toErr)
	for i := 0; i < tries && err == nil; i++ {
		start := time.Now()
		err = cmp.Or(d.transfers.Upload(to.address, from.host), d.transfers.Wait())
		best = min(best, max(time.Since(start), time.Microsecond))
	}
	if err != nil {
		return 0, err
	}
	d.config.Logger.Debug("measured the bus", "device", d.config.Name, "GB/s", size/best.Seconds()/1e9)
	return size / best.Seconds(), nil
}

// layOutRing cuts the streamed weights into pieces, and makes room for the ring.
func (l *layout) layOutRing(slotBytes int) error {
	count := 0
	for w, name := range l.program.Streamed {
		g, ok := panels.Parse(backend.Layout(name))
		if !ok {
			return fmt.Errorf("cannot stream %v from the layout %q", w, name)
		}
		l.pieces[w] = matrix.Pieces(w, g, slotBytes)
		for _, p := range l.pieces[w] {
			l.slotBytes, count = max(l.slotBytes, roundUp(p.Bytes, alignment)), count+1
		}
	}
	l.ring = l.append(int64(min(count, ringSlots)) * l.slotBytes)
	return nil
}

// A ring is what an executable needs to fill its slots.
type ring struct {
	hosted  map[*op.Value]backend.Buffer
	pinned  []backend.Buffer
	memory  map[*op.Value]driver.Pinned
	emptied [ringSlots]driver.Event
	filled  driver.Event
}

// A pin is a host device's buffer that some executables stream from.
type pin struct {
	memory  driver.Pinned
	holders int
}

// reserveRing pins the streamed weights, and makes the events.
func (e *executable) reserveRing() (err error) {
	d, r := e.device, &e.ring
	r.memory = map[*op.Value]driver.Pinned{}
	for w, pieces := range e.layout.pieces {
		last := pieces[len(pieces)-1]
		if r.memory[w], err = d.pin(r.hosted[w], last.Offset+last.Bytes); err != nil {
			return err
		}
		r.pinned = append(r.pinned, r.hosted[w])
	}
	for i := 0; i < ringSlots && err == nil; i++ {
		r.emptied[i], err = d.context.NewEvent(false)
	}
	if err == nil {
		r.filled, err = d.context.NewEvent(false)
	}
	return err
}

func (d *Device) pin(b backend.Buffer, size int64) (driver.Pinned, error) {
	if b == nil || int64(len(b.Bytes())) < size {
		return nil, fmt.Errorf("a streamed weight needs an open buffer of %d bytes in host memory", size)
	}
	if d.pins[b] == nil {
		memory, err := driver.Pinned(b.Bytes()), errors.New("it does not begin a page")
		if int(memory.Pointer())%os.Getpagesize() == 0 {
			err = d.context.Pin(memory)
		}
		if err != nil && d.context.Broken() == nil {
			d.config.Logger.Warn("weights cannot stream, because host memory cannot be pinned", "device", d.config.Name, "reason", err)
			err = &backend.MemoryError{Device: "the pinned host memory of " + d.config.Name, Needed: size}
		}
		if err != nil {
			return nil, err
		}
		d.pins[b] = &pin{memory: memory}
	}
	d.pins[b].holders++
	return d.pins[b].memory, nil
}

func (e *executable) releaseRing() {
	d := e.device
	for _, b := range e.ring.pinned {
		if d.pins[b].holders--; d.pins[b].holders == 0 {
			d.context.Unpin(d.pins[b].memory)
			delete(d.pins, b)
		}
	}
	for _, event := range append(e.ring.emptied[:], e.ring.filled) {
		if event != 0 {
			d.context.DestroyEvent(event)
		}
	}
}

// fill returns the step that has a slot filled before the next step begins.
func (e *executable) fill(slot int, w *op.Value, p matrix.Piece) func(*driver.Stream) error {
	r, bus, to := &e.ring, e.device.transfers, e.block().Add(int(e.layout.slot(slot)))
	return func(work *driver.Stream) error {
		return cmp.Or(bus.Await(r.emptied[slot]), bus.Upload(to, r.memory[w][p.Offset:][:p.Bytes]), bus.Record(r.filled), work.Await(r.filled))
	}
}

// empty returns the step after which a slot may be filled.
func (e *executable) empty(slot int) func(*driver.Stream) error {
	return func(work *driver.Stream) error { return work.Record(e.ring.emptied[slot]) }
}

func (*measuring) fill(int, *op.Value, matrix.Piece) func(*driver.Stream) error { return nil }
func (*measuring) empty(int) func(*driver.Stream) error                         { return nil }

func (l *layout) slot(i int) int64 { return l.ring + int64(i)*l.slotBytes }

// openRing adds the steps that let the first copies start with the run.
func (b *builder) openRing() {
	for slot := 0; slot < ringSlots && len(b.layout.pieces) > 0; slot++ {
		b.streamStep("event", 0, b.at.empty(slot))
	}
}

// bring adds the steps that put a node's streamed weights into its scratch. A product reads
// its weight before it waits for its inputs, but no launch after an event starts early.
func (b *builder) bring(n *op.Node) {
	clear(b.brought)
	for _, w := range n.In {
		if _, have := b.brought[w.Source]; have || b.layout.pieces[w] == nil {
			continue
		}
		b.brought[w.Source] = b.Scratch(int(matrix.Bytes(w)))
		for _, p := range b.layout.pieces[w] {
			slot := b.filled % ringSlots
			b.streamStep("copy", p.Bytes, b.at.fill(slot, w, p))
			p.Repack(b, b.inBlock(b.layout.slot(slot)), b.brought[w.Source])
			b.streamStep("event", 0, b.at.empty(slot))
			b.filled++
		}
	}
}

func (b *builder) streamStep(name string, bytes int64, do func(*driver.Stream) error) {
	b.steps = append(b.steps, step{Launch: launch.Launch{Kernel: name, Bytes: bytes}, op: "Stream", library: do})
}
