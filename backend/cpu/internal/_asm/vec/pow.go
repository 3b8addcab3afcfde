package main

import "math"

// A precise number is the sum of two floats, the second far smaller.
type precise struct{ high, low value }

// exactSum returns x + y with what its rounding loses. If x is not 0, y must be no greater in size.
func (g *generator) exactSum(x, y value) precise {
	sum := g.add(x, y)
	return precise{sum, g.add(g.sub(x, sum), y)}
}

// preciseLog gives the logarithm of a positive finite number 2^n × (1+f) to 1e-9 of
// itself, as n ln 2 + 2 atanh(s) with s = f/(2+f).
func (g *generator) preciseLog(x value) precise {
	const ln2Short = 0xb172p-16 // exact when multiplied by any n
	n, f := g.splitAnySize(x)
	divisor := g.exactSum(g.float(2), f)
	s := g.div(f, divisor.high)
	minusS := g.neg(s)
	sLow := g.div(g.fma(minusS, divisor.low, g.fma(minusS, divisor.high, f)), divisor.high)
	square := g.mul(s, s)
	series := g.mul(g.mul(s, square), g.polynomial(square, 2./3, 2./5, 2./7, 2./9, 2./11))
	sum := g.exactSum(g.mul(n, g.float(ln2Short)), g.add(s, s))
	rest := g.add(g.fma(n, g.float(math.Ln2-ln2Short), g.fma(sLow, g.fma(square, g.float(2), g.float(2)), sum.low)), series)
	return g.exactSum(sum.high, rest)
}

// pow is e^(y ln|x|), with C's special cases. The exponential magnifies an error in
// its argument up to a hundredfold, hence the precise logarithm. A square is exact.
func (g *generator) pow(x, y value) value {
	size := g.abs(x)
	log := g.preciseLog(size)
	log.high = g.logOfExtremes(size, log.high)
	high := g.mul(y, log.high)
	low := g.fma(y, log.low, g.fma(y, log.high, g.neg(high)))
	result := g.expOfSum(high, g.choose(g.compare(g.abs(high), less, g.float(128)), low, g.zero()))
	result = g.choose(g.compare(size, equal, g.float(1)), size, result)

	// From 2^24 up, every float is an even integer.
	small := g.choose(g.compare(g.float(1<<24), lessEqual, g.abs(y)), g.zero(), y)
	whole := g.unary(truncate, small)
	signed := g.xor(result, g.and(g.shifted(whole, 31), x))
	result = g.choose(g.compare(g.float(-inf), less, x), g.choose(g.compare(x, less, g.zero()), g.float(nan), result), result)
	result = g.choose(g.compare(g.unary(toFloat, whole), equal, small), signed, result)
	result = g.choose(g.compare(y, equal, g.float(2)), g.mul(x, x), result)
	return g.choose(g.compare(y, equal, g.zero()), g.float(1), result)
}
