package graph

import (
	"errors"
	"fmt"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/host"
	"github.com/heddle/heddle/internal/op"
)

// NewRunner reserves all the memory that a run needs.
//
// If one of the given runners has a [State] that this program uses, the two share
// its contents, and must not run at the same time. Other states start as zeros.
func (p *Program) NewRunner(share ...*Runner) (*Runner, error) {
	r := &Runner{program: p, slots: map[*op.Value]*slot{}, counts: make([]int, len(p.whole.Dims))}
	weights, err := p.holdWeights(r)
	if err == nil {
		err = r.bind(weights, share)
	}
	if err != nil {
		if closeErr := r.Close(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
		return nil, err
	}
	return r, nil
}

func (p *Program) holdWeights(r *Runner) (map[weightKey]*sharedBuffer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.weights == nil {
		return nil, fmt.Errorf("the program is %w", backend.ErrClosed)
	}
	for _, w := range p.weights {
		r.held = append(r.held, w.hold())
	}
	return p.weights, nil
}

// A slot is where the host reaches a value: the first buffer that holds it.
type slot struct {
	value  *op.Value
	device backend.Device
	buffer *sharedBuffer
	role   role
	rows   int // of an input, or unset
}

type role uint8

const (
	outputRole role = iota
	inputRole
	stateRole
)

const unset = -1

func (r *Runner) bind(weights map[weightKey]*sharedBuffer, share []*Runner) error {
	p := r.program
	for _, v := range p.whole.States {
		if err := r.bindState(v, share); err != nil {
			return err
		}
	}
	for _, s := range p.segments {
		if err := r.bindSegment(s, weights); err != nil {
			return err
		}
	}
	for _, v := range p.whole.Inputs {
		// An input that nothing reads can still be set, and give a Dim its size.
		if r.slots[v] == nil {
			if _, err := r.newSlot(v, host.Device{}, backend.Storage{Bytes: v.Bytes()}); err != nil {
				return err
			}
			if v.Dim == nil {
				r.slots[v].rows = 0
			}
		}
		r.slots[v].role = inputRole
		r.inputs = append(r.inputs, r.slots[v])
	}
	return nil
}

func (r *Runner) bindState(v *op.Value, share []*Runner) error {
	home := r.program.homes[v]
	for _, other := range share {
		if other == nil || other.slots == nil {
			return fmt.Errorf("a runner to share with is nil or %w", backend.ErrClosed)
		}
		if s := other.slots[v]; s != nil {
			if s.device != home {
				return fmt.Errorf("cannot share the state %v: it is on %s, not %s", v, s.device.Info().Name, home.Info().Name)
			}
			r.slots[v], r.held = s, append(r.held, s.buffer.hold())
			return nil
		}
	}
	storage := backend.Storage{Bytes: v.Bytes()}
	for _, s := range r.program.segments {
		if planned, ok := s.plan.Storage[v]; ok {
			storage = planned
		}
	}
	s, err := r.newSlot(v, home, storage)
	if err == nil {
		s.role = stateRole
	}
	return err
}

func (r *Runner) bindSegment(s segment, weights map[weightKey]*sharedBuffer) error {
	st := stage{device: s.Device}
	buffers := map[*op.Value]backend.Buffer{}
	for _, v := range s.Program.Bound() {
		switch from := r.slots[s.Origin[v]]; {
		case v.Source != nil:
			buffers[v] = weights[s.key(v)].Buffer
		case v.State != nil:
			buffers[v] = r.slots[v].buffer.Buffer
		default:
			own, err := r.newSlot(v, s.Device, s.plan.Storage[v])
			if err != nil {
				return err
			}
			buffers[v] = own.buffer.Buffer
			if from != nil {
				st.transfers = append(st.transfers, newTransfer(v, from.buffer, own.buffer))
			}
		}
	}
	var err error
	if st.Executable, err = s.Device.Compile(s.Program, buffers); err == nil {
		r.stages = append(r.stages, st)
	}
	return err
}

// newSlot allocates a buffer for v, and keeps the slot if it is v's first.
func (r *Runner) newSlot(v *op.Value, device backend.Device, storage backend.Storage) (*slot, error) {
	buffer, err := device.Alloc(storage.Bytes, storage.Kind)
	if err != nil {
		return nil, err
	}
	s := &slot{value: v, device: device, buffer: &sharedBuffer{Buffer: buffer, holders: 1}, rows: unset}
	r.held = append(r.held, s.buffer)
	if r.slots[v] == nil {
		r.slots[v] = s
	}
	return s, nil
}
