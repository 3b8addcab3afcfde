package graph

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Runner holds the memory of one run: inputs, outputs, states and scratch.
// One goroutine uses it at a time. Inputs keep their contents between runs.
type Runner struct {
	program *Program
	stages  []stage
	slots   map[*op.Value]*slot // nil once closed
	inputs  []*slot
	held    []*sharedBuffer
	counts  []int // of the latest run

	running  bool
	finished bool // the outputs hold results
}

// A stage is a segment that is ready to run.
type stage struct {
	backend.Executable
	device    backend.Device
	transfers []transfer
}

var errRunnerClosed = fmt.Errorf("the runner is %w", backend.ErrClosed)

// Run computes the outputs from the inputs, and allocates nothing. After an error,
// cancellation included, the states may be partly written.
func (r *Runner) Run(ctx context.Context) error {
	if err := r.Start(ctx); err != nil {
		return err
	}
	return r.Wait()
}

// Start begins a run, so that the caller can work while a GPU does. Call
// [Runner.Wait] before anything else. A CPU does the whole run in Start.
func (r *Runner) Start(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	for i := range r.stages {
		s := &r.stages[i]
		if i > 0 {
			if err := r.stages[i-1].Wait(); err != nil {
				return err
			}
		}
		if err := s.receive(r.counts); err != nil {
			return err
		}
		if err := s.Start(ctx, r.counts); err != nil {
			return err
		}
	}
	r.running = true
	return nil
}

// Wait returns when the run that Start began has finished.
func (r *Runner) Wait() (err error) {
	if !r.running {
		return errors.New("no run was started")
	}
	if len(r.stages) > 0 {
		err = r.stages[len(r.stages)-1].Wait()
	}
	r.running, r.finished = false, err == nil
	return err
}

// Profile does one run and returns the time of each kernel. Fused operations
// count as one; compile with [Options.KeepAll] to time each alone.
func (r *Runner) Profile(ctx context.Context) ([]backend.Timing, error) {
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	var all []backend.Timing
	for _, s := range r.stages {
		timings, err := s.profile(ctx, r.counts)
		if err != nil {
			return nil, err
		}
		all = append(all, timings...)
	}
	r.finished = true
	return all, nil
}

func (s *stage) profile(ctx context.Context, counts []int) ([]backend.Timing, error) {
	if err := s.receive(counts); err != nil {
		return nil, err
	}
	if profiler, ok := s.Executable.(backend.Profiler); ok {
		return profiler.Profile(ctx, counts)
	}
	start := time.Now()
	if err := s.Start(ctx, counts); err != nil {
		return nil, err
	}
	err := s.Wait()
	return []backend.Timing{{Name: s.device.Info().Name, Duration: time.Since(start)}}, err
}

func (r *Runner) idle() error {
	switch {
	case r == nil || r.slots == nil:
		return errRunnerClosed
	case r.running:
		return errors.New("a run is in progress: call Wait first")
	}
	return nil
}

// prepare takes the run's counts from the inputs.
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
	return ctx.Err()
}

// Close releases the runner's memory.
func (r *Runner) Close() (err error) {
	for _, s := range r.stages {
		err = errors.Join(err, s.Close())
	}
	for _, b := range r.held {
		err = errors.Join(err, b.release())
	}
	*r = Runner{}
	return err
}

// A transfer brings a value to a stage from the buffer that first holds it.
type transfer struct {
	value    *op.Value
	from, to backend.Buffer
	staging  []byte // if the host can address neither
}

func newTransfer(v *op.Value, from, to backend.Buffer) transfer {
	t := transfer{value: v, from: from, to: to}
	if from.Bytes() == nil && to.Bytes() == nil {
		t.staging = make([]byte, v.Bytes())
	}
	return t
}

func (s *stage) receive(counts []int) (err error) {
	for _, t := range s.transfers {
		size := elementBytes * t.value.Elements(counts)
		switch from, to := t.from.Bytes(), t.to.Bytes(); {
		case from != nil:
			_, err = t.to.WriteAt(from[:size], 0)
		case to != nil:
			_, err = t.from.ReadAt(to[:size], 0)
		case t.staging == nil:
			err = fmt.Errorf("a device is %w", backend.ErrClosed)
		default:
			if _, err = t.from.ReadAt(t.staging[:size], 0); err == nil {
				_, err = t.to.WriteAt(t.staging[:size], 0)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
