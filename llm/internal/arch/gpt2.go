package arch

import "github.com/heddle/heddle/graph"

func gpt2(b *builder) Outputs {
	x := b.lookup("token_embd", b.Vocabulary, b.Tokens).Add(b.lookup("position_embd", b.Context, b.Positions))
	for l := range b.layers() {
		q, k, v := l.project(l.layerNorm("attn_norm", x))
		x = l.attend(x, q, k, v)
		x = x.Add(l.feedForward(l.layerNorm("ffn_norm", x), graph.Value.GELUTanh))
	}
	return b.predict(b.stem().layerNorm("output_norm", x))
}
