//go:build !amd64 && !arm64

package vec

import "github.com/heddle/heddle/backend/cpu/internal/isa"

// leastPartialSums is as on amd64. The portable kernels add in float64, so any would do.
const leastPartialSums = 32

func (k *Kernels) useAssembly(isa.Level) {}
