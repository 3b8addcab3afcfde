package main

import "math"

// These are vec.StripSide and op.MaxCacheScale.
const stripSide, maxScale = 32, 512

// strips emits the kernels of a Q8_0 cache. Package vec says what each computes.
func (g *generator) strips() {
	g.kernel("quantizeBlock", "quantizeBlock", "func(codes []int32, x []float32) float32", g.quantizeBlock)
	for _, by := range []string{"Column", "Row"} {
		g.kernel("dequantize[By"+by+"]", "dequantizeBy"+by,
			"func(dst *float32, src *byte, spare *float32, strips, panelStride, stripStride, ahead int)", func() { g.dequantize(by == "Row") })
	}
}

func (g *generator) quantizeBlock() {
	codes, x := g.base("codes"), g.base("x")
	greater := func(x, y value) value { return g.binary(maxInts, x, y) } // so a NaN is the greatest of magnitudes
	peak := g.filled(1, 0)
	g.each(g.length("x"), 1, func(at cursor) { g.set(peak, greater(peak, g.abs(at.load(x)))) })
	scale := g.atMost(g.div(g.fold(peak, greater), g.float(math.MaxInt8)), g.float(maxScale))
	inverse := g.div(g.float(1), scale)
	g.each(g.length("x"), 1, func(at cursor) {
		code := g.mul(at.load(x), inverse)
		// Adding just under a half rounds ties away from zero, and nothing else wrongly.
		size := g.add(g.atMost(g.abs(code), g.float(math.MaxInt8)), g.float(math.Nextafter32(0.5, 0)))
		at.store(codes, g.unary(truncate, g.xor(size, g.sign(code))))
	})
	g.storeFloat(scale[0], locate(g.signature.Results().At(0)))
}

// dequantize keeps the scales of columns in registers, and those of rows in spare.
func (g *generator) dequantize(byRow bool) {
	const lineRows = cacheLine / stripSide
	dst, src, ahead, panelStride := g.integer("dst"), g.integer("src"), g.integer("ahead"), g.stride("panelStride")
	g.advance(ahead, src)
	g.repeat(g.integer("strips"), "strip", func() {
		g.prefetchLine(ahead)
		scales := g.takeHalves(src, stripSide)
		var rowScale register
		if byRow {
			g.put(g.integer("spare"), scales)
			rowScale = g.integer("spare")
		}
		panels := []register{g.copyWord(dst)}
		for len(panels) < stripSide/g.panelWidth {
			panels = append(panels, g.copyWord(panels[len(panels)-1]))
			g.advance(panels[len(panels)-1], panelStride)
		}
		g.repeat(g.number(stripSide/lineRows), "line", func() {
			g.prefetchLine(ahead)
			for range lineRows {
				factors := scales
				if byRow {
					factors = value{g.broadcastNext(rowScale)}
				}
				row := g.mul(g.takeCodes(src, stripSide), factors)
				for i, panel := range panels {
					g.put(panel, row[i*len(row)/len(panels):][:len(row)/len(panels)])
				}
			}
		})
		g.advance(dst, g.stride("stripStride"))
	})
}
