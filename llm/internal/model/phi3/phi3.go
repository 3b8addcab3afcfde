// Package phi3 covers Phi-3, Phi-3.5 and Phi-4. It is llama with joint matrices.
package phi3

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var Family = model.Family{
	Architectures: []string{"phi3"},
	RoPE:          model.Halves,
	Read: func(k *model.Keys) model.Definition {
		k.ReadUniformWindow()
		return phi3{}
	},
	Formats: []hf.Format{{
		ModelType: "phi3", Architecture: "phi3", Convert: convert,
		Defaults: map[string]any{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
	}},
	Tiny: []model.Example{{
		Name: "phi3", Sizes: model.Sizes{Width: 4 * 96, HeadSize: 96}, With: model.LongDivisors,
		Keys: map[string]any{
			"rope.scaling.original_context_length": model.TinyOriginalContext, "rope.scaling.attn_factor": 1.2, "attention.sliding_window": 262144,
		},
	}},
}

type phi3 struct{}

func (phi3) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		l.RMSNorm("attn_norm", "input_layernorm", s.Width)
		l.JointQKV("self_attn.qkv_proj")
		l.Linear("attn_output", "self_attn.o_proj", s.Width, l.QueryWidth())
		l.RMSNorm("ffn_norm", "post_attention_layernorm", s.Width)
		l.Linear("ffn_up", "mlp.gate_up_proj", 2*l.FeedForwardWidth(), s.Width)
		l.Linear("ffn_down", "mlp.down_proj", s.Width, l.FeedForwardWidth())
	}
	s.RMSNorm("output_norm", "norm", s.Width)
	s.Output()
}

func (phi3) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1)
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.RMSNorm("attn_norm", x))
		x = l.AddAttention(x, l.Rotate(q), l.Rotate(k), v)

		h, width := l.RMSNorm("ffn_norm", x), l.Shape("ffn_down.weight")[1]
		gate, up := l.PartOfLinear("ffn_up", h, model.Span(0, 0, width)), l.PartOfLinear("ffn_up", h, model.Span(0, width, width))
		x = x.Add(l.Linear("ffn_down", gate.SiLU().Mul(up)))
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}

func convert(c *hf.Config) {
	r := c.RoPE()
	if r.Type == "su" || r.Type == "yarn" { // its earlier names
		r.Type = "longrope"
	}
	c.Decoder(r, "longrope")
	c.RequireSiLU()
	c.UniformWindow()
	if r.Type != "longrope" || c.Failed() {
		return
	}
	for name, key := range map[string]string{model.ShortDivisors: "short_factor", model.LongDivisors: "long_factor"} {
		divisors, pairs := hf.Get[[]float32](r.Settings, key), r.Rotated(c.HeadSize)/2
		if c.Computed[name] = derive.Vector(divisors); len(divisors) != pairs || slices.Min(divisors) <= 0 {
			c.Fail("long_factor and short_factor must each be %d positive numbers", pairs)
		}
	}
	original := c.Within("original_max_position_embeddings", r.Original, limit.Size)
	extension := cmp.Or(r.Float("factor"), float64(c.Context)/float64(original))
	magnitude := math.Sqrt(1 + math.Log(max(extension, 1))/math.Log(float64(original)))
	c.Set("rope.scaling.original_context_length", original)
	c.Set("rope.scaling.attn_factor", cmp.Or(r.Float("attention_factor"), magnitude))
}
