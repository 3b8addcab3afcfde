package vec

import "github.com/heddle/heddle/backend/cpu/internal/isa"

// leastPartialSums counts the lanes in which AVX2 adds up a row.
const leastPartialSums = 32

func (k *Kernels) useAssembly(level isa.Level) {
	if level >= isa.AVX512 {
		k.useAVX512()
	} else {
		k.useAVX2()
	}
	if level.Tiles() {
		k.useAMX()
	}
}
