package graph

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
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
// them. Other states start as zeros. The runners also lend their outputs: see [Graph.Borrow].
func (p *Program) NewRunner(share ...*Runner) (*Runner, error) {
	defer runtime.KeepAlive(share)
	return withReclaim(func() (*Runner, error) { return p.newRunner(share, nil) })
}

// newRunner takes its large buffers from w, unless that is nil.
func (p *Program) newRunner(share []*Runner, w *workspace) (*Runner, error) {
	r := &Runner{program: p, counts: make([]int, len(p.whole.Dims))}
	r.holdings = holdingsOf(r)
	r.forget()
	err := r.allocate(share, w)
	if err == nil {
		err = r.compile(w)
	}
	if err != nil {
		if closeErr := r.Close(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
		return nil, err
	}
	return r, nil
}

func (r *Runner) holdWeights() (map[weightKey]*sharedBuffer, error) {
	p := r.program
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.weights == nil {
		return nil, fmt.Errorf("the program is %w", backend.ErrClosed)
	}
	for _, w := range p.weights {
		r.buffers = append(r.buffers, w.hold())
	}
	return p.weights, nil
}

func (r *Runner) allocate(share []*Runner, w *workspace) error {
	large := 0
	for _, b := range r.program.buffers {
		shared, err := r.program.findState(b, share)
		switch _, borrows := b.device.(backend.Borrower); {
		case err != nil:
		case shared != nil:
			shared.hold()
		case w != nil && borrows && b.Bytes >= sharedBytes:
			shared, err = w.lend(role{b.device, b.Kind, large}, b.Bytes)
			large++
		default:
			shared = &sharedBuffer{holders: 1}
			shared.Buffer, err = b.device.Alloc(b.Bytes, b.Kind)
		}
		if err != nil {
			return err
		}
		r.buffers = append(r.buffers, shared)
	}
	return nil
}

// findState returns the buffer in which another runner keeps the state of a place, or
// the output that it borrows.
func (p *Program) findState(b *place, share []*Runner) (*sharedBuffer, error) {
	if output, ok := p.lender(b); ok {
		return findOutput(output, b, share)
	}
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

func (r *Runner) compile(w *workspace) error {
	weights, err := r.holdWeights()
	if err != nil {
		return err
	}
	members, stages := map[*partition.Segment]backend.Member{}, map[*partition.Segment]*schedule.Stage{}
	var all []*schedule.Stage
	for _, s := range r.program.segments {
		stage := &schedule.Stage{Device: s.Device, Phase: s.Phase, InTeam: s.Team != nil}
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
		switch {
		case s.Team == nil:
			var e backend.Executable
			if e, err = r.compileSegment(s, members[s.Segment].Buffers, w); err == nil {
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

func (r *Runner) compileSegment(s *segment, buffers map[*op.Value]backend.Buffer, w *workspace) (backend.Executable, error) {
	borrower, ok := s.Device.(backend.Borrower)
	if !ok || w == nil {
		return s.Device.Compile(s.Program, buffers)
	}
	var bytes int64 // a device's segments run in turn
	for _, other := range r.program.segments {
		if other.Device == s.Device {
			bytes = max(bytes, other.plan.Scratch)
		}
	}
	scratch, err := w.lend(role{s.Device, backend.Local, scratchRole}, bytes)
	if err != nil {
		return nil, err
	}
	r.buffers = append(r.buffers, scratch)
	return borrower.CompileIn(s.Program, buffers, scratch.Buffer)
}
