//go:build !amd64 && !arm64

package vec

import "github.com/heddle/heddle/backend/cpu/internal/isa"

func (k *Kernels) useAssembly(isa.Level) {}
