// Package selfcheck compares a device's kernels with the reference before they are
// trusted: the main ones as it opens, and others with the first program that needs
// them. It is for code and cards that no test has seen together.
package selfcheck

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
)

// A Probe is a small case of the conformance suite, and the kernel that it is there for.
// A case runs other kernels too, so list those first. A Case that ends in "*" stands
// for all that begin so.
type Probe struct{ Kernel, Case string }

func (p Probe) matches(name string) bool {
	prefix, open := strings.CutSuffix(p.Case, "*")
	return name == p.Case || open && strings.HasPrefix(name, prefix)
}

// An Opener opens a device that calls check before it compiles a program, and
// returns any error from that.
type Opener func(matrixCores bool, check func(*backend.Program) error) (backend.Device, error)

// Open returns a device that has passed the probes. If one with matrix cores does not,
// and one with their portable twins does, that is returned and a warning is logged.
// An error names the device and the kernel.
func Open(open Opener, hasCores bool, probes []Probe, logger *slog.Logger) (backend.Device, error) {
	device, failure := openChecked(open, hasCores, probes)
	if failure == nil || !hasCores {
		return device, failure
	}
	device, err := openChecked(open, false, probes)
	if err == nil && logger != nil {
		logger.Warn("the matrix cores fail their check, so slower portable kernels take their place", "reason", failure)
	}
	return device, err
}

func openChecked(open Opener, matrixCores bool, probes []Probe) (_ backend.Device, err error) {
	c := &checker{passed: map[Probe]bool{}}
	if c.Device, err = open(matrixCores, c.check); err != nil {
		return nil, err
	}
	if err := c.try(probes); err != nil {
		c.Close()
		return nil, err
	}
	return c.Device, nil
}

// A checker is a device as its probes see it.
type checker struct {
	backend.Device
	compiling sync.Map // the probes' own programs, which wait for no probe

	mu     sync.Mutex
	passed map[Probe]bool
}

func (c *checker) Compile(p *backend.Program, buffers map[*backend.Value]backend.Buffer) (backend.Executable, error) {
	c.compiling.Store(p, nil)
	defer c.compiling.Delete(p)
	return c.Device.Compile(p, buffers)
}

func (c *checker) check(p *backend.Program) error {
	if _, own := c.compiling.Load(p); own {
		return nil
	}
	return c.try(probesOf(p))
}

// try runs the probes that have not passed yet. A failure is not remembered, since
// it may have been a lack of memory.
func (c *checker) try(probes []Probe) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range probes {
		if c.passed[p] {
			continue
		}
		if err := backendtest.TestDevice(context.Background(), c, &backendtest.Options{Match: p.matches}); err != nil {
			info := c.Info()
			return fmt.Errorf("%s (%s): the kernel %s fails its check: %w", info.Name, info.Description, p.Kernel, err)
		}
		c.passed[p] = true
	}
	return nil
}
