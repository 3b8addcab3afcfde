package main

import "math"

// The polynomials here are minimax fits. Each comment gives the fit's range and
// its error before rounding.

const (
	// rounder is a float whose last bit is worth 1. Adding it rounds a small
	// number to an integer, and leaves that integer in the low bits.
	rounder = 3 << 22

	mantissaBits = 23
	exponentBias = 127

	ln2High = 0xb17218p-24 // the nearest float32
	ln2Low  = math.Ln2 - ln2High
)

// quickExp gives e^x for x up to 89, as 2^n × e^r with |r| ≤ ln(2)/2. It is 0
// below -87.7, and +Inf above 88.4, a little early. The fit is good to 9e-8,
// and the one-step reduction adds 3e-9 × |x|.
func (g *generator) quickExp(x value) value {
	x = g.atLeast(x, g.float(-88))
	offset := g.float(rounder + exponentBias)
	biased := g.fma(x, g.float(math.Log2E), offset)
	r := g.fma(g.sub(biased, offset), g.float(-ln2High), x)
	scale := g.shifted(biased, mantissaBits)
	return g.mul(scale, g.polynomial(r, 1, 0.999999702, 0.499991506, 0.166676357, 0.0418979302, 0.00829031505))
}

// exp is good to 3e-9 over the whole range. It applies 2^n in two halves, so that
// results overflow and turn subnormal where they should.
func (g *generator) exp(x value) value { return g.expOfSum(x, nil) }

// expOfSum is exp of x plus an optional, small correction.
func (g *generator) expOfSum(x, correction value) value {
	x = g.atMost(g.atLeast(x, g.float(-105)), g.float(89))
	n := g.unary(round, g.mul(x, g.float(math.Log2E)))
	whole := g.unary(toFloat, n)
	r := g.fma(whole, g.float(-ln2Low), g.fma(whole, g.float(-ln2High), x))
	if correction != nil {
		r = g.add(r, correction)
	}
	y := g.polynomial(r, 1, 1, 0.49999994, 0.166665211, 0.041668389, 0.00836871006, 0.00138146128)
	half := g.shifted(n, -1)
	for _, power := range []value{half, g.binary(subInts, n, half)} {
		y = g.mul(y, g.shifted(g.binary(addInts, power, g.bits(exponentBias)), mantissaBits))
	}
	return y
}

// split writes a positive normal number as 2^n × (1+f), with 1+f between √½ and √2.
func (g *generator) split(x value) (n, f value) {
	exponent := g.shifted(g.binary(subInts, x, g.float(math.Sqrt2/2)), -mantissaBits)
	f = g.sub(g.binary(subInts, x, g.shifted(exponent, mantissaBits)), g.float(1))
	return g.unary(toFloat, exponent), f
}

// splitAnySize is split for subnormal numbers too.
func (g *generator) splitAnySize(x value) (n, f value) {
	subnormal := g.compare(x, less, g.float(0x1p-126))
	n, f = g.split(g.choose(subnormal, g.mul(x, g.float(1<<mantissaBits)), x))
	return g.choose(subnormal, g.sub(n, g.float(mantissaBits)), n), f
}

// logOfSplit gives the logarithm of 2^n × (1+f). The fit is good to 4e-9.
func (g *generator) logOfSplit(n, f value) value {
	y := g.polynomial(f, -0.499999881, 0.333333254, -0.250015825, 0.200019747,
		-0.166090816, 0.141818136, -0.132429853, 0.129044935, -0.0762185603)
	return g.fma(n, g.float(ln2High), g.fma(g.mul(f, y), f, f))
}

// logOfExtremes mends a logarithm of x where x is 0, +Inf or NaN.
func (g *generator) logOfExtremes(x, log value) value {
	return g.choose(g.compare(x, equal, g.zero()), g.float(-inf), g.choose(g.compare(x, less, g.float(inf)), log, x))
}

func (g *generator) log(x value) value {
	y := g.logOfExtremes(x, g.logOfSplit(g.splitAnySize(x)))
	return g.choose(g.compare(x, less, g.zero()), g.float(nan), y)
}

// sine gives sin(x), or cos(x), as ±sin(r), where r is x less the nearest whole,
// or half, multiple of π. It holds for |x| < 2^23; the fit is good to 7e-9 for |r| ≤ 1.58.
func (g *generator) sine(x value, cosine bool) value {
	const (
		piHigh   = 0xc90fdbp-22
		piMiddle = -0xbbbd2ep-47
		piLow    = math.Pi - piHigh - piMiddle
	)
	multiple := func(rounded value) value {
		n := g.sub(rounded, g.float(rounder))
		if cosine {
			n = g.sub(n, g.float(0.5))
		}
		return n
	}
	reduce := func(n value, parts ...float32) value {
		r := x
		for _, part := range parts {
			r = g.fma(n, g.float(-part), r)
		}
		return r
	}
	// The first guess at a large multiple may be off by one, which what it leaves corrects.
	rounded := g.fma(x, g.float(1/math.Pi), g.float(rounder))
	rounded = g.fma(reduce(multiple(rounded), piHigh, piMiddle), g.float(1/math.Pi), rounded)
	r := reduce(multiple(rounded), piHigh, piMiddle, piLow)
	r = g.xor(r, g.shifted(rounded, 31))
	square := g.mul(r, r)
	return g.mul(r, g.polynomial(square, 1, -0.166666597, 0.00833305623, -0.00019808847, 2.60402385e-06))
}

