//go:build (darwin || linux) && (amd64 || arm64)

package device

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/metal/internal/lower"
	"github.com/heddle/heddle/backend/metal/internal/mtl"
	"github.com/heddle/heddle/backend/metal/internal/objc"
	"github.com/heddle/heddle/internal/op"
)

const (
	// The GPU starts on so many dispatches while the rest are encoded.
	firstDispatches = 64

	// macOS ends a command buffer that holds the GPU for seconds. So many
	// multiply-adds are a tenth of a second at the peak rate of an M1, the slowest chip.
	maxWork = 1 << 37
)

// An executable encodes each run afresh, in command buffers that its queue runs in order.
type executable struct {
	device       *Device
	dims         []*op.Dim
	steps        []step
	arena, fault *buffer

	runs   []mtl.Run // until they have been waited for
	result error
}

type step struct {
	lower.Dispatch
	pipeline objc.ID
	regions  []mtl.Region
}

func (e *executable) Start(ctx context.Context, counts []int, after ...backend.Event) error {
	for _, event := range after {
		if err := event.Wait(); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := e.submit(e.steps, counts)
	return err
}

// submit starts the steps, and returns the number of steps that had work to do.
func (e *executable) submit(steps []step, counts []int) (dispatched int, err error) {
	e.finish(nil)
	if err := op.CheckCounts(e.dims, counts); err != nil {
		return 0, err
	}
	err = e.device.use(func(p *objc.Pool) error {
		if e.arena.closed.Load() {
			return errClosed
		}
		gpu := e.device.gpu
		gpu.Resident.Renew(p)
		commands, err := gpu.Compute(p)
		var work int64
		for i := 0; i < len(steps) && err == nil; i++ {
			s := &steps[i]
			grid := s.Prepare(counts)
			if grid[0]*grid[1]*grid[2] == 0 {
				continue
			}
			if dispatched == firstDispatches || work > 0 && work+s.Work(grid) > maxWork {
				e.runs, work = append(e.runs, commands.Commit(p)), 0
				if commands, err = gpu.Compute(p); err != nil {
					break
				}
			}
			commands.Dispatch(p, s.pipeline, s.Params, s.regions, grid, s.Threads)
			dispatched, work = dispatched+1, work+s.Work(grid)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		e.runs = append(e.runs, commands.Commit(p))
		return nil
	})
	if err != nil {
		e.finish(nil) // a run that did not start must not go on using its buffers
	}
	return dispatched, err
}

func (e *executable) Wait() error {
	e.finish(nil)
	return e.result
}

// finish waits without holding the device open, since the run retains all that it needs.
func (e *executable) finish(elapsed *time.Duration) {
	if len(e.runs) == 0 {
		return
	}
	p := objc.Push()
	defer p.Pop()
	var err error
	for _, run := range e.runs {
		err = cmp.Or(err, run.Finish(p, elapsed))
	}
	e.runs = e.runs[:0]
	e.result = e.device.use(func(*objc.Pool) error {
		if err == nil && e.fault.memory[0] != 0 {
			err = backend.ErrIndex
		}
		if clear(e.fault.memory); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

// Profile implements [backend.Profiler], with a command buffer for each kernel.
func (e *executable) Profile(ctx context.Context, counts []int) (timings []backend.Timing, _ error) {
	for i, s := range e.steps {
		dispatched, err := e.submit(e.steps[i:i+1], counts)
		timing := backend.Timing{Name: s.Kernel}
		e.finish(&timing.Duration)
		if err := cmp.Or(err, e.result, ctx.Err()); err != nil {
			return nil, err
		}
		if dispatched > 0 {
			timings = append(timings, timing)
		}
	}
	return timings, nil
}

func (e *executable) Close() error {
	e.finish(nil)
	for _, b := range []*buffer{e.arena, e.fault} {
		if b != nil {
			b.Close()
		}
	}
	return nil
}
