package arch

// phi3 covers Phi-3, Phi-3.5 and Phi-4. It is llama with joint matrices.
func phi3(b *builder) Outputs {
	x := b.embed()
	for l := range b.layers() {
		q, k, v := l.project(l.rmsNorm("attn_norm", x))
		x = l.attend(x, l.rotate(q), l.rotate(k), v)

		h, hidden := l.rmsNorm("ffn_norm", x), l.size(l.prefix+"ffn_up.weight", 0)/2
		gate := l.partOfLinear("ffn_up", h, 2*hidden, span(0, 0, hidden))
		up := l.partOfLinear("ffn_up", h, 2*hidden, span(0, hidden, hidden))
		x = x.Add(l.linear("ffn_down", gate.SiLU().Mul(up), b.Width))
	}
	return b.predict(b.stem().rmsNorm("output_norm", x))
}
