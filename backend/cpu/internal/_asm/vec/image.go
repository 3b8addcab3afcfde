package main

import "fmt"

// images emits the kernels for images whose channels are last. A lane is a channel.
func (g *generator) images() {
	g.window("Weighted", 0, func(total value, x, weight func() value) value { return g.fma(x(), weight(), total) })
	g.window("Sum", 0, func(total value, x, _ func() value) value { return g.add(total, x()) })
	g.window("Max", -inf, func(total value, x, _ func() value) value { return g.max(total, x()) })

	const signature = "func(dst, x, residual *float32, dstStride, xStride, residualStride, pixels int, scale, shift []float32, floor float32)"
	g.kernel("finish", "finish", signature, func() {
		dst, x, residual, scale, shift := g.integer("dst"), g.integer("x"), g.integer("residual"), g.base("scale"), g.base("shift")
		dstStride, xStride, residualStride, floor := g.stride("dstStride"), g.stride("xStride"), g.stride("residualStride"), g.scalar("floor")
		g.repeat(g.integer("pixels"), "pixel", func() {
			g.each(g.length("scale"), lightUnroll, func(at cursor) {
				y := g.add(g.mul(at.load(x), at.load(scale)), at.load(shift))
				at.store(dst, g.atLeast(g.add(y, at.load(residual)), floor))
			})
			g.advance(dst, dstStride)
			g.advance(x, xStride)
			g.advance(residual, residualStride)
		})
	})

	g.winograd(2, g.spread2, g.gather2)
	g.winograd(4, g.spread4, g.gather4)
	g.oneAxis("signalInputTransform", g.spread4, false)
	g.oneAxis("signalOutputTransform", g.gather4, true)
}

// window emits the kernel that folds a rectangle of pixels into each of a row of
// pixels. Its steps are in bytes, and stay on the stack for want of registers.
func (g *generator) window(kind string, neutral float32, fold func(total value, x, weight func() value) value) {
	const signature = "func(dst, x, weights *float32, pixels, channels, rows, columns, pixelStep, rowStep, columnStep, weightRowStep int)"
	advance := func(pointer register, step string) { g.advanceBy(pointer, g.parameter(step)) }
	g.kernel("windows[Window"+kind+"]", "window"+kind, signature, func() {
		dst, x, pixelBytes := g.integer("dst"), g.integer("x"), g.stride("channels")
		g.repeat(g.integer("pixels"), "pixel", func() {
			g.each(g.integer("channels"), lightUnroll, func(at cursor) {
				total := g.filled(at.width, neutral)
				xRow, weightRow := g.copyWord(x), g.integer("weights")
				g.repeat(g.integer("rows"), "row", func() {
					tap, weight := g.copyWord(xRow), g.copyWord(weightRow)
					g.repeat(g.integer("columns"), "tap", func() {
						g.set(total, fold(total, func() value { return at.load(tap) }, func() value { return at.load(weight) }))
						advance(tap, "columnStep")
						g.advance(weight, pixelBytes)
					})
					advance(xRow, "rowStep")
					advance(weightRow, "weightRowStep")
				})
				at.store(dst, total)
			})
			advance(x, "pixelStep")
			g.advance(dst, pixelBytes)
		})
	})
}

// A transform is one of Winograd's, along one axis.
type transform func(x []value) []value

// winograd emits the two transforms of F(size×size, 3×3).
func (g *generator) winograd(size int, inputTransform, outputTransform transform) {
	const signature = "func(dst, src *float32, dstRow, dstColumn, srcRow, srcColumn, channels int) float32"
	g.kernel(fmt.Sprintf("inputTransform[%d]", size), fmt.Sprint("inputTransform", size), signature, func() { g.bothAxes(inputTransform, size+2, false) })
	g.kernel(fmt.Sprintf("outputTransform[%d]", size), fmt.Sprint("outputTransform", size), signature, func() { g.bothAxes(outputTransform, size+2, true) })
}

