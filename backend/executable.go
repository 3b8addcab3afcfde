package backend

import (
	"context"
	"time"
)

// An Executable is a program that is bound to its memory. One goroutine uses it
// at a time; different executables of a device may run concurrently.
type Executable interface {
	// Start begins a run once the events have happened. counts holds the size of
	// each of the program's dimensions, from 0 to its maximum, and is not kept.
	// Start may queue the work or do it, and allocates nothing. A cancelled
	// context may end the run early, leaving outputs and states undefined.
	Start(ctx context.Context, counts []int, after ...Event) error

	// Wait returns when the device has finished with the latest run's buffers.
	// Either it or Start reports the run's failure; an index out of range wraps
	// [ErrIndex], and leaves the executable usable.
	Event

	// Close waits for any run and releases what Compile reserved.
	Close() error
}

// An Event is work that finishes. Every [Executable] is one, so a device can
// recognize its own and order them without the host.
type Event interface {
	Wait() error
}

// A Profiler is an [Executable] that can time its steps.
type Profiler interface {
	// Profile does one whole run, as Start and Wait do, and returns its steps in order.
	Profile(ctx context.Context, counts []int) ([]Timing, error)
}

// A Timing describes one step of a run: a kernel, which may do several ops.
// What a backend does not know is zero.
type Timing struct {
	Name       string
	Shapes     string // of its operands and results
	Source     string // the result's name, or else the file and line that asked for it
	Duration   time.Duration
	Bytes      int64   // the least that the step must read and write
	Operations int64   // arithmetic, where a multiply-add is two
	Registers  int     // for each GPU thread
	Occupancy  float64 // the share of a multiprocessor's threads that can be resident
}
