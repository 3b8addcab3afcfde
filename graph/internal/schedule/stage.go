package schedule

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/internal/op"
)

// A Stage is a segment of a program that is ready to run.
type Stage struct {
	Executable backend.Executable // nil if the stage only receives
	Device     backend.Device
	Phase      int
	InTeam     bool

	// Borrowed holds other devices' buffers that the executable addresses directly.
	Borrowed []backend.Buffer

	transfers []transfer
	timings   []backend.Timing
}

// A transfer brings a value from the buffer that first holds it.
type transfer struct {
	value    *op.Value
	from, to backend.Buffer
	staging  []byte // if the host can address neither
}

// Receive has the stage begin with a copy.
func (s *Stage) Receive(v *op.Value, from, to backend.Buffer) {
	t := transfer{value: v, from: from, to: to}
	if from.Bytes() == nil && to.Bytes() == nil {
		t.staging = make([]byte, v.Bytes())
	}
	s.transfers = append(s.transfers, t)
}

var errDeviceClosed = fmt.Errorf("a device is %w", backend.ErrClosed)

func (s *Stage) receive(counts []int) (err error) {
	for _, b := range s.Borrowed {
		if b.Bytes() == nil {
			return errDeviceClosed
		}
	}
	for _, t := range s.transfers {
		size := t.value.Type.BlockBytes() * t.value.Elements(counts)
		err = errors.ErrUnsupported
		if copier, ok := t.to.(backend.Copier); ok {
			err = copier.CopyFrom(t.from, int64(size))
		}
		if err == errors.ErrUnsupported {
			err = t.throughHost(size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) throughHost(size int) (err error) {
	switch from, to := t.from.Bytes(), t.to.Bytes(); {
	case from != nil:
		_, err = t.to.WriteAt(from[:size], 0)
	case to != nil:
		_, err = t.from.ReadAt(to[:size], 0)
	case t.staging == nil:
		err = errDeviceClosed
	default:
		if _, err = t.from.ReadAt(t.staging[:size], 0); err == nil {
			_, err = t.to.WriteAt(t.staging[:size], 0)
		}
	}
	return err
}

func (s *Stage) run(ctx context.Context, counts []int, profile bool) (err error) {
	if s.Executable == nil {
		return nil
	}
	if s.InTeam {
		ctx = context.Background() // a member that left early would strand the others
	}
	if profiler, ok := s.Executable.(backend.Profiler); ok && profile {
		s.timings, err = profiler.Profile(ctx, counts)
		return err
	}
	start := time.Now()
	if err = s.Executable.Start(ctx, counts); err == nil {
		err = s.Executable.Wait()
	}
	if profile {
		s.timings = []backend.Timing{{Name: s.Device.Info().Name, Duration: time.Since(start)}}
	}
	return err
}
