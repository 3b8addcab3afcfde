package arch

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

func gpt2(b *builder) Outputs {
	x := b.embed().Add(b.lookup("position_embd", b.Context, b.Input(step.Positions)))
	for l := range b.layers() {
		q, k, v := l.project(l.layerNorm("attn_norm", x))
		x = l.attend(x, q, k, v)
		x = x.Add(l.feedForward(l.layerNorm("ffn_norm", x), graph.Value.GELUTanh))
	}
	return b.predict(b.stem().layerNorm("output_norm", x))
}
