//go:build (darwin || linux) && (amd64 || arm64)

package device

import (
	"log/slog"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/selfcheck"
)

// OpenChecked returns a device whose main kernels agree with the reference, and
// that tries others before it first uses them.
func OpenChecked(logger *slog.Logger) (backend.Device, error) {
	probes := []selfcheck.Probe{
		{Kernel: "run_chain", Case: "Startup/element-wise"},
		{Kernel: "normalize_runs", Case: "Startup/norm"},
		{Kernel: "rotate_heads", Case: "Startup/rope"},
		{Kernel: "attend_paged or attend_paged_tiles", Case: "Startup/attention"},
		{Kernel: "sample_rows", Case: "Startup/sample"},
		{Kernel: "look_up", Case: "Startup/embedding"},
	}
	for _, t := range []string{"Q8_0", "Q4_K", "Q6_K", "F16"} {
		probes = append(probes,
			selfcheck.Probe{Kernel: "multiply_vector", Case: "Startup/matrix-vector/" + t},
			selfcheck.Probe{Kernel: "multiply_tiles", Case: "Startup/matrix-matrix/" + t})
	}
	sayCompiling := sync.OnceFunc(func() {
		if logger != nil {
			logger.Info("compiling GPU kernels for their first use", "device", name)
		}
	})
	return selfcheck.Open(func(matrixCores bool, check func(*backend.Program) error) (backend.Device, error) {
		d, err := Open(matrixCores)
		if err == nil {
			d.check, d.sayCompiling = check, sayCompiling
		}
		return d, err
	}, true, probes, logger)
}
