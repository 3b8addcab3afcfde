package gpu

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/view"
)

// Profile implements [backend.Profiler]. A step's time runs from the end of the
// one before it to its own end, so what it does early costs it nothing.
func (e *executable) Profile(ctx context.Context, counts []int) ([]backend.Timing, error) {
	return e.profile(ctx, counts, func() error { return cmp.Or(e.post(), e.Wait()) })
}

// profile has run do a run whose graph is a stopwatch's.
func (e *executable) profile(ctx context.Context, counts []int, run func() error) ([]backend.Timing, error) {
	if err := e.ready(ctx, counts); err != nil {
		return nil, err
	}
	d, steps := e.device, e.current.steps
	defer d.release(e.watch.release)
	if err := d.do(func() error { return e.watch.wind(steps) }); err != nil {
		return nil, err
	}
	e.current = &replay{e.current.schedule, e.watch.graph}
	if err := run(); err != nil {
		return nil, err
	}
	var timings []backend.Timing
	err := d.do(func() error {
		durations, err := e.watch.read()
		for i := 0; i < len(steps) && err == nil; i++ {
			timings = append(timings, backend.Timing{Duration: durations[i]})
			err = d.describe(&steps[i], &timings[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return timings, nil
}

func (d *Device) describe(s *step, t *backend.Timing) error {
	t.Name, t.Bytes, t.Operations = s.op+" ("+s.Kernel+")", s.Bytes, s.Operations
	if s.node != nil {
		t.Shapes, t.Source = s.node.Shapes(), s.node.Source()
	}
	if s.library != nil {
		return nil
	}
	k, err := d.kernel(&s.Launch)
	if err == nil {
		t.Registers = k.Registers
		t.Occupancy, err = d.context.Occupancy(k, &s.Launch)
	}
	return err
}

// A stopwatch is a graph of steps, with a kernel after each that reads the card's
// clock. Events would be simpler, but they keep kernels apart by several microseconds.
type stopwatch struct {
	device         *Device
	graph          driver.Graph
	onCard, onHost *buffer // the times
}

const (
	idleStamps = 8 // in a row at the start, to measure what one costs
	stampBytes = 8
)

// wind captures the graph. Whether or not that fails, release undoes it.
func (w *stopwatch) wind(steps []step) (err error) {
	d, size := w.device, int64(idleStamps+len(steps))*stampBytes
	if w.onCard, err = d.alloc(size, backend.Local); err != nil {
		return err
	}
	if w.onHost, err = d.alloc(size, backend.Coherent); err != nil {
		return err
	}
	var stamped []step
	for i := range idleStamps + len(steps) {
		if i >= idleStamps {
			stamped = append(stamped, steps[i-idleStamps])
		}
		stamped = append(stamped, step{early: true, Launch: launch.Launch{
			Module: runtimeModule, Kernel: "stamp", Grid: launch.Grid{1}, Threads: 1, Params: stampParams{w.onCard.address.Add(i * stampBytes)},
		}})
	}
	w.graph, err = d.capture(stamped)
	return err
}

// read returns the duration of each step, once the graph has been launched.
func (w *stopwatch) read() ([]time.Duration, error) {
	stamps, work := w.onHost.host[:w.onHost.size], w.device.work
	if err := cmp.Or(work.Download(stamps, w.onCard.address), work.Wait()); err != nil {
		return nil, err
	}
	times := view.As[time.Duration](stamps)
	gaps := make([]time.Duration, len(times)-1)
	for i := range gaps {
		gaps[i] = times[i+1] - times[i]
	}
	idle, durations := gaps[:idleStamps-1], gaps[idleStamps-1:]
	cost := slices.Min(idle)
	for i := range durations {
		durations[i] = max(durations[i]-cost, 1)
	}
	return durations, nil
}

func (w *stopwatch) release() {
	if w.graph != 0 {
		w.device.context.DestroyGraph(w.graph)
	}
	releaseBuffers(w.onCard, w.onHost)
	w.graph, w.onCard, w.onHost = 0, nil, nil
}
