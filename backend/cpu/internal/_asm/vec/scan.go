package main

// selectiveScan emits one step of Mamba-2, for some columns of a state. A lane is a column, and
// one pass over the rows writes each and adds it to the answer, in three instructions a vector.
func (g *generator) selectiveScan() {
	g.kernel("scan", "scan", "func(state *float32, y, x, b, c []float32, decay, step, skip float32)", func() {
		ys, xs, rowBytes := g.base("y"), g.base("x"), g.length("y")
		g.shiftWord(rowBytes, 2)
		g.each(g.length("y"), lightUnroll, func(at cursor) {
			x := at.load(xs)
			answer, input, decay := g.filled(at.width, 0), g.mul(x, g.scalar("step")), g.scalar("decay")
			g.addProduct(answer, x, g.scalar("skip"))
			row, b, c := g.integer("state"), g.base("b"), g.base("c")
			g.repeat(g.length("b"), "row", func() {
				state := g.mul(at.load(row), decay)
				g.addProduct(state, input, value{g.broadcastNext(b)})
				at.store(row, state)
				g.addProduct(answer, state, value{g.broadcastNext(c)})
				g.advance(row, rowBytes)
			})
			at.store(ys, answer)
		})
	})
}
