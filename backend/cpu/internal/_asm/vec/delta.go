package main

// deltaRule emits one step of the gated delta rule, for some columns of a state.
//
// A lane is a column, so nothing is summed across lanes. The first pass over the
// rows multiplies them by both the key and the query, in 2 × 4 registers: enough
// independent sums for two FMA units. The second pass writes the new state, with
// the correction in 4 registers. Each takes two arithmetic instructions a vector.
func (g *generator) deltaRule() {
	g.kernel("delta", "delta", "func(state *float32, value, query, key []float32, decay, rate, overlap float32)", func() {
		values, rowBytes := g.base("value"), g.length("value")
		g.shiftWord(rowBytes, 2)
		eachRow := func(body func(row register, key value)) {
			row, keys := g.integer("state"), g.base("key")
			g.repeat(g.length("key"), "row", func() {
				body(row, value{g.broadcastNext(keys)})
				g.advance(row, rowBytes)
			})
		}
		g.each(g.length("value"), lightUnroll, func(at cursor) {
			recalled, answer, queries := g.filled(at.width, 0), g.filled(at.width, 0), g.base("query")
			eachRow(func(row register, key value) {
				state := at.load(row)
				g.addProduct(recalled, state, key)
				g.addProduct(answer, state, value{g.broadcastNext(queries)})
			})

			decay := g.scalar("decay")
			recalled = g.mul(recalled, decay)
			correction := g.mul(g.sub(at.load(values), recalled), g.scalar("rate"))
			answer = g.mul(answer, decay)
			g.addProduct(answer, correction, g.scalar("overlap"))
			at.store(values, answer)

			eachRow(func(row register, key value) {
				state := g.mul(at.load(row), decay)
				g.addProduct(state, correction, key)
				at.store(row, state)
			})
		})
	})
}
