package vec

import "github.com/heddle/heddle/backend/cpu/internal/isa"

func (k *Kernels) useAssembly(isa.Level) { k.useNEON() }
