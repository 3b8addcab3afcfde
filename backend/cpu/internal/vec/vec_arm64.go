package vec

import "github.com/heddle/heddle/backend/cpu/internal/isa"

// leastPartialSums counts the lanes in which NEON adds up a row.
const leastPartialSums = 16

func (k *Kernels) useAssembly(isa.Level) { k.useNEON() }
