package gpu

import (
	"errors"
	"slices"
	"time"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// blas is what a device knows of the vendor's matrix library.
type blas struct {
	library *driver.BLAS // nil if it is not installed
	sought  bool
	faster  map[launch.Product]bool // by shape: without addresses
}

func (b *blas) close() {
	if b.library != nil {
		b.library.Close()
	}
}

// take has the library do a step.
func (b *blas) take(s *step) {
	product := s.Product
	s.Kernel = "BLAS"
	s.library = func(*driver.Stream) error { return b.library.Product(product) }
}

// hasBLAS loads the library on first use.
func (d *Device) hasBLAS() bool {
	if !d.blas.sought {
		d.blas = blas{sought: true, faster: map[launch.Product]bool{}}
		var failures error
		for _, name := range d.config.BLAS {
			library, err := d.work.OpenBLAS(name)
			if err == nil {
				d.blas.library = library
				break
			}
			failures = errors.Join(failures, err)
		}
		d.config.Logger.Debug("looked for a BLAS library", "device", d.config.Name, "found", d.blas.library != nil, "failures", failures)
	}
	return d.blas.library != nil
}

// chooseBLAS gives the library the products that it does faster. A shape that
// is new is raced if race is set, and otherwise left to its kernel.
func (e *executable) chooseBLAS(b bucket, fetch, steps []step, race bool) error {
	d := e.device
	for i := range steps {
		s := &steps[i]
		if s.Product == nil {
			continue
		}
		if d.config.ForceBLAS {
			if d.hasBLAS() {
				d.blas.take(s)
			}
			continue
		}
		shape := *s.Product
		shape.A, shape.B, shape.C = 0, 0, 0
		_, known := d.blas.faster[shape]
		if race && !known && 2*shape.M*shape.N*shape.K*shape.Batch >= d.config.MinBLASOperations && d.hasBLAS() {
			faster, err := e.race(b, fetch, *s)
			if err != nil {
				return err
			}
			d.blas.faster[shape] = faster
		}
		if d.blas.faster[shape] {
			d.blas.take(s)
		}
	}
	return nil
}

// race reports whether the library beats a step's own kernel on a full bucket.
// The operands are whatever the memory holds; the result is overwritten by any run.
func (e *executable) race(b bucket, fetch []step, own step) (bool, error) {
	for i, dim := range e.layout.program.Dims {
		e.counts[i] = int32(b.bound(dim))
	}
	own.early = false
	library := own
	e.device.blas.take(&library)
	// The first of each warms the caches.
	times, err := e.device.time(slices.Concat(fetch, []step{own, own, library, library}))
	if err != nil && e.device.context.Broken() == nil {
		e.device.config.Logger.Warn("the BLAS library failed and is passed over", "device", e.device.config.Name, "error", err)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	times = times[len(fetch):]
	return times[3] < times[1], nil
}

// time runs steps once, and returns the duration of each.
func (d *Device) time(steps []step) ([]time.Duration, error) {
	w := stopwatch{device: d}
	defer w.release()
	if err := w.wind(steps); err != nil {
		return nil, err
	}
	if err := d.work.Replay(w.graph); err != nil {
		return nil, err
	}
	return w.read()
}
