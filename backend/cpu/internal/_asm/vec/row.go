package main

// rows emits the reductions, and the passes that norms and softmax are made of.
// Package vec says what each computes.
func (g *generator) rows() {
	fold := func(name string, neutral float32, combine func(x, y value) value) {
		g.kernel(name, name, "func(x []float32) float32", func() {
			x := g.base("x")
			g.reduce(g.length("x"), lightUnroll, neutral, combine, func(at cursor) value { return at.load(x) })
		})
	}
	fold("sum", 0, g.add)
	fold("greatest", -inf, g.max)
	fold("least", inf, g.min)

	g.kernel("squares", "squares", "func(x []float32, centre float32) float32", func() {
		x, centre := g.base("x"), g.scalar("centre")
		g.reduce(g.length("x"), lightUnroll, 0, g.add, func(at cursor) value {
			offset := g.sub(at.load(x), centre)
			return g.mul(offset, offset)
		})
	})
	g.kernel("dot", "dot", "func(x, y []float32) float32", func() {
		x, y := g.base("x"), g.base("y")
		g.reduce(g.length("x"), lightUnroll, 0, g.add, func(at cursor) value { return g.mul(at.load(x), at.load(y)) })
	})
	g.kernel("expSum", "expSum", "func(dst, x []float32, greatest float32) float32", func() {
		dst, x, greatest := g.base("dst"), g.base("x"), g.scalar("greatest")
		g.reduce(g.length("dst"), 1, 0, g.add, func(at cursor) value {
			weight := g.quickExp(g.sub(at.load(x), greatest))
			at.store(dst, weight)
			return weight
		})
	})
	g.kernel("affine", "affine", "func(dst, x []float32, centre, scale, shift float32)", func() {
		dst, x, centre, scale, shift := g.base("dst"), g.base("x"), g.scalar("centre"), g.scalar("scale"), g.scalar("shift")
		g.each(g.length("dst"), lightUnroll, func(at cursor) { at.store(dst, g.fma(g.sub(at.load(x), centre), scale, shift)) })
	})
	g.kernel("scaleRows", "scaleRows", "func(dst, x *float32, scales []float32, dstStride, xStride, columns int)", func() {
		dst, x, scales, dstStride, xStride := g.integer("dst"), g.integer("x"), g.base("scales"), g.stride("dstStride"), g.stride("xStride")
		g.repeat(g.length("scales"), "row", func() {
			scale := value{g.broadcastNext(scales)}
			g.each(g.integer("columns"), lightUnroll, func(at cursor) { at.store(dst, g.mul(at.load(x), scale)) })
			g.advance(dst, dstStride)
			g.advance(x, xStride)
		})
	})
	g.kernel("weigh", "weigh", "func(dst, x, weight []float32, scale float32)", func() {
		dst, x, weight, scale := g.base("dst"), g.base("x"), g.base("weight"), g.scalar("scale")
		g.each(g.length("dst"), lightUnroll, func(at cursor) { at.store(dst, g.mul(g.mul(at.load(x), scale), at.load(weight))) })
	})
	g.kernel("mulAdd", "mulAdd", "func(dst, x, y, z []float32)", func() {
		dst, x, y, z := g.base("dst"), g.base("x"), g.base("y"), g.base("z")
		g.each(g.length("dst"), g.heavyUnroll(), func(at cursor) { at.store(dst, g.fma(at.load(x), at.load(y), at.load(z))) })
	})
	g.kernel("mix", "mix", "func(dst, x, y []float32, xShare, yShare float32)", func() {
		dst, x, y, xShare, yShare := g.base("dst"), g.base("x"), g.base("y"), g.scalar("xShare"), g.scalar("yShare")
		g.each(g.length("dst"), lightUnroll, func(at cursor) {
			scaled := g.mul(at.load(x), xShare)
			at.store(dst, g.fma(at.load(y), yShare, scaled))
		})
	})
}

// rotations emits RoPE's two kernels. Each takes its cosines and sines in the
// order of the elements that they turn.
func (g *generator) rotations() {
	const signature = "func(dst, x, cosSin []float32)"
	g.kernel("rotatePairs", "rotatePairs", signature, func() {
		dst, x, cosSin := g.base("dst"), g.base("x"), g.base("cosSin")
		g.each(g.length("cosSin"), 1, func(at cursor) {
			pairs, turn := at.load(x), at.load(cosSin)
			swaps := g.swaps()
			partners := g.xor(value{swaps[len(swaps)-1](pairs[0])}, value{g.constant(signBit, 0)})
			at.store(dst, g.fma(pairs, g.unary(copyEven, turn), g.mul(partners, g.unary(copyOdd, turn))))
		})
	})
	g.kernel("rotateHalves", "rotateHalves", signature, func() {
		pairs := g.length("cosSin")
		g.shiftWord(pairs, -1)
		bytes := g.copyWord(pairs)
		g.shiftWord(bytes, 2)
		halves := func(slice string) (first, second register) {
			first, second = g.base(slice), g.base(slice)
			g.advance(second, bytes)
			return first, second
		}
		dstA, dstB := halves("dst")
		xA, xB := halves("x")
		cosines, sines := halves("cosSin")
		g.each(pairs, 1, func(at cursor) {
			a, b, cos, sin := at.load(xA), at.load(xB), at.load(cosines), at.load(sines)
			at.store(dstA, g.fma(a, cos, g.neg(g.mul(b, sin))))
			at.store(dstB, g.fma(b, cos, g.mul(a, sin)))
		})
	})
}
