package arch

import "github.com/heddle/heddle/graph"

// qwen2 covers Qwen 1.5, 2 and 2.5.
func qwen2(b *builder) Outputs {
	rotate := b.rotation(halves)
	return llamaLike(b, func(_ layer, q, k graph.Value) (graph.Value, graph.Value) {
		return rotate(q), rotate(k)
	})
}

// qwen3 normalizes each head before it turns.
func qwen3(b *builder) Outputs {
	rotate := b.rotation(halves)
	return llamaLike(b, func(l layer, q, k graph.Value) (graph.Value, graph.Value) {
		return rotate(l.rmsNorm("attn_q_norm", q)), rotate(l.rmsNorm("attn_k_norm", k))
	})
}
