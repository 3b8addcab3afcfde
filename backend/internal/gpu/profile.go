package gpu

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/view"
)

// Profile implements [backend.Profiler]. A step's time runs from the end of the
// one before it to its own end, so what it does early costs it nothing.
func (e *executable) Profile(ctx context.Context, counts []int) ([]backend.Timing, error) {
	if err := e.ready(ctx, counts); err != nil {
		return nil, err
	}
	d, steps := e.device, e.current.steps
	timings := make([]backend.Timing, len(steps))
	err := d.do(func() error {
		if err := e.stage(); err != nil {
			return err
		}
		durations, err := d.time(steps)
		if err = cmp.Or(err, e.fault()); err != nil {
			return err
		}
		for i, s := range steps {
			timings[i] = backend.Timing{Name: s.op + " (cuBLAS)", Duration: durations[i], Bytes: s.Bytes, Operations: s.Operations}
			if s.library != nil {
				continue
			}
			k, _ := d.kernel(&s.Launch) // it has just run
			timings[i].Name, timings[i].Registers = s.op+" ("+s.Kernel+")", k.Registers
			if timings[i].Occupancy, err = d.context.Occupancy(k, &s.Launch); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return timings, nil
}

// idleStamps is how many stamps in a row measure what one costs.
const idleStamps = 8

// time runs steps once, with a kernel after each that reads the card's clock.
// Events would be simpler, but they keep kernels apart by several microseconds.
func (d *Device) time(steps []step) ([]time.Duration, error) {
	const stampBytes = 8
	size := int64(idleStamps+len(steps)) * stampBytes
	onCard, err := d.alloc(size, backend.Local)
	if err != nil {
		return nil, err
	}
	defer onCard.release()
	onHost, err := d.alloc(size, backend.Coherent)
	if err != nil {
		return nil, err
	}
	defer onHost.release()

	var stamped []step
	for i := range idleStamps + len(steps) {
		if i >= idleStamps {
			stamped = append(stamped, steps[i-idleStamps])
		}
		stamped = append(stamped, step{early: true, Launch: launch.Launch{
			Module: runtimeModule, Kernel: "stamp", Grid: launch.Grid{1}, Threads: 1, Params: onCard.address.Add(i * stampBytes),
		}})
	}
	graph, err := d.capture(stamped)
	if err != nil {
		return nil, err
	}
	defer d.context.DestroyGraph(graph)
	if err := cmp.Or(d.work.Replay(graph), d.work.Download(onHost.host[:size], onCard.address), d.work.Wait()); err != nil {
		return nil, err
	}

	times := view.As[time.Duration](onHost.host[:size])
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
