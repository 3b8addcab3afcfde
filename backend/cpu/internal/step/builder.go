package step

import (
	"unsafe"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// Alignment is that of every value and every piece of scratch: a cache line.
const Alignment = 64

// A Builder collects the steps of one node.
//
// A node is lowered twice. The first time only measures its scratch, and every
// slice is nil, so lowering keeps slices for its steps and does not touch them.
// No result shares memory with an operand, except a state with its next version.
type Builder struct {
	ISA     isa.Level
	Workers int

	// Precision says which products round their operands to BF16. Unlike a program's it is no mere
	// permission, so it should be [op.PrecisionFull] unless the instruction set is the faster for it.
	Precision op.Precision

	Storage map[*op.Value]backend.Storage // of what the program binds
	Memory  func(*op.Value) []byte        // nil when measuring
	Arena   []byte                        // where scratch comes from

	Steps []Step
	Used  int // bytes of scratch
}

// Rounds reports whether a product with an operand of the given type rounds its operands to BF16.
func (b *Builder) Rounds(t tensor.Type) bool {
	return b.Precision == op.PrecisionHalf || b.Precision == op.PrecisionOfWeights && t != tensor.F32
}

// Add appends a step.
func (b *Builder) Add(s Step) { b.Steps = append(b.Steps, s) }

// Value returns the memory of v, at its largest.
func Value[E any](b *Builder, v *op.Value) []E {
	if b.Memory == nil {
		return nil
	}
	return view.As[E](b.Memory(v))
}

// Scratch returns n elements of arbitrary bits. They keep what is written to
// them until the node's last step ends; the next node uses the same memory.
func Scratch[E any](b *Builder, n int) []E {
	var e E
	start, size := b.Used, n*int(unsafe.Sizeof(e))
	b.Used += Ceil(size, Alignment) * Alignment
	if b.Memory == nil {
		return nil
	}
	return view.As[E](b.Arena[start : start+size])
}

// WorkerScratch returns a [Scratch] of n elements for each worker.
func WorkerScratch[E any](b *Builder, n int) [][]E {
	each := make([][]E, b.Workers)
	for i := range each {
		each[i] = Scratch[E](b, n)
	}
	return each
}

// RowLists returns a list of n rows for each worker. They hold pointers, so they
// cannot be a [Scratch], which the garbage collector does not know.
func RowLists(b *Builder, n int) [][][]float32 {
	each := make([][][]float32, b.Workers)
	for i := range each {
		each[i] = make([][]float32, n)
	}
	return each
}
