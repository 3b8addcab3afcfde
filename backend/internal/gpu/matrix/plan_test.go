package matrix

import (
	"testing"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/tensor"
)

// The stand-in has one size of shared memory, and never takes Hopper's path.
func TestBlocksFitEveryCard(t *testing.T) {
	for name, target := range map[string]launch.Target{
		"T4":   {Arch: 75, Wave: 32, Multiprocessors: 40, SharedBytes: 64 << 10},
		"A100": {Arch: 80, Wave: 32, Multiprocessors: 108, SharedBytes: 163 << 10},
		"L4":   {Arch: 89, Wave: 32, Multiprocessors: 58, SharedBytes: 99 << 10},
		"H100": {Arch: 90, Wave: 32, Multiprocessors: 132, SharedBytes: 227 << 10},
	} {
		for typ := range formats {
			for _, visits := range []int{1, 100} {
				if k, shared := planBands(target, newLayout(typ, tensor.Shape{16, 256}), visits); shared == 0 || shared > target.SharedBytes {
					t.Fatalf("%s, %v: %s takes %d bytes", name, typ, k.name, shared)
				}
			}
			for tokens := 1; tokens <= 2*wideTokens; tokens++ {
				l := newLayout(typ, tensor.Shape{4096, 14336})
				j := job{products: products{Count: 1, Slabs: int32(l.slabs)}, target: target, tokens: tokens, layouts: []layout{l}}
				if g, err := j.planGemm(); err != nil || g.shared > target.SharedBytes {
					t.Fatalf("%s, %v, %d tokens: gemm takes %d bytes: %v", name, typ, tokens, g.shared, err)
				}
				if m, ok := j.planMatvec(); ok && m.shared > target.SharedBytes {
					t.Fatalf("%s, %v, %d tokens: matvec takes %d bytes", name, typ, tokens, m.shared)
				}
			}
		}
	}
}
