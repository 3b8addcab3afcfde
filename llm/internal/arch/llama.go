package arch

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

// llama covers Llama 2 and 3, SmolLM, Mistral, Mixtral, and Qwen 1.5 to 2.5.
func llama(b *builder) Outputs {
	return llamaLike(b, func(l layer, q, k graph.Value) (graph.Value, graph.Value) {
		return l.rotate(q), l.rotate(k)
	})
}

// qwen3 normalizes each head before it turns.
func qwen3(b *builder) Outputs { return llamaLike(b, layer.normalizeAndRotate) }

func (l layer) normalizeAndRotate(q, k graph.Value) (graph.Value, graph.Value) {
	return l.rotate(l.rmsNorm("attn_q_norm", q)), l.rotate(l.rmsNorm("attn_k_norm", k))
}

func readMistral3(k *keys, m *Model) {
	readOneWindow(k, m)
	m.temperature = k.optional("attention.temperature_scale")
}

// mistral3 sharpens attention a step each time a sequence outgrows its original context.
func mistral3(b *builder) Outputs {
	original := b.attention[0].rope.original
	if b.temperature == 0 || b.Longest <= original {
		return llama(b)
	}
	// The half keeps the quotient clear of whole numbers, where rounding would matter.
	steps := b.Input(step.Positions).Cast(tensor.F32).Add(b.g.Scalar(0.5)).Scale(1 / float32(original)).Cast(tensor.I32)
	one := b.g.Scalar(1)
	sharpness := steps.Cast(tensor.F32).Add(one).Log().Scale(b.temperature).Add(one).Reshape(-1, 1, 1)
	return llamaLike(b, func(l layer, q, k graph.Value) (graph.Value, graph.Value) {
		return l.rotate(q.Mul(sharpness)), l.rotate(k)
	})
}

// llamaLike is the decoder of families that differ only in how they place heads.
func llamaLike(b *builder, place func(l layer, q, k graph.Value) (graph.Value, graph.Value)) Outputs {
	x := b.embed()
	for l := range b.layers() {
		q, k, v := l.project(l.rmsNorm("attn_norm", x))
		q, k = place(l, q, k)
		x = l.attend(x, q, k, v)
		if h := l.rmsNorm("ffn_norm", x); b.Experts > 0 {
			x = x.Add(l.mixture(h, graph.GateSiLU))
		} else {
			x = x.Add(l.gatedFeedForward("", h, graph.Value.SiLU))
		}
	}
	return b.predict(b.stem().rmsNorm("output_norm", x))
}
