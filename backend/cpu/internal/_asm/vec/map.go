package main

import (
	"fmt"
	"strings"

	. "github.com/mmcloughlin/avo/build"
)

// Light functions are bound by loads and stores. Heavy ones keep several values
// alive for each vector, and AVX2 has registers for fewer of those.
const lightUnroll = 4

func (g *generator) heavyUnroll() int { return g.Registers / 8 }

// maps emits the element-wise functions, under their names in package op.
func (g *generator) maps() {
	light, heavy := lightUnroll, g.heavyUnroll()
	one := func(instruction any) func(x value) value {
		return func(x value) value { return g.unary(instruction, x) }
	}
	two := func(instruction any) func(x, y value) value {
		return func(x, y value) value { return g.binary(instruction, x, y) }
	}
	holds := func(c condition) value { return g.choose(c, g.bits(1), g.zero()) }
	fails := func(c condition) value { return g.choose(c, g.zero(), g.bits(1)) }
	compare := func(predicate uint8) func(x, y value) value {
		return func(x, y value) value { return holds(g.compare(x, predicate, y)) }
	}

	g.map1("floats", "Neg", light, g.neg)
	g.map1("floats", "Abs", light, g.abs)
	g.map1("floats", "Sqrt", light, one(VSQRTPS))
	g.map1("floats", "ReLU", light, func(x value) value { return g.atLeast(x, g.zero()) })
	g.map1("floats", "Exp", heavy, g.exp)
	g.map1("floats", "Log", 2, g.log)
	g.map1("floats", "Sin", heavy, func(x value) value { return g.sine(x, false) })
	g.map1("floats", "Cos", heavy, func(x value) value { return g.sine(x, true) })
	g.map1("floats", "Tanh", heavy, g.tanh)
	g.map1("floats", "Sigmoid", heavy, g.sigmoid)
	g.map1("floats", "SiLU", heavy, g.silu)
	g.map1("floats", "GELU", heavy, g.gelu)
	g.map1("floats", "GELUTanh", heavy, g.geluTanh)
	g.map1("floats", "Softplus", heavy, g.softplus)
	g.map1("floats", "ToI32", heavy, g.toInt)
	g.map2("floats", "Add", light, g.add)
	g.map2("floats", "Sub", light, g.sub)
	g.map2("floats", "Mul", light, g.mul)
	g.map2("floats", "Div", light, g.div)
	g.map2("floats", "Min", heavy, g.min)
	g.map2("floats", "Max", heavy, g.max)
	g.map2("floats", "Equal", heavy, compare(equal))
	g.map2("floats", "NotEqual", heavy, compare(notEqual))
	g.map2("floats", "Less", heavy, compare(less))
	g.map2("floats", "LessEqual", heavy, compare(lessEqual))

	g.map1("ints", "Neg", 1, func(x value) value { return g.binary(VPSUBD, g.zero(), x) })
	g.map1("ints", "Abs", 1, one(VPABSD))
	g.map1("ints", "ToF32", 1, one(VCVTDQ2PS))
	g.map2("ints", "Add", 1, two(VPADDD))
	g.map2("ints", "Sub", 1, two(VPSUBD))
	g.map2("ints", "Mul", 1, two(VPMULLD))
	g.map2("ints", "Min", 1, two(VPMINSD))
	g.map2("ints", "Max", 1, two(VPMAXSD))
	g.map2("ints", "Equal", 1, func(x, y value) value { return holds(g.equalInts(x, y)) })
	g.map2("ints", "NotEqual", 1, func(x, y value) value { return fails(g.equalInts(x, y)) })
	g.map2("ints", "Less", 1, func(x, y value) value { return holds(g.lessInts(x, y)) })
	g.map2("ints", "LessEqual", 1, func(x, y value) value { return fails(g.lessInts(y, x)) })

	g.kernel("where", "where", "func(dst, condition, yes, no []float32)", func() {
		dst, condition, yes, no := base("dst"), base("condition"), base("yes"), base("no")
		g.each(length("dst"), heavy, func(at cursor) {
			at.store(dst, g.choose(g.equalInts(at.load(condition), g.zero()), at.load(no), at.load(yes)))
		})
	})
}

func (g *generator) mapKernel(table, arity, function, signature string, body func()) {
	field := fmt.Sprintf("%s.%s[op.%s]", table, arity, function)
	g.kernel(field, strings.TrimSuffix(table, "s")+function, signature, body)
}

func (g *generator) map1(table, function string, unroll int, f func(x value) value) {
	g.mapKernel(table, "unary", function, "func(dst, x []float32)", func() {
		dst, x := base("dst"), base("x")
		g.each(length("dst"), unroll, func(at cursor) { at.store(dst, f(at.load(x))) })
	})
}

func (g *generator) map2(table, function string, unroll int, f func(x, y value) value) {
	g.mapKernel(table, "binary", function, "func(dst, x, y []float32)", func() {
		dst, x, y := base("dst"), base("x"), base("y")
		g.each(length("dst"), unroll, func(at cursor) { at.store(dst, f(at.load(x), at.load(y))) })
	})
}
