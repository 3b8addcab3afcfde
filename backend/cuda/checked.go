package cuda

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/selfcheck"
)

// testedTarget is the only code that the tests have seen on the cards that it is for.
const testedTarget = "sm_90a"

// openChecked opens a device whose kernels are compared with the reference before they are trusted.
func openChecked(config gpu.Config) (backend.Device, error) {
	return selfcheck.Open(func(_ bool, check func(*backend.Program) error) (backend.Device, error) {
		config.Check = check
		return gpu.Open(config)
	}, false, selfcheck.DecoderProbes("matvec", "gemm"), config.Logger)
}
