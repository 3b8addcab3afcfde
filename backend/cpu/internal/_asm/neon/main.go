// Command neon generates the arm64 kernels for block-quantized weights, for each
// type from its packed.Layout. Its argument is the path of the files to write,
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
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/packed"
	"github.com/heddle/heddle/internal/block"
)

// The vector registers.
const (
	weights   V = 0  // two planes
	spare     V = 4  // a plane
	codeMask  V = 6  // of a code's bits
	codeZero  V = 7  // the layout's Zero
	tokens    V = 8  // two for each token: a chunk of its codes
	runSums   V = 16 // two for each token
	blockSums V = 24 // two for each token
)

// The general registers. The first five are the parameters.
const (
	dst R = iota
	src
	group
	blocks
	count
	chunks
	header
	scales
	start // of the block, in the group
)

const halves = 2 // vectors in a plane

// A generator emits the kernels of one type for one level.
type generator struct {
	*File
	*packed.Layout
	level isa.Level
}

var suffixes = map[isa.Level]string{isa.NEON: "NEON", isa.SDOT: "SDOT", isa.I8MM: "I8MM"}

func main() {
	var file File
	for _, f := range block.Formats {
		at := func(level isa.Level) generator { return generator{&file, packed.New(f, level), level} }
		at(isa.NEON).quantize()
		at(isa.NEON).multiply()
		at(isa.NEON).expand()
		at(isa.NEON).multiplyExpanded()
		at(isa.SDOT).multiply()
		at(isa.SDOT).multiplyExpanded()
		at(isa.I8MM).expand()
		at(isa.I8MM).multiplyExpanded()
	}
	if err := file.Write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

// begin starts the kernel with the given role.
func (g generator) begin(role, doc string, frameBytes int, parameters ...string) {
	g.Func(role+g.Type.String()+suffixes[g.level], doc, frameBytes, parameters...)
}

// eachChunk emits body for the chunks of a block.
func (g generator) eachChunk(body func()) {
	if g.Size() == packed.Chunk {
		body()
		return
	}
	g.Go("MOVD $%d, %v", g.Size()/packed.Chunk, chunks)
	g.Repeat(chunks, "chunk", body)
}
