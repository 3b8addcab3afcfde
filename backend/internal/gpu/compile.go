package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// A replay is a bucket's captured graph.
type replay struct {
	*schedule
	graph driver.Graph
}

// Compile implements [backend.Device]. It captures a graph for each bucket of
// the program's ladder, so every run has one that it can use.
func (d *Device) Compile(p *backend.Program, buffers map[*backend.Value]backend.Buffer) (backend.Executable, error) {
	return d.CompileIn(p, buffers, nil)
}

// CompileIn implements [backend.Borrower]. With a nil scratch the executable has its own.
func (d *Device) CompileIn(p *backend.Program, buffers map[*backend.Value]backend.Buffer, scratch backend.Buffer) (backend.Executable, error) {
	if largestSum(p) > 0 {
		return nil, d.named(errors.New("a program with an AllReduce is compiled with its team"))
	}
	e, err := d.newExecutable(p, buffers, scratch)
	if err != nil {
		return nil, err
	}
	if err := e.captureLadder(); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// newExecutable returns an executable that has its memory, but no graphs yet.
func (d *Device) newExecutable(p *op.Program, buffers map[*op.Value]backend.Buffer, scratch backend.Buffer) (*executable, error) {
	if d.config.Check != nil {
		if err := d.config.Check(p); err != nil {
			return nil, err
		}
	}
	l, err := d.layOut(p)
	if err != nil {
		return nil, d.named(err)
	}
	e := &executable{
		device:    d,
		watch:     stopwatch{device: d},
		layout:    l,
		buffers:   map[*op.Value]*buffer{},
		constants: map[string]*buffer{},
		replays:   map[string]*replay{},
		next:      make([]int, 0, len(p.Dims)),
		bucket:    make(bucket, len(p.Dims)),
		done:      make(chan error, 1),
		ring:      ring{hosted: buffers},
	}
	for v, want := range l.storage() {
		if e.buffers[v], err = d.own(buffers[v], want.Bytes); err != nil {
			return nil, d.named(fmt.Errorf("the buffer for %v %w", v, err))
		}
	}
	if e.borrows = scratch != nil; e.borrows {
		if e.memory, err = d.own(scratch, l.size); err != nil {
			return nil, d.named(fmt.Errorf("the scratch buffer %w", err))
		}
	}
	if err := d.do(e.reserve); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// captureLadder makes a call for each rung, so that other programs' runs start in between.
func (e *executable) captureLadder() error {
	for _, rung := range ladder(e.layout.program.Dims) {
		err := e.device.do(func() error {
			s, err := e.schedule(rung, true)
			if err != nil {
				return err
			}
			return e.captureRung(rung, s)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *executable) captureRung(rung bucket, s *schedule) error {
	err := e.capture(rung, s)
	e.rungs = append(e.rungs, e.replays[string(rung)])
	return err
}

// own returns a buffer of this device that has at least the given size.
func (d *Device) own(given backend.Buffer, size int64) (*buffer, error) {
	if managed, ok := given.(managedBuffer); ok {
		given = managed.buffer
	}
	b, ok := given.(*buffer)
	switch {
	case !ok || b.device != d:
		return nil, errors.New("is missing, or belongs to another device")
	case b.closed.Load():
		return nil, fmt.Errorf("is %w", backend.ErrClosed)
	case b.size < size:
		return nil, fmt.Errorf("has %d bytes, but needs %d", b.size, size)
	}
	return b, nil
}

func (e *executable) reserve() (err error) {
	d, l := e.device, e.layout
	d.executables[e] = true
	if e.borrows {
		e.zeros, err = d.allocZeros(l.room.counters, backend.Local)
	} else if e.memory, err = d.alloc(l.size, backend.Local); err == nil && l.room.counters > 0 {
		err = d.clear(e.block().Add(int(l.counters)), l.room.counters)
	}
	if err != nil {
		return err
	}
	if e.words, err = d.allocZeros(l.countBytes()+l.room.faults, backend.Coherent); err != nil {
		return err
	}
	e.counts = view.As[int32](e.words.host[:l.countBytes()])
	e.raised = view.As[uint32](e.words.host[l.countBytes():e.words.size])
	if e.ended, err = d.context.NewEvent(!d.thread.polls()); err != nil || len(l.pieces) == 0 {
		return err
	}
	return e.reserveRing()
}

// schedule returns a bucket's steps, with their kernels loaded. With race set, it
// may time kernels to choose between them.
func (e *executable) schedule(b bucket, race bool) (*schedule, error) {
	if e.closed {
		return nil, backend.ErrClosed
	}
	d := e.device
	s, err := e.layout.lower(d.target, b, e)
	if err != nil {
		return nil, err
	}
	if e.layout.room.union(s.room) != e.layout.room {
		return nil, errors.New("the bucket needs more memory than was reserved")
	}
	fetch := e.fetch(b)
	if err := e.chooseBLAS(b, fetch, s.steps, race); err != nil {
		return nil, err
	}
	s.steps = append(fetch, s.steps...)
	return s, d.prepare(s.steps)
}

// capture makes a bucket's graph.
func (e *executable) capture(b bucket, s *schedule) error {
	graph, err := e.device.capture(s.steps)
	if err != nil {
		return err
	}
	e.graphs = append(e.graphs, graph)
	e.replays[string(b)] = &replay{s, graph}
	return nil
}

// An executable gives the real addresses.

func (e *executable) block() launch.Pointer { return e.memory.address }

func (e *executable) faultWords() launch.Pointer {
	return e.words.address.Add(int(e.layout.countBytes()))
}

func (e *executable) seat() seat { return e.team }

func (e *executable) bound(v *op.Value) launch.Pointer {
	if e.mirrored(v) {
		return e.block().Add(int(e.layout.mirrors[v]))
	}
	return e.buffers[v].address
}

func (e *executable) tensorMap(m launch.Tiled) ([]byte, error) { return e.device.context.TensorMap(m) }

func (e *executable) constant(data []byte) (launch.Pointer, error) {
	if b := e.constants[string(data)]; b != nil {
		return b.address, nil
	}
	d, size := e.device, int64(len(data))
	staged, err := d.alloc(size, backend.Coherent)
	if err != nil {
		return 0, err
	}
	defer staged.release()
	b, err := d.alloc(size, backend.Local)
	if err != nil {
		return 0, err
	}
	copy(staged.host, data)
	if err := cmp.Or(d.transfers.Upload(b.address, staged.host[:max(size, 1)]), d.transfers.Wait()); err != nil {
		b.release()
		return 0, err
	}
	e.constants[string(data)] = b
	return b.address, nil
}
