package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/heddle/heddle/backend/cpu/internal/_asm/simd"
)

// A value is a few vectors that go through the same instructions side by side,
// which hides their latency. A value of one vector, such as a constant, pairs
// with each vector of a wider one. Operations leave their operands intact, and
// avo assigns the registers.
type value []reg.Register

func (v value) at(i int) reg.Register { return v[i%len(v)] }

// A condition has a truth value for each lane: in vectors on AVX2, and in mask
// registers on AVX-512.
type condition value

// The predicates of VCMPPS that are in use. Only notEqual and unordered hold for NaN.
const (
	equal     = 0x00
	unordered = 0x03
	notEqual  = 0x04
	less      = 0x11
	lessEqual = 0x12
)

// Orders for a shuffle of four things.
const swapHalves, swapNeighbours = 0b01_00_11_10, 0b10_11_00_01

var inf = float32(math.Inf(1))

func (g *generator) wide() bool { return g.Target == simd.AVX512 }

// produce returns a new value as wide as the widest operand.
func (g *generator) produce(emit func(i int, dst reg.Register), operands ...value) value {
	var result value
	for _, v := range operands {
		for len(result) < len(v) {
			result = append(result, g.Vec())
		}
	}
	for i, dst := range result {
		emit(i, dst)
	}
	return result
}

// emit calls one of avo's instructions, whose signatures vary with their forms.
func emit(instruction any, operands ...Op) {
	switch f := instruction.(type) {
	case func(...Op):
		f(operands...)
	case func(a, b Op):
		f(operands[0], operands[1])
	default:
		f.(func(a, b, c Op))(operands[0], operands[1], operands[2])
	}
}

func (g *generator) unary(instruction any, x value) value {
	return g.produce(func(i int, dst reg.Register) { emit(instruction, x[i], dst) }, x)
}

func (g *generator) binary(instruction any, x, y value) value {
	return g.produce(func(i int, dst reg.Register) { emit(instruction, y.at(i), x.at(i), dst) }, x, y)
}

func (g *generator) immediate(instruction any, x value, n uint8) value {
	return g.produce(func(i int, dst reg.Register) { emit(instruction, U8(n), x[i], dst) }, x)
}

func (g *generator) bits(x uint32) value   { return value{g.Broadcast(g.Const(x))} }
func (g *generator) float(x float32) value { return g.bits(math.Float32bits(x)) }
func (g *generator) zero() value           { return value{g.Zero()} }

// filled is a constant with vectors of its own, which may be overwritten.
func (g *generator) filled(width int, x float32) (v value) {
	for range width {
		v = append(v, g.float(x)...)
	}
	return v
}

func (g *generator) add(x, y value) value { return g.binary(VADDPS, x, y) }
func (g *generator) sub(x, y value) value { return g.binary(VSUBPS, x, y) }
func (g *generator) mul(x, y value) value { return g.binary(VMULPS, x, y) }
func (g *generator) div(x, y value) value { return g.binary(VDIVPS, x, y) }
func (g *generator) and(x, y value) value { return g.binary(VANDPS, x, y) }
func (g *generator) xor(x, y value) value { return g.binary(VXORPS, x, y) }

func (g *generator) neg(x value) value  { return g.xor(x, g.bits(1<<31)) }
func (g *generator) abs(x value) value  { return g.and(x, g.bits(1<<31-1)) }
func (g *generator) sign(x value) value { return g.and(x, g.bits(1<<31)) }

// atLeast and atMost clamp x, and let its NaN through.
func (g *generator) atLeast(x, bound value) value { return g.binary(VMAXPS, bound, x) }
func (g *generator) atMost(x, bound value) value  { return g.binary(VMINPS, bound, x) }

// max and min give NaN if either operand is NaN.
func (g *generator) max(x, y value) value { return g.keepNaN(y, g.atLeast(x, y)) }
func (g *generator) min(x, y value) value { return g.keepNaN(y, g.atMost(x, y)) }

func (g *generator) keepNaN(x, result value) value {
	isNaN := g.compare(x, unordered, x)
	if g.wide() {
		return g.choose(isNaN, x, result)
	}
	return g.binary(VORPS, result, value(isNaN)) // all ones is a NaN
}

// fma returns x × y + z, rounded once.
func (g *generator) fma(x, y, z value) value {
	return g.produce(func(i int, dst reg.Register) {
		VMOVAPS(z.at(i), dst)
		VFMADD231PS(x.at(i), y.at(i), dst)
	}, x, y, z)
}

// polynomial takes its coefficients from the constant term up.
func (g *generator) polynomial(x value, coefficients ...float32) value {
	last := len(coefficients) - 1
	sum := g.filled(len(x), coefficients[last])
	for c := last - 1; c >= 0; c-- {
		term := g.float(coefficients[c])
		for i := range sum {
			VFMADD213PS(term[0], x[i], sum[i])
		}
	}
	return sum
}

// set overwrites a value that lives across the turns of a loop. A narrower src
// changes only its first vectors.
func (g *generator) set(dst, src value) {
	for i, v := range src {
		VMOVAPS(v, dst[i])
	}
}

// test applies a comparison, whose last operand is its result.
func (g *generator) test(x, y value, compare func(x, y, dst Op)) condition {
	c := make(condition, max(len(x), len(y)))
	for i := range c {
		if c[i] = g.Vec(); g.wide() {
			c[i] = K()
		}
		compare(x.at(i), y.at(i), c[i])
	}
	return c
}

func (g *generator) compare(x value, predicate uint8, y value) condition {
	return g.test(x, y, func(x, y, dst Op) { VCMPPS(U8(predicate), y, x, dst) })
}

func (g *generator) equalInts(x, y value) condition {
	return g.test(x, y, func(x, y, dst Op) { VPCMPEQD(y, x, dst) })
}

func (g *generator) lessInts(x, y value) condition {
	return g.test(x, y, func(x, y, dst Op) { VPCMPGTD(x, y, dst) })
}

func (g *generator) choose(c condition, yes, no value) value {
	return g.produce(func(i int, dst reg.Register) {
		if g.wide() {
			VBLENDMPS(yes.at(i), no.at(i), c[i], dst)
		} else {
			VBLENDVPS(c[i], yes.at(i), no.at(i), dst)
		}
	}, value(c))
}

// fold combines all lanes of x, in a fixed order, and returns the result in lane 0.
func (g *generator) fold(x value, combine func(x, y value) value) reg.Register {
	for half := len(x) / 2; half > 0; half /= 2 {
		x = combine(x[:half], x[half:])
	}
	if g.wide() {
		for _, order := range []U8{swapHalves, swapNeighbours} {
			x = combine(x, g.produce(func(_ int, dst reg.Register) { VSHUFF32X4(order, x[0], x[0], dst) }, x))
		}
	} else {
		x = combine(x, g.produce(func(_ int, dst reg.Register) { VPERM2F128(U8(1), x[0], x[0], dst) }, x))
	}
	x = combine(x, g.immediate(VPERMILPS, x, swapHalves))
	x = combine(x, g.immediate(VPERMILPS, x, swapNeighbours))
	return x[0].(reg.Vec).AsX()
}
