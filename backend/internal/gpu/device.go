package gpu

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// Config says which card a device is, and what code runs on it.
type Config struct {
	Name     string // such as "cuda:0"
	Driver   *driver.Driver
	Card     driver.Card
	Share    driver.Share
	Features []string

	// Arch is the GPU_ARCH of the code that Image returns.
	Arch  int
	Image func(module string) ([]byte, error)

	// HalfSums is that of [launch.Target].
	HalfSums bool

	// Check, if set, may refuse a program before it is compiled.
	Check func(*backend.Program) error

	// Overlap lets a kernel start before the one before it has ended.
	Overlap bool

	// BLAS holds the libraries to try, in order, for products of at least
	// MinBLASOperations. With ForceBLAS, one serves every product however slow it is.
	BLAS              []string
	MinBLASOperations int
	ForceBLAS         bool

	// Managed offers managed memory, and Oversubscribe more of it than the card can hold.
	Managed, Oversubscribe bool
	Coherence              backend.Coherence

	// Collectives, if set, is the library that serves large sums between cards.
	Collectives string

	// TeamPatience, if set, replaces the time for which a team waits for a member.
	TeamPatience time.Duration

	// SlotBytes, if set, replaces the size of the pieces in which weights stream.
	SlotBytes int

	// Telemetry, if set, reads the card's sensors.
	Telemetry func() (backend.Telemetry, error)

	Logger *slog.Logger // may be nil
}

// A Device is a [backend.Device] on a GPU.
type Device struct {
	config Config
	target launch.Target
	memory int64
	thread *thread
	closed atomic.Bool // set on the thread

	movers  chan struct{} // a token for each goroutine that copies through pinned memory
	staging chan *buffer  // the staging buffers that are not in use; nil until first needed

	sayCompiling sync.Once

	probing sync.Mutex
	peers   map[*driver.Context]bool // whether kernels can write there

	// The rest belongs to the thread.
	context     *driver.Context
	bound       bool           // the context is current
	work        *driver.Stream // runs, in the order that they were started
	transfers   *driver.Stream
	modules     map[string]*module
	blas        blas
	buffers     map[*buffer]bool
	executables map[*executable]bool
	budget      budget
	pinned      pinnedPool
	pins        map[backend.Buffer]*pin
	bandwidth   float64 // 0 until it is measured
}

// Open starts a device's thread and binds the card to it.
func Open(config Config) (*Device, error) {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	card := config.Card
	d := &Device{
		config: config,
		target: launch.Target{
			Arch: config.Arch, Wave: card.Wave, Wavefront: card.Wavefront, Multiprocessors: card.Multiprocessors, SharedBytes: card.SharedBytes,
			HalfSums: config.HalfSums, Overlap: config.Overlap,
		},
		thread:      startThread(),
		movers:      make(chan struct{}, maxMovers),
		staging:     make(chan *buffer, stagingBuffers),
		peers:       map[*driver.Context]bool{},
		modules:     map[string]*module{},
		buffers:     map[*buffer]bool{},
		executables: map[*executable]bool{},
		pins:        map[backend.Buffer]*pin{},
	}
	for range stagingBuffers {
		d.staging <- nil
	}
	if err := d.thread.do(d.bind); err != nil {
		d.Close()
		return nil, d.named(err)
	}
	return d, nil
}

func (d *Device) bind() (err error) {
	if d.context, err = d.config.Driver.Bind(d.config.Card); err != nil {
		return err
	}
	d.bound = true
	if d.config.Share.Of > 1 {
		if d.target.Multiprocessors, err = d.context.Confine(d.config.Share); err != nil {
			return err
		}
	}
	if d.work, err = d.context.NewStream(); err != nil {
		return err
	}
	if d.transfers, err = d.context.NewStream(); err != nil {
		return err
	}
	_, d.memory, err = d.context.MemoryInfo()
	return err
}

// Info implements [backend.Device]. A device that is closed or broken has no free memory.
func (d *Device) Info() backend.Info {
	info := backend.Info{
		Name:        d.config.Name,
		Description: d.config.Card.Name,
		Features:    slices.Clone(d.config.Features),
		Processors:  d.target.Multiprocessors,
		Memory:      d.memory,
		ID:          d.config.Card.UUID,
		Pool:        d.pool(),
		Kinds:       []backend.MemoryKind{backend.Coherent},
		Coherence:   d.config.Coherence,
		PageFaults:  d.config.Card.PageFaults,
		Streams:     d.streams(),
	}
	if d.config.Managed {
		info.Kinds = append(info.Kinds, backend.Managed)
	}
	_ = d.do(func() (err error) {
		info.FreeMemory, err = d.free()
		return err
	})
	return info
}

// pool names the card's memory. A MIG instance and an AMD partition are each given a part
// of their card's, but only the first is sure to have a UUID of its own.
func (d *Device) pool() string {
	switch card := d.config.Card; {
	case card.Integrated:
		return backend.HostPool
	case d.config.Driver.HIP:
		return d.config.Name
	default:
		return card.UUID
	}
}

// Telemetry implements [backend.Monitor].
func (d *Device) Telemetry() (backend.Telemetry, error) {
	if d.config.Telemetry == nil {
		return backend.Telemetry{}, d.named(errors.ErrUnsupported)
	}
	t, err := d.config.Telemetry()
	return t, d.named(err)
}

// do runs f on the device's thread, if the device can still be used.
func (d *Device) do(f func() error) error {
	return d.named(d.thread.do(func() error {
		if err := d.unusable(); err != nil {
			return err
		}
		return f()
	}))
}

func (d *Device) unusable() error {
	if d.closed.Load() {
		return backend.ErrClosed
	}
	if err := d.context.Broken(); err != nil {
		return fmt.Errorf("the card failed earlier, and this process cannot use it again: %w", err)
	}
	return nil
}

// named says which device an error comes from.
func (d *Device) named(err error) error {
	if _, hasName := err.(*backend.MemoryError); err == nil || hasName {
		return err
	}
	return fmt.Errorf("%s: %w", d.config.Name, err)
}

// Close implements [backend.Device].
func (d *Device) Close() error {
	return d.release(func() {
		if d.closed.Swap(true) {
			return
		}
		for e := range d.executables {
			e.release()
		}
		for b := range d.buffers {
			if b.host == nil {
				b.release()
			}
		}
		d.blas.close()
		for _, m := range d.modules {
			d.context.UnloadModule(m.handle)
		}
		for _, s := range []*driver.Stream{d.work, d.transfers} {
			if s != nil {
				s.Close()
			}
		}
	})
}

// release runs f, which gives something back, on the thread. It works on a
// broken device too, and so the error that Close returns is always nil.
//
// The host may use a coherent buffer until that is closed, so the context and
// the thread outlive a closed device for as long as one is open.
func (d *Device) release(f func()) error {
	last := false
	_ = d.thread.do(func() error { // fails only when nothing is left to give back
		f()
		if last = d.closed.Load() && len(d.buffers) == 0; last && d.bound {
			d.pinned.empty(d.context)
			d.context.Release()
			d.bound = false
		}
		return nil
	})
	if last {
		d.thread.stop()
	}
	return nil
}
