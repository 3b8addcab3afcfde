package a64

import "fmt"

// An Op is a vector instruction in one arrangement. Its operands come in Arm's
// order, the destination first.
type Op struct {
	bits   uint32 // with every operand zero
	syntax string

	// place gives the bits of a constant operand: a lane, a shift or a value.
	place func(n uint32) uint32
}

func same(bits uint32, name, shape string) Op {
	return Op{bits: bits, syntax: fmt.Sprintf("%s v%%d.%s, v%%d.%[2]s, v%%d.%[2]s", name, shape)}
}

func wordLane(i uint32) uint32 { return i>>1<<11 | i&1<<21 }

// Instructions on registers alone.
var (
	AddH   = same(0x4e608400, "add", "8h")
	AddpH  = same(0x4e60bc00, "addp", "8h")
	And    = same(0x4e201c00, "and", "16b")
	Fdiv   = same(0x6e20fc00, "fdiv", "4s")
	Fmul   = same(0x6e20dc00, "fmul", "4s")
	SubB   = same(0x6e208400, "sub", "16b")
	Umax   = same(0x6ea06400, "umax", "4s")
	Uzp1B  = same(0x4e001800, "uzp1", "16b")
	Uzp1H  = same(0x4e401800, "uzp1", "8h")
	Zip1S  = same(0x4e803800, "zip1", "4s")
	Zip2S  = same(0x4e807800, "zip2", "4s")
	Zip1D  = same(0x4ec03800, "zip1", "2d")
	Zip2D  = same(0x4ec07800, "zip2", "2d")
	Fabs   = Op{bits: 0x4ea0f800, syntax: "fabs v%d.4s, v%d.4s"}
	Fcvtl  = Op{bits: 0x0e217800, syntax: "fcvtl v%d.4s, v%d.4h"}
	Fcvtl2 = Op{bits: 0x4e217800, syntax: "fcvtl2 v%d.4s, v%d.8h"}
	Fcvtns = Op{bits: 0x4e21a800, syntax: "fcvtns v%d.4s, v%d.4s"}
	Sadalp = Op{bits: 0x4e606800, syntax: "sadalp v%d.4s, v%d.8h"}
	Saddlv = Op{bits: 0x4e303800, syntax: "saddlv h%d, v%d.16b"}
	Scvtf  = Op{bits: 0x4e21d800, syntax: "scvtf v%d.4s, v%d.4s"}
	Smmla  = Op{bits: 0x4e80a400, syntax: "smmla v%d.4s, v%d.16b, v%d.16b"}
	Smull  = Op{bits: 0x0e20c000, syntax: "smull v%d.8h, v%d.8b, v%d.8b"}
	Smull2 = Op{bits: 0x4e20c000, syntax: "smull2 v%d.8h, v%d.16b, v%d.16b"}
	Sxtl   = Op{bits: 0x0f10a400, syntax: "sxtl v%d.4s, v%d.4h"}
	Sxtl2  = Op{bits: 0x4f10a400, syntax: "sxtl2 v%d.4s, v%d.8h"}
	SxtlB  = Op{bits: 0x0f08a400, syntax: "sxtl v%d.8h, v%d.8b"}
	Sxtl2B = Op{bits: 0x4f08a400, syntax: "sxtl2 v%d.8h, v%d.16b"}
	Umaxv  = Op{bits: 0x6eb0a800, syntax: "umaxv s%d, v%d.4s"}
)

// Instructions that end with a constant.
var (
	DupLane  = Op{0x4e040400, "dup v%d.4s, v%d.s[%d]", func(i uint32) uint32 { return i << 19 }}
	FmlaLane = Op{0x4f801000, "fmla v%d.4s, v%d.4s, v%d.s[%d]", wordLane}
	FmlsLane = Op{0x4f805000, "fmls v%d.4s, v%d.4s, v%d.s[%d]", wordLane}
	SdotLane = Op{0x4f80e000, "sdot v%d.4s, v%d.16b, v%d.4b[%d]", wordLane}
	MoviB    = Op{0x4f00e400, "movi v%d.16b, #%d", func(n uint32) uint32 { return n>>5<<16 | n&31<<5 }}
	ShlS     = Op{0x4f005400, "shl v%d.4s, v%d.4s, #%d", func(n uint32) uint32 { return (32 + n) << 16 }}
	SliB     = Op{0x6f005400, "sli v%d.16b, v%d.16b, #%d", func(n uint32) uint32 { return (8 + n) << 16 }}
	SshrS    = Op{0x4f000400, "sshr v%d.4s, v%d.4s, #%d", func(n uint32) uint32 { return (64 - n) << 16 }}
	UshrB    = Op{0x6f000400, "ushr v%d.16b, v%d.16b, #%d", func(n uint32) uint32 { return (16 - n) << 16 }}
	UshrS    = Op{0x6f000400, "ushr v%d.4s, v%d.4s, #%d", func(n uint32) uint32 { return (64 - n) << 16 }}
)

// Do emits an instruction on registers alone.
func (f *File) Do(o Op, registers ...V) { f.With(o, 0, registers...) }

// With emits an instruction that ends with the constant n.
func (f *File) With(o Op, n int, registers ...V) {
	bits, operands := o.bits, []any{}
	for i, v := range registers {
		bits |= uint32(v) << []int{0, 5, 16}[i]
		operands = append(operands, v)
	}
	if o.place != nil {
		bits |= o.place(uint32(n))
		operands = append(operands, n)
	}
	f.Go("WORD $0x%08x // %s", bits, fmt.Sprintf(o.syntax, operands...))
}

// Zero clears n registers from v on.
func (f *File) Zero(v V, n int) {
	for i := range V(n) {
		f.With(MoviB, 0, v+i)
	}
}
