// Command neon generates the arm64 kernels for block-quantized weights, for each
// class of types from its packed.Layout. Its argument is the path of the files to write,
// without their ending.
//
// The kernels have the roles and the arithmetic of those for x86. A plane is two
// vectors of four rows, a group is four tokens, and all sums stay in registers.
// Products are of signed bytes, so Zero is subtracted from the codes.
package main

import (
	"log"
	"os"

	. "github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
	"github.com/heddle/heddle/backend/cpu/internal/_asm/roster"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
)

// The vector registers.
const (
	weights   V = 0  // two planes
	spare     V = 4  // a plane
	codeMask  V = 6  // of a code's bits
	codeZero  V = 7  // the layout's Zero or, with Lookup, its levels
	tokens    V = 8  // two for each token: a chunk of its codes
	runSums   V = 16 // two for each token
	blockSums V = 24 // two for each token
)

// The general registers. The first six are the parameters of multiply.
const (
	dst R = iota
	src
	table
	group
	blocks
	count
	chunks
	header
	scales
	start // of the block, in the group
)

const halves = 2 // vectors in a plane

// A generator emits one kernel.
type generator struct {
	*File
	*packed.Layout
	level isa.Level
	name  string
}

func main() {
	var file File
	for _, level := range []isa.Level{isa.NEON, isa.SDOT, isa.I8MM} {
		err := roster.Generate(os.Args[1], "arm64", level, func(l *packed.Layout) []roster.Kernel { return kernels(&file, l, level) })
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := file.Write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func kernels(file *File, l *packed.Layout, own isa.Level) (all []roster.Kernel) {
	add := func(role roster.Role, level isa.Level, emit func(generator)) {
		all = append(all, roster.Kernel{Role: role, Level: level, Emit: func(name string) { emit(generator{file, l, level, name}) }})
	}
	expander := isa.NEON
	if own == isa.I8MM {
		expander = own
	}
	add(roster.Quantize, isa.NEON, generator.quantize)
	add(roster.Multiply, min(own, isa.SDOT), generator.multiply)
	if l.Book != nil {
		add(roster.LookUp, isa.NEON, generator.lookUp)
	}
	add(roster.Expand, expander, generator.expand)
	add(roster.MultiplyExpanded, own, generator.multiplyExpanded)
	return all
}

// begin starts the kernel.
func (g generator) begin(doc string, frameBytes int, parameters ...string) {
	g.Func(g.name, doc, frameBytes, parameters...)
}

// eachChunk emits body for the chunks of a block.
func (g generator) eachChunk(body func()) {
	if g.Chunks() == 1 {
		body()
		return
	}
	g.Go("MOVD $%d, %v", g.Chunks(), chunks)
	g.Repeat(chunks, "chunk", body)
}