// bothAxes applies f to the columns of a square of pixels, which it keeps on the
// stack, and then to the rows of that. It returns 0 or, if it is asked to watch
// and a result is not finite, NaN.
func (g *generator) bothAxes(f transform, side int, watch bool) {
	dstRow, dstColumn, srcRow, srcColumn := g.stride("dstRow"), g.stride("dstColumn"), g.stride("srcRow"), g.stride("srcColumn")
	put, get := g.stack(side * side)
	alarm := g.filled(1, 0)
	g.each(g.integer("channels"), 1, func(at cursor) {
		line, x, rows := g.integer("src"), make([]value, side), 0
		for column := range side {
			pixel := g.copyWord(line)
			for row := range side {
				x[row] = at.load(pixel)
				g.advance(pixel, srcRow)
			}
			y := f(x)
			for row, v := range y {
				put(row*side+column, v[0])
			}
			g.advance(line, srcColumn)
			rows = len(y)
		}
		line = g.integer("dst")
		for row := range rows {
			for column := range side {
				x[column] = value{get(row*side + column)}
			}
			g.storeResults(at, g.copyWord(line), dstColumn, f(x), alarm, watch)
			g.advance(line, dstRow)
		}
	})
	g.returnFolded(alarm, g.add)
}

// oneAxis emits the kernel that applies a transform of F(4, 3) to each of some rows of six pixels.
// It returns what bothAxes does.
func (g *generator) oneAxis(name string, f transform, watch bool) {
	const signature = "func(dst, src *float32, dstRow, dstColumn, srcRow, srcColumn, rows, channels int) float32"
	g.kernel(name, name, signature, func() {
		dst, dstColumn, src, srcColumn, alarm := g.integer("dst"), g.stride("dstColumn"), g.integer("src"), g.stride("srcColumn"), g.filled(1, 0)
		g.repeat(g.integer("rows"), "row", func() {
			g.each(g.integer("channels"), 1, func(at cursor) {
				x, pixel := make([]value, 6), g.copyWord(src)
				for i := range x {
					x[i] = at.load(pixel)
					g.advance(pixel, srcColumn)
				}
				g.storeResults(at, g.copyWord(dst), dstColumn, f(x), alarm, watch)
			})
			g.advance(dst, g.stride("dstRow"))
			g.advance(src, g.stride("srcRow"))
		})
		g.returnFolded(alarm, g.add)
	})
}

// storeResults stores a row of pixels and, if it is to watch, makes the alarm NaN unless they are finite.
func (g *generator) storeResults(at cursor, pixel, step register, results []value, alarm value, watch bool) {
	var total value
	for _, y := range results {
		at.store(pixel, y)
		g.advance(pixel, step)
		total = append(total, y...)
	}
	if watch {
		sum := halve(total, 1, g.add)
		g.set(alarm, g.add(alarm, g.sub(sum, sum)))
	}
}

// The transforms below are the matrices that package vec derives from its points,
// with each pair of points ±p sharing its even and its odd terms.
const near, far = 0.625, 1.5

func (g *generator) spread2(d []value) []value {
	return []value{g.sub(d[2], d[0]), g.add(d[2], d[1]), g.sub(d[2], d[1]), g.sub(d[3], d[1])}
}

func (g *generator) gather2(m []value) []value {
	return []value{g.add(m[0], g.add(m[1], m[2])), g.add(g.sub(m[1], m[2]), m[3])}
}

// axpy returns a × x + y.
func (g *generator) axpy(a float32, x, y value) value {
	return value{g.horner(g.float(a)[0], x[0], y[0])}
}

func (g *generator) spread4(d []value) []value {
	end := func(d []value) value { return g.axpy(near*near*far*far, d[0], g.axpy(-near*near-far*far, d[2], d[4])) }
	first, last := end(d), end(d[1:])
	pair := func(p, other float32) (plus, minus value) {
		even, odd := g.axpy(-other*other, d[2], d[4]), g.axpy(-other*other, d[1], d[3])
		return g.axpy(p, odd, even), g.axpy(-p, odd, even)
	}
	plusNear, minusNear := pair(near, far)
	plusFar, minusFar := pair(far, near)
	return []value{first, plusNear, minusNear, plusFar, minusFar, last}
}

func (g *generator) gather4(m []value) []value {
	evenNear, oddNear, evenFar, oddFar := g.add(m[1], m[2]), g.sub(m[1], m[2]), g.add(m[3], m[4]), g.sub(m[3], m[4])
	return []value{
		g.add(g.add(m[0], evenNear), evenFar),
		g.axpy(near, oddNear, g.mul(oddFar, g.float(far))),
		g.axpy(near*near, evenNear, g.mul(evenFar, g.float(far*far))),
		g.axpy(near*near*near, oddNear, g.axpy(far*far*far, oddFar, m[5])),
	}
}
