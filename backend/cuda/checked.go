package cuda

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/selfcheck"
)

// testedTarget is the only code that the tests have seen on the cards that it is for.
const testedTarget = "sm_90a"

// probes reach each kernel of a quantized decoder.
var probes = []selfcheck.Probe{
	{Kernel: "normalize", Case: "Startup/norm"},
	{Kernel: "gather", Case: "Startup/embedding"},
	{Kernel: "matvec", Case: "Startup/matrix-vector/Q4_K"},
	{Kernel: "gemm", Case: "Startup/matrix-matrix/Q6_K"},
	{Kernel: "place_heads_128", Case: "Startup/rope"},
	{Kernel: "decode_64", Case: "PagedAttention/out-of-range/page"},
	{Kernel: "prefill_64", Case: "Startup/attention"},
	{Kernel: "sample", Case: "Startup/sample"},
}

// openChecked opens a device whose kernels are compared with the reference before they are trusted.
func openChecked(config gpu.Config) (backend.Device, error) {
	return selfcheck.Open(func(_ bool, check func(*backend.Program) error) (backend.Device, error) {
		config.Check = check
		return gpu.Open(config)
	}, false, probes, config.Logger)
}