// onePlusExp gives 1 + e^x, which is 1/sigmoid(-x).
func (g *generator) onePlusExp(x value) value {
	return g.add(g.quickExp(g.atMost(x, g.float(89))), g.float(1))
}

func (g *generator) sigmoid(x value) value { return g.div(g.float(1), g.onePlusExp(g.neg(x))) }
func (g *generator) silu(x value) value    { return g.div(x, g.onePlusExp(g.neg(x))) }

func (g *generator) geluTanh(x value) value {
	const slope = -2 * math.Sqrt2 / math.SqrtPi
	return g.div(x, g.onePlusExp(g.mul(x, g.polynomial(g.mul(x, x), slope, slope*0.044715))))
}

// normalTail gives the normal distribution's probability above x, which is not
// negative. Its logarithm is close to a polynomial. The fit is good to 2e-7 in
// GELU, and falls steadily beyond its range of x ≤ 6.
func (g *generator) normalTail(x value) value {
	return g.quickExp(g.polynomial(x, -0.693146944, -0.797897518, -0.31820485, -0.036657989,
		0.00526675116, -0.000362209248, -2.57046649e-05, 7.11969233e-06, -4.08320005e-07))
}

func (g *generator) gelu(x value) value {
	tail := g.normalTail(g.abs(x))
	return g.mul(x, g.choose(g.compare(x, less, g.zero()), tail, g.sub(g.float(1), tail)))
}

// erf uses its Taylor series below 1, where 1 - 2·tail would lose digits.
func (g *generator) erf(x value) value {
	const k = 2 / math.SqrtPi
	size := g.abs(x)
	far := g.fma(g.normalTail(g.mul(size, g.float(math.Sqrt2))), g.float(-2), g.float(1))
	near := g.mul(size, g.polynomial(g.mul(x, x), k, -k/3, k/10, -k/42, k/216, -k/1320, k/9360, -k/75600, k/685440, -k/6894720))
	return g.xor(g.choose(g.compare(size, less, g.float(1)), near, far), g.sign(x))
}

// atan uses formula 4.4.49 of Abramowitz and Stegun, good to 2e-8 up to 1, on |x| or its reciprocal.
func (g *generator) atan(x value) value {
	size := g.abs(x)
	steep := g.compare(g.float(1), less, size)
	t := g.choose(steep, g.div(g.float(1), size), size)
	y := g.mul(t, g.polynomial(g.mul(t, t), 1, -0.3333314528, 0.1999355085, -0.1420889944, 0.1065626393,
		-0.0752896400, 0.0429096138, -0.0161657367, 0.0028662257))
	return g.xor(g.choose(steep, g.sub(g.float(math.Pi/2), y), y), g.sign(x))
}

// nearest rounds to an integer by adding 2²³, from which on every float is one.
func (g *generator) nearest(x value) value {
	size, whole := g.abs(x), g.float(1<<mantissaBits)
	return g.choose(g.compare(size, less, whole), g.xor(g.sub(g.add(size, whole), whole), g.sign(x)), x)
}

func (g *generator) floor(x value) value {
	y := g.nearest(x)
	return g.choose(g.compare(x, less, y), g.sub(y, g.float(1)), y)
}

// tanh uses a fit, good to 4e-8, below 0.55, where 1 - 2/(1 + e^2x) would cancel.
func (g *generator) tanh(x value) value {
	size := g.abs(x)
	far := g.sub(g.float(1), g.div(g.float(2), g.onePlusExp(g.add(size, size))))
	near := g.mul(size, g.polynomial(g.mul(x, x), 1, -0.333329588, 0.133209422, -0.0526841469, 0.0164587628))
	return g.xor(g.choose(g.compare(size, less, g.float(0.55)), near, far), g.sign(x))
}

// softplus is max(x, 0) + log(1 + e^-|x|). What the inner sum rounds away is
// added back by the logarithm's slope.
func (g *generator) softplus(x value) value {
	small := g.quickExp(g.neg(g.abs(x)))
	sum := g.add(small, g.float(1))
	lost := g.div(g.sub(small, g.sub(sum, g.float(1))), sum)
	return g.add(g.add(g.logOfSplit(g.split(sum)), lost), g.atLeast(x, g.zero()))
}

// toInt mends x86's answer, the least integer, for NaN and overflow.
func (g *generator) toInt(x value) value {
	y := g.unary(truncate, x)
	y = g.choose(g.compare(g.float(1<<31), lessEqual, x), g.bits(math.MaxInt32), y)
	return g.choose(g.compare(x, equal, x), y, g.zero())
}
