package graph

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph/internal/schedule"
	"github.com/heddle/heddle/internal/op"
)

// A Runner holds the memory of one run: inputs, outputs, states and scratch.
// One goroutine uses it at a time. Inputs keep their contents between runs.
//
// One that is dropped without Close is freed after a garbage collection, except for
// what [View] or [Runner.Buffer] has handed out.
type Runner struct {
	program *Program // nil once closed
	*holdings
	schedule  *schedule.Schedule // of the latest run
	bandwidth float64            // of the bus, if it streams
	inputs    []input
	counts    []int // of the latest run
	finished  bool  // the outputs hold results
}

type input struct {
	value *op.Value
	rows  int // or unset
}

const unset = -1

var errRunnerClosed = fmt.Errorf("the runner is %w", backend.ErrClosed)

// Run computes the outputs from the inputs, and allocates nothing. After an error,
// cancellation included, the states may be partly written.
func (r *Runner) Run(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	return r.finish(r.schedule.Run(ctx, r.counts))
}

// Start begins a run, so that the caller can work while the devices do. Call
// [Runner.Wait] before anything else. A lone CPU does the whole run in Start.
//
// The run uses each device only when the started runs of the runners in after
// have finished with it. That lets micro-batches overlap in a pipeline: give each
// a runner that shares the first one's states, and start it after the one before.
func (r *Runner) Start(ctx context.Context, after ...*Runner) error {
	defer runtime.KeepAlive(r)
	defer runtime.KeepAlive(after)
	if err := r.prepare(ctx); err != nil {
		return err
	}
	for _, other := range after {
		if other != nil && other.program != nil {
			r.schedule.Follow(other.schedule)
		}
	}
	return r.schedule.Start(ctx, r.counts)
}

// Wait returns when the run that Start began has finished.
func (r *Runner) Wait() error {
	if r.program == nil {
		return errRunnerClosed
	}
	return r.finish(r.schedule.Wait())
}

// Profile does one run and returns the time of each kernel. Fused operations
// count as one; compile with [Options.KeepAll] to time each alone.
func (r *Runner) Profile(ctx context.Context) ([]backend.Timing, error) {
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	timings, err := r.schedule.Profile(ctx, r.counts)
	return timings, r.finish(err)
}

func (r *Runner) idle() error {
	switch {
	case r == nil || r.program == nil:
		return errRunnerClosed
	case r.schedule.Running():
		return errors.New("a run is in progress: call Wait first")
	}
	return nil
}

// prepare takes the run's counts from the inputs, and chooses the way to run.
func (r *Runner) prepare(ctx context.Context) error {
	if err := r.idle(); err != nil {
		return err
	}
	r.finished = false
	for i, in := range r.inputs {
		if in.rows == unset {
			return fmt.Errorf("input %d, %v, has not been set", i, in.value)
		}
		if dim := in.value.Dim; dim != nil {
			r.counts[dim.Index] = in.rows
		}
	}
	for i, in := range r.inputs {
		if dim := in.value.Dim; dim != nil && in.rows != r.counts[dim.Index] {
			return fmt.Errorf("input %d, %v, has %d rows, but another input with its Dim has %d", i, in.value, in.rows, r.counts[dim.Index])
		}
	}
	if r.schedule = r.placed; r.streamed != nil && r.program.streamGains(r.counts, r.bandwidth) {
		r.schedule = r.streamed
	}
	return ctx.Err()
}

// forget leaves the inputs unset, and the outputs with no result. An input that
// nothing reads need not be set, unless it sizes a Dim, nor need a borrowed one.
func (r *Runner) forget() {
	r.inputs, r.finished = r.inputs[:0], false
	for _, v := range r.program.whole.Inputs {
		if r.inputs = append(r.inputs, input{value: v}); (r.program.reads(v) || v.Dim != nil) && r.program.borrowed[v].v == nil {
			r.inputs[len(r.inputs)-1].rows = unset
		}
	}
}

func (r *Runner) finish(err error) error {
	r.finished = err == nil
	return err
}

// Close releases the runner's memory.
func (r *Runner) Close() (err error) {
	if r.holdings != nil {
		err = r.free(false)
	}
	*r = Runner{}
	return err
}
