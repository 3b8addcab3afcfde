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
	if p.stream == nil {
		return p.bind(share, w, 0)
	}
	var r *Runner
	bandwidth, err := p.stream.bandwidth()
	if err == nil && p.streamGains(p.maxCounts(), bandwidth) {
		r, err = p.bind(share, w, bandwidth)
	}
	if _, full := errors.AsType[*backend.MemoryError](err); r == nil && (err == nil || full && !p.stream.always) {
		return p.bind(share, w, 0)
	}
	return r, err
}

// bind returns a runner, which streams if it is given a bandwidth.
func (p *Program) bind(share []*Runner, w *workspace, bandwidth float64) (*Runner, error) {
	r := &Runner{program: p, counts: make([]int, len(p.whole.Dims)), bandwidth: bandwidth}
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
	p := r.program
	weights, err := r.holdWeights()
	if err != nil {
		return err
	}
	segments := p.segments
	if r.bandwidth > 0 {
		segments = p.allSegments()
	}
	scratch, err := r.allocateScratch(segments, w)
	if err != nil {
		return err
	}
	r.placed, err = r.newSchedule(p.segments, nil, weights, scratch)
	if r.schedule = r.placed; err == nil && r.bandwidth > 0 {
		r.streamed, err = r.newSchedule(p.stream.segments, p.stream.copies, weights, scratch)
	}
	return err
}

// newSchedule compiles one way to run, which ends with some copies. Even after an error, the schedule must be closed.
func (r *Runner) newSchedule(segments []*segment, last []transfer, weights map[weightKey]*sharedBuffer, scratch map[backend.Device]backend.Buffer) (*schedule.Schedule, error) {
	receive := func(stage *schedule.Stage, copies ...transfer) *schedule.Stage {
		for _, c := range copies {
			stage.Receive(c.value, r.buffers[c.from.index].Buffer, r.buffers[c.to.index].Buffer)
		}
		return stage
	}
	members, stages := map[*partition.Segment]backend.Member{}, map[*partition.Segment]*schedule.Stage{}
	var all []*schedule.Stage
	for _, s := range segments {
		stage := receive(&schedule.Stage{Device: s.Device, Phase: s.Phase, InTeam: s.Team != nil}, s.copies...)
		buffers := map[*op.Value]backend.Buffer{}
		for _, v := range s.Program.Weights {
			buffers[v] = weights[s.key(v)].Buffer
		}
		for v, b := range s.places {
			if buffers[v] = r.buffers[b.index].Buffer; b.device != s.Device {
				stage.Borrowed = append(stage.Borrowed, buffers[v])
			}
		}
		members[s.Segment], stages[s.Segment] = backend.Member{Device: s.Device, Program: s.Program, Buffers: buffers}, stage
		all = append(all, stage)
	}
	for _, c := range last {
		all = append(all, receive(&schedule.Stage{Device: c.to.device, Phase: all[len(all)-1].Phase + 1}, c))
	}
	result := schedule.New(all)

	for _, s := range segments {
		var err error
		switch {
		case s.Team == nil:
			var e backend.Executable
			if buffers := members[s.Segment].Buffers; scratch[s.Device] != nil {
				e, err = s.Device.(backend.Borrower).CompileIn(s.Program, buffers, scratch[s.Device])
			} else {
				e, err = s.Device.Compile(s.Program, buffers)
			}
			if err == nil {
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
			return result, err
		}
	}
	return result, nil
}

// borrows reports whether a segment can share its scratch with the others of its device, which run in turn.
func (s *segment) borrows() bool {
	_, ok := s.Device.(backend.Borrower)
	return ok && s.Team == nil
}

// sharedScratch returns the bytes that serve all the segments that borrow, on each device.
func sharedScratch(segments []*segment) map[backend.Device]int64 {
	bytes := map[backend.Device]int64{}
	for _, s := range segments {
		if s.borrows() {
			bytes[s.Device] = max(bytes[s.Device], s.plan.Scratch)
		}
	}
	return bytes
}

// allocateScratch returns the scratch that each device's segments share. A lone segment has its own.
func (r *Runner) allocateScratch(segments []*segment, w *workspace) (map[backend.Device]backend.Buffer, error) {
	scratch, sizes, seen := map[backend.Device]backend.Buffer{}, sharedScratch(segments), map[backend.Device]int{}
	for _, s := range segments {
		if !s.borrows() || scratch[s.Device] != nil {
			continue
		}
		var err error
		shared := &sharedBuffer{holders: 1}
		if seen[s.Device]++; w != nil {
			shared, err = w.lend(role{s.Device, backend.Local, scratchRole}, sizes[s.Device])
		} else if seen[s.Device] > 1 {
			shared.Buffer, err = s.Device.Alloc(sizes[s.Device], backend.Local)
		} else {
			continue
		}
		if err != nil {
			return nil, err
		}
		r.buffers, scratch[s.Device] = append(r.buffers, shared), shared.Buffer
	}
	return scratch, nil
}
