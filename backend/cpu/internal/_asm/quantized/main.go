// Command quantized generates the kernels for block-quantized weights, for each
// type from its packed.Layout.
package main

import (
	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

// A generator emits the kernels of one type for one target.
type generator struct {
	simd.Target
	*packed.Layout
}

func main() {
	levels := map[simd.Target]isa.Level{simd.AVX2: isa.AVX2, simd.AVXVNNI: isa.AVXVNNI, simd.AVX512: isa.AVX512}
	simd.Run(func(t simd.Target) {
		for _, f := range block.Formats {
			g := generator{t, packed.New(f, levels[t])}
			if t != simd.AVXVNNI { // which has the panels of AVX2
				g.putCodes()
			}
			g.quantize()
			g.multiply()
			g.multiplyStrands()
			if g.Bits < 8 {
				g.expand()
				g.multiplyExpanded()
			}
		}
	})
}

// begin starts the kernel with the given role.
func (g generator) begin(role, signature, doc string) {
	name := role + g.Type.String()
	g.Func(name, signature, name+g.Name+" "+doc)
}
