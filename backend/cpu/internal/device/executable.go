package device

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/pool"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

var errExecutableClosed = fmt.Errorf("%s: the executable is %w", name, backend.ErrClosed)

// An executable does its run within Start, on the caller's goroutine and the
// device's other workers.
type executable struct {
	device *Device
	dims   []*op.Dim
	steps  []step.Step
	nodes  []*op.Node // of each step

	mu     sync.Mutex     // held for the length of a run
	arena  backend.Buffer // nil if it is borrowed
	closed bool
	counts []int
	err    error // of the latest run
}

func (e *executable) Start(ctx context.Context, counts []int, after ...backend.Event) error {
	var err error
	for _, event := range after {
		err = cmp.Or(err, event.Wait())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err = err; err == nil {
		e.err = e.run(ctx, counts, nil)
	}
	return e.err
}

func (e *executable) Wait() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.err
}

func (e *executable) Profile(ctx context.Context, counts []int) ([]backend.Timing, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	timings := make([]backend.Timing, len(e.steps))
	if e.err = e.run(ctx, counts, timings); e.err != nil {
		return nil, e.err
	}
	return timings, nil
}

func (e *executable) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed = true; e.arena == nil {
		return nil
	}
	return e.arena.Close()
}

// run does the steps, and fills in timings unless that is nil.
func (e *executable) run(ctx context.Context, counts []int, timings []backend.Timing) error {
	if e.device.level.SuitsThread() {
		return e.runHere(ctx, counts, timings)
	}
	result := make(chan error)
	go func() { result <- e.runHere(ctx, counts, timings) }()
	return <-result
}

func (e *executable) runHere(ctx context.Context, counts []int, timings []backend.Timing) (err error) {
	if err := cmp.Or(e.usable(ctx), op.CheckCounts(e.dims, counts)); err != nil {
		return err
	}
	copy(e.counts, counts)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if v := recover(); v != nil {
			err = pool.Failure(v)
		}
	}()
	for i := range e.steps {
		s := &e.steps[i]
		var start time.Time
		if timings != nil {
			start = time.Now()
		}
		work := s.Begin(e.counts)
		if work.Small() {
			for item := range work.Items {
				s.Task(0, item)
			}
		} else if err := cmp.Or(e.device.pool.Do(work.Items, s.Task), e.usable(ctx)); err != nil {
			return err
		}
		if timings != nil {
			timings[i] = backend.Timing{Name: s.Name, Duration: time.Since(start), Bytes: work.Bytes, Operations: work.Operations}
			timings[i].Shapes, timings[i].Source = e.nodes[i].Shapes(), e.nodes[i].Source()
		}
	}
	return nil
}

func (e *executable) usable(ctx context.Context) error {
	switch {
	case e.device.closed.Load():
		return errClosed
	case e.closed:
		return errExecutableClosed
	}
	return ctx.Err()
}
