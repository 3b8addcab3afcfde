// Package llama covers Llama 2 and 3, SmolLM, Mistral and Mixtral. Its decoder also
// serves the families that differ only in what they do to queries and keys.
package llama

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

var Family = model.Family{
	Architectures: []string{"llama"},
	RoPE:          model.Interleaved,
	Read: func(k *model.Keys) model.Definition {
		k.ReadUniformWindow()
		return Decoder{Permuted: true}
	},
	Formats: formats,
	Tiny: []model.Example{
		{Name: "llama"},
		{Name: "mistral", Keys: func(model.Sizes) map[string]any { return map[string]any{"attention.sliding_window": model.TinyWindow} }},
		{Name: "mixtral", Sizes: model.Sizes{Experts: 4}},
	},
	// Llama 3.2 1B, Llama 3.1 8B and 70B, and small ones for tests. With "-h" and a number, the heads have another size.
	Synthetic: []model.Example{
		{Name: "llama-1b", Sizes: model.Sizes{Layers: 16, Width: 2048, Heads: 32, KVHeads: 8, HeadSize: 64, FeedForward: 8192, Vocabulary: 128256, Context: 131072, Tied: true}},
		{Name: "llama-8b", Sizes: model.Sizes{Layers: 32, Width: 4096, Heads: 32, KVHeads: 8, HeadSize: 128, FeedForward: 14336, Vocabulary: 128256, Context: 131072}},
		{Name: "llama-8b-h256", Sizes: model.Sizes{Layers: 32, Width: 4096, Heads: 16, KVHeads: 4, HeadSize: 256, FeedForward: 14336, Vocabulary: 128256, Context: 131072}},
		{Name: "llama-70b", Sizes: model.Sizes{Layers: 80, Width: 8192, Heads: 64, KVHeads: 8, HeadSize: 128, FeedForward: 28672, Vocabulary: 128256, Context: 131072}},
		{Name: "llama-tiny", Sizes: model.Sizes{Layers: 2, Width: 256, Heads: 4, KVHeads: 2, HeadSize: 64, FeedForward: 512, Vocabulary: 1024, Context: 4096}},
		{Name: "llama-small-h32", Sizes: model.Sizes{Layers: 4, Width: 256, Heads: 8, KVHeads: 4, HeadSize: 32, FeedForward: 512, Vocabulary: 512, Context: 256}},
	},
}

// A Decoder has RMSNorm before attention with RoPE, and before a gated network or a mixture of them.
type Decoder struct {
	Permuted bool // GGUF interleaves the two halves of each query and key head
	QKNorms  bool // each head is normalized before it rotates

	// ScaleQueries, if set, gives a factor for each token's queries, or the zero Value.
	ScaleQueries func(model.Builder) graph.Value
}

func (d Decoder) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		l.RMSNorm("attn_norm", "input_layernorm", s.Width)
		if d.Permuted {
			l.SelfAttention(hf.Regroup(0, 0, 2, l.HeadSize/2, 1))
		} else {
			l.SelfAttention()
		}
		l.RMSNorm("ffn_norm", "post_attention_layernorm", s.Width)
		if d.QKNorms {
			l.QKNorms()
		}
		if s.Experts > 0 {
			l.Mixture()
		} else {
			l.GatedFeedForward("", "mlp", 0)
		}
	}
	s.RMSNorm("output_norm", "norm", s.Width)
	s.Output()
}

func (d Decoder) Forward(b model.Builder) model.Outputs {
	var scale graph.Value
	if d.ScaleQueries != nil {
		scale = d.ScaleQueries(b)
	}
	x := b.Embed(1)
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.RMSNorm("attn_norm", x))
		if scale != (graph.Value{}) {
			q = q.Mul(scale)
		}
		if d.QKNorms {
			q, k = l.NormalizeAndRotate(q, k)
		} else {
			q, k = l.Rotate(q), l.Rotate(k)
		}
		x = l.AddAttention(x, q, k, v)
		if h := l.RMSNorm("ffn_norm", x); b.Experts > 0 {
			x = x.Add(l.Mixture(h, graph.GateSiLU))
		} else {
			x = x.Add(l.GatedFeedForward("", h, graph.Value.SiLU))
		}
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}
