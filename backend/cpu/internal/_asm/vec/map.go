package main

import (
	"fmt"
	"strings"
)

// Light functions are bound by loads and stores. Heavy ones keep several values
// alive for each vector, and AVX2 has registers for fewer of those.
const lightUnroll = 4

func (g *generator) heavyUnroll() int { return g.registers / 8 }

// maps emits the element-wise functions, under their names in package op.
func (g *generator) maps() {
	light, heavy := lightUnroll, g.heavyUnroll()
	one := func(o operation) func(x value) value {
		return func(x value) value { return g.unary(o, x) }
	}
	two := func(o operation) func(x, y value) value {
		return func(x, y value) value { return g.binary(o, x, y) }
	}
	holds := func(c condition) value { return g.choose(c, g.bits(1), g.zero()) }
	fails := func(c condition) value { return g.choose(c, g.zero(), g.bits(1)) }
	compare := func(p predicate) func(x, y value) value {
		return func(x, y value) value { return holds(g.compare(x, p, y)) }
	}

	g.map1("floats", "Neg", light, g.neg)
	g.map1("floats", "Abs", light, g.abs)
	g.map1("floats", "Sqrt", light, one(sqrtOp))
	g.map1("floats", "ReLU", light, func(x value) value { return g.atLeast(x, g.zero()) })
	g.map1("floats", "Exp", heavy, g.exp)
	g.map1("floats", "Log", 2, g.log)
	g.map1("floats", "Sin", heavy, func(x value) value { return g.sine(x, false) })
	g.map1("floats", "Cos", heavy, func(x value) value { return g.sine(x, true) })
	g.map1("floats", "Tanh", 2, g.tanh)
	g.map1("floats", "Sigmoid", heavy, g.sigmoid)
	g.map1("floats", "SiLU", heavy, g.silu)
	g.map1("floats", "GELU", heavy, g.gelu)
	g.map1("floats", "GELUTanh", heavy, g.geluTanh)
	g.map1("floats", "Softplus", 2, g.softplus)
	g.map1("floats", "Erf", 2, g.erf)
	g.map1("floats", "Floor", 2, g.floor)
	g.map1("floats", "Ceil", 2, func(x value) value { return g.neg(g.floor(g.neg(x))) })
	g.map1("floats", "Round", 2, g.nearest)
	g.map1("floats", "Atan", 2, g.atan)
	g.map1("floats", "ToI32", heavy, g.toInt)
	g.map2("floats", "Add", light, g.add)
	g.map2("floats", "Sub", light, g.sub)
	g.map2("floats", "Mul", light, g.mul)
	g.map2("floats", "Div", light, g.div)
	g.map2("floats", "Pow", 1, g.pow)
	g.map2("floats", "Min", heavy, g.min)
	g.map2("floats", "Max", heavy, g.max)
	g.map2("floats", "Equal", heavy, compare(equal))
	g.map2("floats", "NotEqual", heavy, func(x, y value) value { return fails(g.compare(x, equal, y)) })
	g.map2("floats", "Less", heavy, compare(less))
	g.map2("floats", "LessEqual", heavy, compare(lessEqual))

	g.map1("ints", "Neg", 1, func(x value) value { return g.binary(subInts, g.zero(), x) })
	g.map1("ints", "Abs", 1, one(absInts))
	g.map1("ints", "ToF32", 1, one(toFloat))
	g.map2("ints", "Add", 1, two(addInts))
	g.map2("ints", "Sub", 1, two(subInts))
	g.map2("ints", "Mul", 1, two(mulInts))
	g.map2("ints", "Min", 1, two(minInts))
	g.map2("ints", "Max", 1, two(maxInts))
	g.map2("ints", "Equal", 1, compare(equalInts))
	g.map2("ints", "NotEqual", 1, func(x, y value) value { return fails(g.compare(x, equalInts, y)) })
	g.map2("ints", "Less", 1, compare(lessInts))
	g.map2("ints", "LessEqual", 1, func(x, y value) value { return fails(g.compare(y, lessInts, x)) })

	g.blocks("Add", g.add)
	g.blocks("Mul", g.mul)

	g.kernel("fill", "fill", "func(dst []float32, x float32)", func() {
		dst, x := g.base("dst"), g.scalar("x")
		g.each(g.length("dst"), light, func(at cursor) { at.store(dst, x) })
	})
	g.kernel("narrow", "narrow", "func(dst []uint16, x []float32)", func() {
		const maxHalf = 65504
		dst, x, low, high := g.base("dst"), g.base("x"), g.float(-maxHalf), g.float(maxHalf)
		g.each(g.length("x"), 1, func(at cursor) { at.storeHalves(dst, g.atMost(g.atLeast(at.load(x), low), high)[0]) })
	})
	g.kernel("widen", "widen", "func(dst *float32, src *uint16, panelRows int)", func() {
		dst, src := g.integer("dst"), g.integer("src")
		g.repeat(g.integer("panelRows"), "row", func() { g.put(dst, g.takeHalves(src, g.panelWidth)) })
	})
	g.kernel("gateClamped", "gateClamped", "func(dst, gate, up []float32, slope, limit float32)", func() {
		dst, gates, ups := g.base("dst"), g.base("gate"), g.base("up")
		g.each(g.length("dst"), heavy, func(at cursor) {
			limit := g.scalar("limit")
			gate := g.atMost(at.load(gates), limit)
			gate = g.div(gate, g.onePlusExp(g.mul(gate, g.neg(g.scalar("slope")))))
			at.store(dst, g.fma(gate, g.atLeast(g.atMost(at.load(ups), limit), g.neg(limit)), gate))
		})
	})
	g.kernel("where", "where", "func(dst, condition, yes, no []float32)", func() {
		dst, condition, yes, no := g.base("dst"), g.base("condition"), g.base("yes"), g.base("no")
		g.each(g.length("dst"), heavy, func(at cursor) {
			at.store(dst, g.choose(g.compare(at.load(condition), equalInts, g.zero()), at.load(no), at.load(yes)))
		})
	})
}

