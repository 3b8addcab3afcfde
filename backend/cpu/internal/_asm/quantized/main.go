// Command quantized generates the kernels for block-quantized weights, for each
// class of types from its packed.Layout.
package main

import (
	"flag"
	"log"
	"strings"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/roster"
	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// A generator emits one kernel.
type generator struct {
	simd.Target
	*packed.Layout
	name string
}

var levels = map[simd.Target]isa.Level{simd.AVX2: isa.AVX2, simd.AVXVNNI: isa.AVXVNNI, simd.AVX512: isa.AVX512}

func main() {
	simd.Run(func(t simd.Target) {
		err := roster.Generate(flag.Arg(1), "amd64", levels[t], func(l *packed.Layout) []roster.Kernel { return kernels(t, l) })
		if err != nil {
			log.Fatal(err)
		}
	})
}

func kernels(t simd.Target, l *packed.Layout) (all []roster.Kernel) {
	add := func(role roster.Role, level isa.Level, emit func(generator)) {
		all = append(all, roster.Kernel{Role: role, Level: level, Emit: func(name string) { emit(generator{t, l, name}) }})
	}
	own, panels := levels[t], levels[t]
	if t == simd.AVXVNNI {
		panels = isa.AVX2
	}
	add(roster.Quantize, own, generator.quantize)
	add(roster.Multiply, own, generator.multiply)
	if l.Book != nil { // bound by its table, and not by memory
		add(roster.LookUp, panels, generator.lookUp)
	} else {
		add(roster.PutCodes, panels, generator.putCodes)
		add(roster.MultiplyStreams, own, generator.multiplyStreams)
	}
	if l.Bits < 8 {
		add(roster.Expand, own, generator.expand)
		add(roster.MultiplyExpanded, own, generator.multiplyExpanded)
	}
	return all
}

// begin starts the kernel.
func (g generator) begin(signature, doc string) {
	g.Func(strings.TrimSuffix(g.name, g.Name), signature, g.name+" "+doc)
}
