package main

import (
	"math"

	"github.com/mmcloughlin/avo/gotypes"
)

// A value is a few vectors that go through the same instructions side by side,
// which hides their latency. A value of one vector, such as a constant, pairs
// with each vector of a wider one.
type value []register

func (v value) at(i int) register { return v[i%len(v)] }

// A condition has a truth value for each lane of a value.
type condition value

var inf, nan = float32(math.Inf(1)), float32(math.NaN())

// produce returns a value as wide as the widest operand.
func produce(vector func(i int) register, operands ...value) (result value) {
	for _, v := range operands {
		for len(result) < len(v) {
			result = append(result, vector(len(result)))
		}
	}
	return result
}

func (g *generator) unary(o operation, x value) value {
	return produce(func(i int) register { return g.apply(o, x[i]) }, x)
}

func (g *generator) binary(o operation, x, y value) value {
	return produce(func(i int) register { return g.apply(o, x.at(i), y.at(i)) }, x, y)
}

func (g *generator) shifted(x value, left int) value {
	return produce(func(i int) register { return g.shift(x[i], left) }, x)
}

func (g *generator) bits(x uint32) value   { return value{g.constant(x, x)} }
func (g *generator) float(x float32) value { return g.bits(math.Float32bits(x)) }
func (g *generator) zero() value           { return g.bits(0) }

// filled is a constant with vectors of its own, which may be overwritten.
func (g *generator) filled(width int, x float32) value {
	return produce(func(int) register { return g.variable(math.Float32bits(x)) }, make(value, width))
}

func (g *generator) add(x, y value) value { return g.binary(addOp, x, y) }
func (g *generator) sub(x, y value) value { return g.binary(subOp, x, y) }
func (g *generator) mul(x, y value) value { return g.binary(mulOp, x, y) }
func (g *generator) div(x, y value) value { return g.binary(divOp, x, y) }
func (g *generator) and(x, y value) value { return g.binary(andOp, x, y) }
func (g *generator) xor(x, y value) value { return g.binary(xorOp, x, y) }

const signBit = 1 << 31

func (g *generator) neg(x value) value  { return g.xor(x, g.bits(signBit)) }
func (g *generator) abs(x value) value  { return g.and(x, g.bits(signBit-1)) }
func (g *generator) sign(x value) value { return g.and(x, g.bits(signBit)) }

// atLeast and atMost clamp x, and let its NaN through.
func (g *generator) atLeast(x, bound value) value { return g.binary(maxOp, bound, x) }
func (g *generator) atMost(x, bound value) value  { return g.binary(minOp, bound, x) }

// max and min give NaN if either operand is NaN.
func (g *generator) max(x, y value) value {
	return produce(func(i int) register { return g.extreme(maxOp, x.at(i), y.at(i)) }, x, y)
}

func (g *generator) min(x, y value) value {
	return produce(func(i int) register { return g.extreme(minOp, x.at(i), y.at(i)) }, x, y)
}

// fma returns x × y + z, rounded once.
func (g *generator) fma(x, y, z value) value {
	return produce(func(i int) register { return g.mulAdd(x.at(i), y.at(i), z.at(i)) }, x, y, z)
}

// addProduct adds x × y to sum in place, with one rounding.
func (g *generator) addProduct(sum, x, y value) {
	for i, v := range sum {
		g.accumulate(v, x.at(i), y.at(i))
	}
}

// polynomial takes its coefficients from the constant term up.
func (g *generator) polynomial(x value, coefficients ...float32) value {
	last := len(coefficients) - 1
	sum := g.filled(len(x), coefficients[last])
	for c := last - 1; c >= 0; c-- {
		term := g.float(coefficients[c])
		sum = produce(func(i int) register { return g.horner(sum[i], x[i], term[0]) }, x)
	}
	return sum
}

// set overwrites a value that lives across the turns of a loop. A narrower src
// changes only its first vectors.
func (g *generator) set(dst, src value) {
	for i, v := range src {
		g.move(dst[i], v)
	}
}

func (g *generator) compare(x value, p predicate, y value) condition {
	return condition(produce(func(i int) register { return g.test(p, x.at(i), y.at(i)) }, x, y))
}

func (g *generator) choose(c condition, yes, no value) value {
	return produce(func(i int) register { return g.blend(c[i], yes.at(i), no.at(i)) }, value(c))
}

func (c cursor) load(array register) value {
	return produce(func(i int) register { return c.loadVector(array, i) }, make(value, c.width))
}

func (c cursor) store(array register, x value) {
	for i := range c.width {
		c.storeVector(array, i, x.at(i))
	}
}

// halve combines the vectors of x in pairs until there are no more than width.
func halve(x value, width int, combine func(x, y value) value) value {
	for len(x) > width {
		x = combine(x[:len(x)/2], x[len(x)/2:])
	}
	return x
}

// fold combines all lanes of x, in a fixed order, into every lane of one vector.
func (g *generator) fold(x value, combine func(x, y value) value) value {
	x = halve(x, 1, combine)
	for _, swap := range g.swaps() {
		x = combine(x, value{swap(x[0])})
	}
	return x
}

// returnFolded makes that the function's result.
func (g *generator) returnFolded(x value, combine func(x, y value) value) {
	g.storeFloat(g.fold(x, combine)[0], locate(g.signature.Results().At(0)))
}

// reduce folds term over n elements, in width vectors of partial results, and
// returns the result from the function.
func (g *generator) reduce(n register, width int, neutral float32, combine func(x, y value) value, term func(cursor) value) {
	partial := g.filled(width, neutral)
	g.each(n, lightUnroll, func(at cursor) {
		x := halve(term(at), width, combine)
		if at.valid != nil {
			x = g.choose(condition{at.valid}, x, g.float(neutral))
		}
		g.set(partial, combine(partial[:len(x)], x))
	})
	g.returnFolded(partial, combine)
}

func locate(c gotypes.Component) argument {
	basic, err := c.Resolve()
	check(err)
	return basic.Addr
}

func (g *generator) parameter(name string) argument { return locate(g.signature.Params().Lookup(name)) }

func (g *generator) base(slice string) register {
	return g.word(locate(g.signature.Params().Lookup(slice).Base()))
}

func (g *generator) length(slice string) register {
	return g.word(locate(g.signature.Params().Lookup(slice).Len()))
}

func (g *generator) integer(name string) register { return g.word(g.parameter(name)) }
func (g *generator) scalar(name string) value     { return value{g.broadcast(g.parameter(name))} }

// stride loads a parameter that counts float32s, as bytes.
func (g *generator) stride(name string) register {
	bytes := g.integer(name)
	g.shiftWord(bytes, 2)
	return bytes
}
