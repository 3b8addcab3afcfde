package vec

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
)

func (k *Kernels) useAssembly(level isa.Level) {
	portable := k.floats
	switch {
	case level == isa.AVX512:
		k.useAVX512()
	case level >= isa.AVX2:
		k.useAVX2()
	default:
		return
	}
	for _, f := range []op.Func{op.Sin, op.Cos} {
		k.floats.unary[f] = k.forAnyAngle(k.floats.unary[f], portable.unary[f])
	}
}

// forAnyAngle leaves to exact the angles that quick cannot reduce.
func (k *Kernels) forAnyAngle(quick, exact func(dst, x []float32)) func(dst, x []float32) {
	const limit = 1 << 16
	return func(dst, x []float32) {
		if k.least(x) >= -limit && k.greatest(x) <= limit {
			quick(dst, x)
			return
		}
		for i, angle := range x {
			if angle >= -limit && angle <= limit {
				quick(dst[i:i+1], x[i:i+1])
			} else {
				exact(dst[i:i+1], x[i:i+1])
			}
		}
	}
}
