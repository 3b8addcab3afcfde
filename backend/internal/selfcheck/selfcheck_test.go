package selfcheck

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/refdevice"
)

// watched shows each program to a function before it compiles it.
type watched struct {
	backend.Device
	check func(*backend.Program) error
}

func (w *watched) Compile(p *backend.Program, buffers map[*backend.Value]backend.Buffer) (backend.Executable, error) {
	if err := w.check(p); err != nil {
		return nil, err
	}
	return w.Device.Compile(p, buffers)
}

func TestEveryProbeNamesOneCase(t *testing.T) {
	var asked sync.Map
	device := &watched{&refdevice.Device{}, func(p *backend.Program) error {
		for _, probe := range probesOf(p) {
			asked.Store(probe, nil)
		}
		return backend.ErrClosed // spares the run
	}}
	var names []string
	sample := regexp.MustCompile(`^(Linear/\w+/37x|Gather|Experts|ShortConv|GatedDelta|PagedAttention)`)
	_ = backendtest.TestDevice(t.Context(), device, &backendtest.Options{Quick: true, Match: func(name string) bool {
		names = append(names, name)
		return sample.MatchString(name)
	}})
	count := 0
	for probe := range asked.Range {
		count++
		if found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !probe.(Probe).matches(name) }); len(found) != 1 {
			t.Errorf("%v names %q", probe, found)
		}
	}
	if count < 80 {
		t.Errorf("only %d probes were asked for", count)
	}
}

func TestAFaultyKernelIsRefusedAndASoundOneIsTriedOnce(t *testing.T) {
	faulty, compiled := true, 0
	reference := &refdevice.Device{Spoil: func(_ *op.Value, data []float64) {
		if faulty && len(data) > 0 {
			data[0] += 100
		}
	}}
	device, err := Open(func(_ bool, check func(*backend.Program) error) (backend.Device, error) {
		return &watched{reference, func(p *backend.Program) error { compiled++; return check(p) }}, nil
	}, false, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	use := func() error {
		compiled = 0
		return backendtest.TestDevice(t.Context(), device, &backendtest.Options{Match: Probe{Case: "Linear/IQ2_S/37x*"}.matches})
	}
	if err := use(); err == nil || !strings.Contains(err.Error(), "the kernel of Linear fails its check: Linear/IQ2_S/") {
		t.Errorf("got %v", err)
	}
	faulty = false
	for _, want := range []int{2, 1} {
		if err := use(); err != nil || compiled != want {
			t.Errorf("got %v after %d programs, want %d", err, compiled, want)
		}
	}
}
