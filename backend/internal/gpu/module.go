package gpu

import (
	"fmt"
	"time"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
)

// runtimeModule holds the runtime's own kernels.
const runtimeModule = "runtime/run"

type module struct {
	handle  *driver.Module
	kernels map[string]driver.Kernel
}

// kernel finds a launch's kernel, and loads its module on first use.
func (d *Device) kernel(l *launch.Launch) (driver.Kernel, error) {
	m := d.modules[l.Module]
	if m == nil {
		handle, err := d.loadModule(l.Module)
		if err != nil {
			return driver.Kernel{}, err
		}
		m = &module{handle, map[string]driver.Kernel{}}
		d.modules[l.Module] = m
	}
	if k, ok := m.kernels[l.Kernel]; ok {
		return k, nil
	}
	k, err := d.context.Kernel(m.handle, l.Kernel)
	if err == nil {
		m.kernels[l.Kernel] = k
	}
	return k, err
}

func (d *Device) loadModule(name string) (*driver.Module, error) {
	// Only the time shows whether a driver compiles, or has the code in its cache.
	const compiling = time.Second
	defer time.AfterFunc(compiling, func() {
		d.sayCompiling.Do(func() { d.config.Logger.Info("compiling GPU kernels for their first use", "device", d.config.Name) })
	}).Stop()
	image, err := d.config.Image(name)
	if err != nil {
		return nil, err
	}
	return d.context.LoadModule(image)
}

// A step is a launch with its place in a run.
type step struct {
	launch.Launch
	op    string   // what it is part of
	node  *op.Node // nil for the runtime's own steps
	early bool     // it may start before the previous step has ended

	// library, if set, has the driver or one of the vendor's libraries do the step in place of a kernel.
	library func(*driver.Stream) error
}

// prepare loads the kernels of steps, which is better done outside a capture.
func (d *Device) prepare(steps []step) error {
	for i := range steps {
		if steps[i].library != nil {
			continue
		}
		if _, err := d.kernel(&steps[i].Launch); err != nil {
			return steps[i].failed(err)
		}
	}
	return nil
}

// enqueue puts steps on a stream.
func (d *Device) enqueue(stream *driver.Stream, steps []step) error {
	for i := range steps {
		// A library's kernels know nothing of early starts.
		early := d.config.Overlap && steps[i].early && i > 0 && steps[i-1].library == nil
		if err := d.enqueueStep(stream, &steps[i], early); err != nil {
			return steps[i].failed(err)
		}
	}
	return nil
}

func (d *Device) enqueueStep(stream *driver.Stream, s *step, early bool) error {
	if s.library != nil {
		return s.library(stream)
	}
	k, err := d.kernel(&s.Launch)
	if err != nil {
		return err
	}
	return stream.Launch(k, &s.Launch, early)
}

// capture returns steps as a graph for the stream that runs use.
func (d *Device) capture(steps []step) (driver.Graph, error) {
	if err := d.prepare(steps); err != nil {
		return 0, err
	}
	return d.work.Capture(func() error { return d.enqueue(d.work, steps) })
}

func (s *step) failed(err error) error {
	if s.library != nil {
		return fmt.Errorf("%s: %w", s.op, err)
	}
	return fmt.Errorf("kernel %s of %s: %w", s.Kernel, s.Module, err)
}