func (g *generator) mapKernel(table, arity, function, signature string, body func()) {
	field := fmt.Sprintf("%s.%s[op.%s]", table, arity, function)
	g.kernel(field, strings.TrimSuffix(table, "s")+function, signature, body)
}

func (g *generator) map1(table, function string, unroll int, f func(x value) value) {
	g.mapKernel(table, "unary", function, "func(dst, x []float32)", func() {
		dst, x := g.base("dst"), g.base("x")
		g.each(g.length("dst"), unroll, func(at cursor) { at.store(dst, f(at.load(x))) })
	})
}

func (g *generator) map2(table, function string, unroll int, f func(x, y value) value) {
	g.mapKernel(table, "binary", function, "func(dst, x, y []float32)", func() {
		dst, x, y := g.base("dst"), g.base("x"), g.base("y")
		g.each(g.length("dst"), unroll, func(at cursor) { at.store(dst, f(at.load(x), at.load(y))) })
	})
}

// blocks emits a function of two operands for blocks of short rows.
func (g *generator) blocks(function string, f func(x, y value) value) {
	const signature = "func(dst, x, y *float32, dstStride, xStride, yStride, rows, columns int)"
	g.kernel("blocks[op."+function+"]", "block"+function, signature, func() {
		dst, x, y := g.integer("dst"), g.integer("x"), g.integer("y")
		dstStride, xStride, yStride := g.stride("dstStride"), g.stride("xStride"), g.stride("yStride")
		g.repeat(g.integer("rows"), "row", func() {
			g.each(g.integer("columns"), lightUnroll, func(at cursor) { at.store(dst, f(at.load(x), at.load(y))) })
			g.advance(dst, dstStride)
			g.advance(x, xStride)
			g.advance(y, yStride)
		})
	})
}
