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

var levels = map[simd.Target]isa.Level{simd.AVX2: isa.AVX2, simd.AVXVNNI: isa.AVXVNNI, simd.AVX512: isa.AVX512, simd.AMX: isa.AMX}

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
	own, vectors, panels := levels[t], levels[t], levels[t]
	switch t {
	case simd.AVXVNNI:
		panels = isa.AVX2
	case simd.AMX:
		vectors, panels = isa.AVX512, isa.AVX512
	}
	add(roster.Quantize, vectors, generator.quantize)
	add(roster.Multiply, vectors, generator.multiply)
	if l.Book != nil { // bound by its table, and not by memory
		add(roster.LookUp, panels, generator.lookUp)
	} else {
		add(roster.PutCodes, panels, generator.putCodes)
		add(roster.MultiplyStreams, vectors, generator.multiplyStreams)
	}
	if l.Bits < 8 {
		add(roster.Expand, vectors, generator.expand)
		add(roster.MultiplyExpanded, vectors, generator.multiplyExpanded)
	}
	if t == simd.AMX {
		add(roster.Round, own, generator.round)
		add(roster.RoundAndMultiply, own, generator.roundAndMultiply)
		add(roster.MultiplyRounded, own, generator.multiplyRounded)
	}
	return all
}

// begin starts the kernel.
func (g generator) begin(signature, doc string) {
	g.Func(strings.TrimSuffix(g.name, g.Name), signature, g.name+" "+doc)
}
