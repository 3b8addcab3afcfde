package main

import (
	"slices"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/a64"
)

// A register is a machine's name for a word, a vector or a truth value for each
// lane. There are as many as a description likes; the machine assigns real ones.
type register any

// An argument is the place of a parameter or a result on the stack.
type argument = operand.Mem

// A machine emits the primitives that kernels are described with. Methods that
// return a register make a new one, and leave their operands intact.
type machine interface {
	function(name string, signature *gotypes.Signature, body func())
	ownKernels(g *generator)

	word(from argument) register
	copyWord(w register) register
	shiftWord(w register, left int) // in place; negative is to the right
	advance(pointer, bytes register)
	advanceBy(pointer register, bytes argument)
	broadcastNext(pointer register) register // of the element there, which it then moves past
	number(n int) register

	// These move their pointer past what they touch. The first two give floats.
	takeCodes(pointer register, n int) value  // of signed bytes
	takeHalves(pointer register, n int) value // of F16
	put(pointer register, x value)
	prefetchLine(pointer register)

	// repeat runs body count times, at least once, and uses the register up.
	repeat(count register, purpose string, body func())

	// each runs body over n elements: unroll vectors at a time, then one at a time,
	// and then on what is left. As all run the same body, an element's result does
	// not depend on where it lies. A pair of elements is never parted.
	each(n register, unroll int, body func(cursor))

	// stack reserves some vectors of memory.
	stack(vectors int) (put func(slot int, v register), get func(slot int) register)

	broadcast(from argument) register
	storeFloat(lane0 register, to argument)
	constant(even, odd uint32) register // the bits of alternate lanes
	variable(bits uint32) register      // a constant that may be overwritten
	move(dst, src register)

	apply(o operation, operands ...register) register
	shift(v register, left int) register // negative is to the right, keeping the sign
	mulAdd(x, y, z register) register    // x × y + z, rounded once
	horner(x, y, z register) register    // the same, but it may use x up
	accumulate(sum, x, y register)       // the same, in place

	// extreme applies maxOp or minOp so that a NaN in either operand wins.
	extreme(o operation, x, y register) register
	test(p predicate, x, y register) register
	blend(truth, yes, no register) register

	// swaps exchange ever smaller halves of a vector, down to neighbouring lanes.
	swaps() []func(register) register
}

// A cursor is the place of a loop's body among the elements.
type cursor struct {
	place
	width int      // vectors
	valid register // the lanes that exist, if some do not
}

// A place reads and writes the i'th vector at a cursor. Lanes that do not exist read as zero.
type place interface {
	loadVector(array register, i int) register
	storeVector(array register, i int, v register)
	storeHalves(array, v register) // as F16, and perhaps lanes that do not exist too
}

// An operation is an instruction that both architectures have.
type operation struct {
	x86  any // one of avo's functions
	neon a64.Op
}

var (
	addOp, subOp      = operation{VADDPS, a64.Fadd}, operation{VSUBPS, a64.Fsub}
	mulOp, divOp      = operation{VMULPS, a64.Fmul}, operation{VDIVPS, a64.Fdiv}
	andOp, xorOp      = operation{VANDPS, a64.And}, operation{VXORPS, a64.Eor}
	sqrtOp            = operation{VSQRTPS, a64.Fsqrt}
	addInts, subInts  = operation{VPADDD, a64.AddS}, operation{VPSUBD, a64.SubS}
	mulInts, absInts  = operation{VPMULLD, a64.MulS}, operation{VPABSD, a64.AbsS}
	maxInts, minInts  = operation{VPMAXSD, a64.Smax}, operation{VPMINSD, a64.Smin}
	toFloat           = operation{VCVTDQ2PS, a64.Scvtf}
	round, truncate   = operation{VCVTPS2DQ, a64.Fcvtns}, operation{VCVTTPS2DQ, a64.Fcvtzs}
	copyEven, copyOdd = operation{VMOVSLDUP, a64.Trn1S}, operation{VMOVSHDUP, a64.Trn2S} // over the other of each pair

	// These are sure to give NaN only if their second operand is NaN.
	maxOp, minOp = operation{VMAXPS, a64.Fmax}, operation{VMINPS, a64.Fmin}
)

// A predicate compares two lanes. None holds for NaN.
type predicate int

const (
	equal predicate = iota
	less
	lessEqual
	equalInts
	lessInts
)

// widths returns the numbers of whole vectors that each takes at a time.
func widths(unroll int) []int { return slices.Compact([]int{unroll, 1}) }
