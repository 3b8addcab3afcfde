// Package selfcheck tries a device's main kernels as it opens. It is for backends
// whose kernels are compiled on the user's machine, by a compiler and for a card
// that no test has seen together.
package selfcheck

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
)

// A Probe is a small case of the conformance suite, and the kernel that it is there for.
// A case runs other kernels too, so list those first.
type Probe struct{ Kernel, Case string }

// Open returns a device that has passed the probes. If one with matrix cores does not,
// and one with their portable twins does, that is returned and a warning is logged.
// An error names the device and the kernel.
func Open(open func(matrixCores bool) (backend.Device, error), hasCores bool, probes []Probe, logger *slog.Logger) (backend.Device, error) {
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

func openChecked(open func(bool) (backend.Device, error), matrixCores bool, probes []Probe) (backend.Device, error) {
	device, err := open(matrixCores)
	if err != nil {
		return nil, err
	}
	for _, p := range probes {
		only := &backendtest.Options{Match: func(name string) bool { return name == p.Case }}
		if err := backendtest.TestDevice(context.Background(), device, only); err != nil {
			info := device.Info()
			device.Close()
			return nil, fmt.Errorf("%s (%s): the kernel %s fails its check: %w", info.Name, info.Description, p.Kernel, err)
		}
	}
	return device, nil
}
