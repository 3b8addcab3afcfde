// Package simd lets one avo description of a kernel serve AVX2 and AVX-512.
//
// Most instructions have the same name at both widths, so a description calls
// avo directly with registers from [Target.Vec]. This package has the rest.
package simd

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A Target is an instruction set to generate for.
type Target struct {
	Name      string // ends the names of its functions
	Lanes     int    // 32-bit elements in a vector
	Registers int
}

// The targets.
var (
	AVX2    = Target{"AVX2", 8, 16}
	AVXVNNI = Target{"AVXVNNI", 8, 16} // may use VPDPBUSD and VPDPWSSD, on registers alone
	AVX512  = Target{"AVX512", 16, 32}
	AMX     = Target{"AMX", 16, 32} // AVX512 with the tiles, BF16 and VBMI
)

// Wide reports whether t has AVX-512.
func (t Target) Wide() bool { return t.Lanes == AVX512.Lanes }

// Bytes returns the size of a vector.
func (t Target) Bytes() int { return 4 * t.Lanes }

// Func begins the function name+t.Name, which keeps none of its pointers.
func (t Target) Func(name, signature string, doc ...string) {
	TEXT(name+t.Name, 0, signature)
	Pragma("noescape")
	Doc(doc...)
}

// Return ends a function.
func (t Target) Return() {
	VZEROUPPER()
	RET()
}

// Vec returns a new vector register.
func (t Target) Vec() reg.VecVirtual {
	if t.Wide() {
		return ZMM()
	}
	return YMM()
}

// Vecs returns n new vector registers.
func (t Target) Vecs(n int) []reg.VecVirtual {
	vs := make([]reg.VecVirtual, n)
	for i := range vs {
		vs[i] = t.Vec()
	}
	return vs
}

// Zero returns a new register of zeros.
func (t Target) Zero() reg.VecVirtual {
	v := t.Vec()
	VXORPS(v, v, v)
	return v
}

// Load returns a new register that holds the vector at m.
func (t Target) Load(m Mem) reg.VecVirtual {
	v := t.Vec()
	VMOVUPS(m, v)
	return v
}

// Broadcast returns a new register with the 32 bits at src in every lane.
func (t Target) Broadcast(src Op) reg.VecVirtual {
	v := t.Vec()
	VBROADCASTSS(src, v)
	return v
}

// And sets dst to a & b. Like Or, it allows a in memory.
func (t Target) And(a, b, dst Op) { t.pick(VPAND, VPANDD, a, b, dst) }

// Or sets dst to a | b.
func (t Target) Or(a, b, dst Op) { t.pick(VPOR, VPORD, a, b, dst) }

func (t Target) pick(vex func(a, b, dst Op), evex func(...Op), a, b, dst Op) {
	if t.Wide() {
		evex(a, b, dst)
	} else {
		vex(a, b, dst)
	}
}

// Float returns a read-only vector with x in every lane.
func (t Target) Float(x float32) Mem { return t.Const(math.Float32bits(x)) }

var constants = map[string]Mem{}

// Const returns a read-only vector whose lanes repeat the given pattern.
func (t Target) Const(pattern ...uint32) Mem {
	name := fmt.Sprintf("lanes%d", t.Lanes)
	for _, lane := range pattern {
		name += fmt.Sprintf("_%08x", lane)
	}
	if _, ok := constants[name]; !ok {
		constants[name] = GLOBL(name, RODATA|NOPTR)
		for i := 0; i < t.Lanes; i += 2 {
			DATA(4*i, U64(pattern[i%len(pattern)])|U64(pattern[(i+1)%len(pattern)])<<32)
		}
	}
	return constants[name]
}

// Local reserves n vectors on the stack, aligned so that none straddles two
// cache lines. A function calls it at most once.
func (t Target) Local(n int) Mem {
	base := GP64()
	LEAQ(AllocLocal((n+1)*t.Bytes()).Offset(t.Bytes()-1), base)
	ANDQ(I8(-t.Bytes()), base)
	return Mem{Base: base}
}

// Pointer loads the pointer parameter with the given name.
func Pointer(name string) Mem { return Mem{Base: Load(Param(name), GP64())} }

// Advance moves m's base by a constant number of bytes.
func Advance(m Mem, bytes int) { ADDQ(I32(bytes), m.Base) }

var labels int

// NewLabel returns a label name that is not yet in use.
func NewLabel(purpose string) string {
	labels++
	return fmt.Sprintf("%s%d", purpose, labels)
}

// Repeat emits a loop that runs body count times, which must be at least once.
// It uses up the register.
func Repeat(count reg.Register, purpose string, body func()) {
	top := NewLabel(purpose)
	Label(top)
	body()
	DECQ(count)
	JNZ(LabelRef(top))
}
