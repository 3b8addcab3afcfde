package a64

import (
	"fmt"
	"strings"
)

// Further instructions, which the float kernels need.
var (
	AddS   = same(0x4ea08400, "add", "4s")
	Bsl    = same(0x6e601c00, "bsl", "16b")
	Cmeq   = same(0x6ea08c00, "cmeq", "4s")
	Cmgt   = same(0x4ea03400, "cmgt", "4s")
	Eor    = same(0x6e201c00, "eor", "16b")
	Fadd   = same(0x4e20d400, "fadd", "4s")
	Fcmeq  = same(0x4e20e400, "fcmeq", "4s")
	Fcmge  = same(0x6e20e400, "fcmge", "4s")
	Fcmgt  = same(0x6ea0e400, "fcmgt", "4s")
	Fmax   = same(0x4e20f400, "fmax", "4s")
	Fmin   = same(0x4ea0f400, "fmin", "4s")
	Fmla   = same(0x4e20cc00, "fmla", "4s")
	Fsub   = same(0x4ea0d400, "fsub", "4s")
	MulS   = same(0x4ea09c00, "mul", "4s")
	Smax   = same(0x4ea06400, "smax", "4s")
	Smin   = same(0x4ea06c00, "smin", "4s")
	SubS   = same(0x6ea08400, "sub", "4s")
	Trn1S  = same(0x4e802800, "trn1", "4s")
	Trn2S  = same(0x4e806800, "trn2", "4s")
	AbsS   = Op{bits: 0x4ea0b800, syntax: "abs v%d.4s, v%d.4s"}
	Ext8   = Op{bits: 0x6e004000, syntax: "ext v%d.16b, v%d.16b, v%d.16b, #8"}
	Fcvtn  = Op{bits: 0x0e216800, syntax: "fcvtn v%d.4h, v%d.4s"}
	Fcvtzs = Op{bits: 0x4ea1b800, syntax: "fcvtzs v%d.4s, v%d.4s"}
	Fsqrt  = Op{bits: 0x6ea1f800, syntax: "fsqrt v%d.4s, v%d.4s"}
	Rev64S = Op{bits: 0x4ea00800, syntax: "rev64 v%d.4s, v%d.4s"}
	Shll   = Op{bits: 0x2e613800, syntax: "shll v%d.4s, v%d.4h, #16"}
	Shll2  = Op{bits: 0x6e613800, syntax: "shll2 v%d.4s, v%d.8h, #16"}
)

// Begin begins a function of any signature, such as "(x []float32) float32", and
// leaves its arguments on the stack.
func (f *File) Begin(name, signature string, frameBytes, argumentBytes int) {
	fmt.Fprintf(&f.declarations, "\n//go:noescape\nfunc %s%s\n", name, signature)
	fmt.Fprintf(&f.code, "\nTEXT ·%s(SB), $%d-%d\n", name, frameBytes, argumentBytes)
}

// Registers returns how many registers the instruction names.
func (o Op) Registers() int { return strings.Count(o.syntax, "v%d") }
