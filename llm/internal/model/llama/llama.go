// Package llama covers Llama 2 and 3, SmolLM, Mistral and Mixtral. Its decoder also
// serves the families that differ only in what they do to queries and keys.
package llama

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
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
		{Name: "mistral", Keys: map[string]any{"attention.sliding_window": model.TinyWindow}},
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
		x = l.AddImageRows(x)
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}

var formats = []hf.Format{
	format("idefics3"), format("smolvlm"),
	{
		ModelType: "mistral", Wrapper: "mistral3", Architecture: "llama", Convert: convertMistral,
		Defaults: map[string]any{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
	},
	{
		ModelType: "mixtral", Architecture: "llama", Convert: func(c *hf.Config) { convertMistral(c); c.Experts() },
		Defaults: map[string]any{
			"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
			"num_experts": 8, "num_experts_per_tok": 2,
		},
		Aliases:  map[string]string{"num_local_experts": "num_experts"},
		OldNames: []string{".block_sparse_moe.", ".mlp.", ".w1.", ".gate_proj.", ".w2.", ".down_proj.", ".w3.", ".up_proj."},
	},
}

func format(wrapper string) hf.Format {
	return hf.Format{ModelType: "llama", Wrapper: wrapper, Architecture: "llama", Convert: convert, Defaults: map[string]any{"max_position_embeddings": 2048}}
}

func convertMistral(c *hf.Config) {
	convert(c)
	c.UniformWindow()
}

func convert(c *hf.Config) {
	r := c.RoPE()
	c.Decoder(r, "llama3")
	c.RequireSiLU()
	if r.Fraction < 1 {
		c.Fail("a partial_rotary_factor of %v is not supported", r.Fraction)
	}
	if r.Type != "llama3" {
		return
	}
	// Llama 3 slows the pairs that turn fewer than low times in the original context,
	// and leaves those that turn more than high times.
	low, high, factor := r.Float("low_freq_factor"), r.Float("high_freq_factor"), r.Factor()
	if low <= 0 || high < low {
		c.Fail("low_freq_factor and high_freq_factor are %v and %v", low, high)
	}
	divisors := make([]float32, c.HeadSize/2)
	for pair := range divisors {
		turns := float64(r.Original) * math.Pow(r.Base, -2*float64(pair)/float64(c.HeadSize)) / (2 * math.Pi)
		kept := 1.0
		if turns < high {
			kept = max(turns-low, 0) / max(high-low, math.SmallestNonzeroFloat64)
		}
		divisors[pair] = float32(1 / (kept + (1-kept)/factor))
	}
	c.Computed[model.Divisors] = derive.Vector(divisors)
}
