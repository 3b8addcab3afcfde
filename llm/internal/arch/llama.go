package arch

import "github.com/heddle/heddle/graph"

// llama covers Llama 2 and 3, SmolLM and their kin. Converters reorder its queries
// and keys so that neighbours turn together.
func llama(b *builder) Outputs {
	rotate := b.rotation(neighbours)
	return llamaLike(b, func(_ layer, q, k graph.Value) (graph.Value, graph.Value) {
		return rotate(q), rotate(k)
	})
}

// llamaLike is the decoder of families that differ only in how they place heads.
func llamaLike(b *builder, place func(l layer, q, k graph.Value) (graph.Value, graph.Value)) Outputs {
	x := b.lookup("token_embd", b.Vocabulary, b.Tokens)
	for l := range b.layers() {
		q, k, v := l.heads(l.rmsNorm("attn_norm", x))
		q, k = place(l, q, k)
		x = l.attend(x, q, k, v)
		x = x.Add(l.gatedFeedForward(l.rmsNorm("ffn_norm", x), graph.Value.SiLU))
	}
	return b.predict(b.stem().rmsNorm("output_norm", x))
}
