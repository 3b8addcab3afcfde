package arch

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// bert embeds, and reranks if the file has a head that scores a text's first token.
func bert(b *builder) Outputs {
	stem := b.stem()
	x := b.embed().Add(b.lookup("position_embd", b.Context, b.Input(step.Positions)))
	if b.has("token_types.weight") {
		x = x.Add(b.lookup("token_types", anySize, b.Input(step.Segments)))
	}
	x = stem.layerNorm("token_embd_norm", x)
	for l := range b.layers() {
		q, k, v := l.project(x)
		x = l.layerNorm("attn_output_norm", l.attend(x, q, k, v))
		x = l.layerNorm("layer_output_norm", x.Add(l.feedForward(x, graph.Value.GELU)))
	}
	if !b.has("cls.output.weight") {
		return Outputs{Hidden: x}
	}
	first := pick(x, b.Input(step.Scored))
	if b.has("cls.weight") {
		first = stem.linear("cls", first, b.Width).Tanh()
	}
	return Outputs{Hidden: x, Logits: stem.linear("cls.output", first, 1)}
}
