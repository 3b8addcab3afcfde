package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

// param loads a parameter. Kernels that are short of registers do so at each use.
func param(name string) reg.Register { return Load(Param(name), GP64()) }

// constant returns a new register that holds n.
func constant(n int) reg.Register {
	r := GP64()
	MOVQ(I32(n), r)
	return r
}

// above emits body, to run if r is greater than n.
func above(r reg.Register, n int, body func()) { unless(JLE, r, n, body) }

// unless emits body, after a jump past it that compares r with n.
func unless(jump func(Op), r reg.Register, n int, body func()) {
	skip := simd.NewLabel("skip")
	CMPQ(r, I32(n))
	jump(LabelRef(skip))
	body()
	Label(skip)
}

// times emits a loop that runs body n times.
func times(n int, purpose string, body func()) {
	if n == 1 {
		body()
		return
	}
	simd.Repeat(constant(n), purpose, body)
}

// copyOf returns a pointer that can move apart from m.
func copyOf(m Mem) Mem {
	base := GP64()
	LEAQ(m, base)
	return Mem{Base: base}
}
