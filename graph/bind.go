package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/partition"
	"github.com/heddle/heddle/graph/internal/schedule"
	"github.com/heddle/heddle/internal/op"
)

// NewRunner reserves all the memory that a run needs.
//
// If one of the given runners has a [State] that this program uses, the two share
// its contents, and their runs must not overlap except as [Runner.Start] orders
// them. Other states start as zeros.
func (p *Program) NewRunner(share ...*Runner) (*Runner, error) {
	r := &Runner{program: p, counts: make([]int, len(p.whole.Dims))}
	weights, err := p.holdWeights(r)
	if err == nil {
		err = r.allocate(share)
	}
	if err == nil {
		err = r.compile(weights)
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
		r.weights = append(r.weights, w.hold())
	}
	return p.weights, nil
}

func (r *Runner) allocate(share []*Runner) error {
	p := r.program
	for _, b := range p.buffers {
		shared, err := p.findState(b, share)
		if err != nil {
			return err
		}
		if shared == nil {
			buffer, err := b.device.Alloc(b.Bytes, b.Kind)
			if err != nil {
				return err
			}
			shared = &sharedBuffer{Buffer: buffer}
		}
		r.buffers = append(r.buffers, shared.hold())
	}
	for _, v := range p.whole.Inputs {
		// One that nothing reads need not be set, unless it sizes a Dim.
		read := slices.ContainsFunc(p.segments, func(s *segment) bool { return s.Origin[v] != nil })
		if r.inputs = append(r.inputs, input{value: v}); read || v.Dim != nil {
			r.inputs[len(r.inputs)-1].rows = unset
		}
	}
	return nil
}

// findState returns the buffer in which another runner keeps the state of a place.
func (p *Program) findState(b *place, share []*Runner) (*sharedBuffer, error) {
	original := func(p *Program, b *place) *op.Value { return cmp.Or(p.caches[b.value], b.value.State) }
	for _, other := range share {
		if other == nil || other.program == nil {
			return nil, fmt.Errorf("a runner to share with is nil or %w", backend.ErrClosed)
		}
		var elsewhere *place
		for _, theirs := range other.program.buffers {
			switch {
			case b.value.State == nil || original(other.program, theirs) != original(p, b):
			case theirs.device == b.device && slices.Equal(theirs.value.Shape, b.value.Shape):
				return other.buffers[theirs.index], nil
			default:
				elsewhere = theirs
			}
		}
		if elsewhere != nil {
			return nil, fmt.Errorf("cannot share a state: it is %v on %s, not %v on %s",
				elsewhere.value, elsewhere.device.Info().Name, b.value, b.device.Info().Name)
		}
	}
	return nil, nil
}

func (r *Runner) compile(weights map[weightKey]*sharedBuffer) error {
	members, stages := map[*partition.Segment]backend.Member{}, map[*partition.Segment]*schedule.Stage{}
	var all []*schedule.Stage
	for _, s := range r.program.segments {
		stage := &schedule.Stage{Device: s.Device, Wave: s.Wave, InTeam: s.Team != nil}
		buffers := map[*op.Value]backend.Buffer{}
		for _, v := range s.Program.Weights {
			buffers[v] = weights[s.key(v)].Buffer
		}
		for v, b := range s.places {
			if buffers[v] = r.buffers[b.index].Buffer; b.device != s.Device {
				stage.Borrowed = append(stage.Borrowed, buffers[v])
			}
		}
		for _, c := range s.copies {
			stage.Receive(c.to.value, r.buffers[c.from.index].Buffer, r.buffers[c.to.index].Buffer)
		}
		members[s.Segment], stages[s.Segment] = backend.Member{Device: s.Device, Program: s.Program, Buffers: buffers}, stage
		all = append(all, stage)
	}
	r.schedule = schedule.New(all)

	for _, s := range r.program.segments {
		var err error
		switch {
		case s.Team == nil:
			var e backend.Executable
			if e, err = s.Device.Compile(s.Program, members[s.Segment].Buffers); err == nil {
				stages[s.Segment].Executable = e
			}
		case s.Team[0] == s.Segment:
			var team []backend.Member
			for _, member := range s.Team {
				team = append(team, members[member])
			}
			var executables []backend.Executable
			executables, err = s.Device.(backend.Teamer).CompileTeam(team)
			for i, e := range executables {
				stages[s.Team[i]].Executable = e
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
