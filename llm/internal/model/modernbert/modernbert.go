// Package modernbert covers ModernBERT, most of whose layers see only a window on both
// sides of each token.
package modernbert

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var Family = model.Family{
	Architectures: []string{"modern-bert"},
	Encoder:       true,
	RoPE:          model.Halves,
	LayerNorm:     true,
	Read:          read,
	Formats: []hf.Format{{
		ModelType: "modernbert", Architecture: "modern-bert", Convert: convert,
		Defaults: map[string]any{
			"num_hidden_layers": 22, "max_position_embeddings": 8192, "hidden_size": 768, "intermediate_size": 1152, "num_attention_heads": 12,
			"vocab_size": 50368, "norm_eps": 1e-5, "hidden_activation": "gelu", "classifier_pooling": "cls",
			"local_attention": 128, "global_attn_every_n_layers": 3, "rope_theta": 160000, "local_rope_theta": 10000,
		},
		Aliases: map[string]string{"global_rope_theta": "rope_theta"},
	}},
	Tiny: []model.Example{{Name: "modern-bert", Sizes: model.Sizes{HeadSize: 64}, Keys: map[string]any{"attention.sliding_window": model.TinyWindow}}},
}

type modernBERT struct{ activation model.Activation }

func read(k *model.Keys) model.Definition {
	k.ReadHead(hf.PoolMean) // llama.cpp's files do not say
	window, period := k.Between("attention.sliding_window", 0, 0, limit.Window), k.Count("attention.sliding_window_pattern", 3, limit.Context)
	local := model.PlainRoPE(k.Attentions[0].HeadSize/2, k.Positive("rope.freq_base_swa", model.DefaultBase))
	for i := range k.Attentions {
		if a := &k.Attentions[i]; window > 0 && i%period != 0 { // a run begins with its global layer
			a.SlidingWindow, a.RoPE = window, local
		}
	}
	switch name := model.Get(k, "hidden_activation", "gelu"); name {
	case "silu", "swish":
		return modernBERT{graph.Value.SiLU}
	case "gelu":
	default:
		k.Fail("hidden_activation", "is %.40q, which is not supported; these are: gelu, silu", name)
	}
	return modernBERT{graph.Value.GELU}
}

func norm(s model.Schema, name, from string) {
	s.RMSNorm(name, from, s.Width)
	s.Optional(name+".bias", from+".bias", s.Width).Random(0, 0.2)
}

func (modernBERT) Tensors(s model.Schema) {
	s.Embedding("embeddings.tok_embeddings")
	norm(s, "token_embd_norm", "embeddings.norm")
	for l := range s.Blocks("layers") {
		if l.Index > 0 {
			norm(l, "attn_norm", "attn_norm")
		}
		l.JointQKV("attn.Wqkv")
		l.Linear("attn_output", "attn.Wo", s.Width, l.QueryWidth())
		norm(l, "ffn_norm", "mlp_norm")
		l.Linear("ffn_up", "mlp.Wi", 2*l.FeedForwardWidth(), s.Width)
		l.Linear("ffn_down", "mlp.Wo", s.Width, l.FeedForwardWidth())
	}
	norm(s, "output_norm", "final_norm")
	if len(s.Labels) > 0 {
		s.Linear("cls", "head.dense", s.Width, s.Width)
		norm(s, "cls.norm", "head.norm")
	} else { // what is left of pre-training
		s.Ignore("cls.weight", "cls.bias", "cls.norm.weight", "cls.norm.bias")
		s.Skip("head.", "decoder.")
	}
	s.Head("classifier")
}

func (m modernBERT) Forward(b model.Builder) model.Outputs {
	x := b.LayerNorm("token_embd_norm", b.Embed(1))
	for l := range b.Blocks() {
		h := x
		if l.Index > 0 {
			h = l.LayerNorm("attn_norm", x)
		}
		q, k, v := l.QKV(h)
		x = l.AddAttention(x, l.Rotate(q), l.Rotate(k), v)

		h, width := l.LayerNorm("ffn_norm", x), l.Shape("ffn_down.weight")[1]
		gate, up := l.PartOfLinear("ffn_up", h, model.Span(0, 0, width)), l.PartOfLinear("ffn_up", h, model.Span(0, width, width))
		x = x.Add(l.Linear("ffn_down", m.activation(gate).Mul(up)))
	}
	return b.Conclude(b.LayerNorm("output_norm", x), func(x graph.Value) graph.Value {
		return b.LayerNorm("cls.norm", b.Linear("cls", x).GELU())
	})
}

func convert(c *hf.Config) {
	c.Require("hidden_activation", "gelu", "silu", "swish")
	c.Set("hidden_activation", c.String("hidden_activation"))
	c.Set("attention.layer_norm_epsilon", c.Float("norm_eps"))
	c.Encoder()
	if c.HasHead(hf.ForTexts, hf.ForTokens) {
		c.Require("classifier_activation", "gelu")
		c.Require("classifier_pooling", "cls", "mean")
		c.Set("classifier.pooling_type", map[string]uint32{"cls": hf.PoolCLS, "mean": hf.PoolMean}[c.String("classifier_pooling")])
	}

	c.PlainRoPE()
	byLayer, _ := c.Object("rope_parameters")
	local, _ := byLayer.Object(hf.Sliding)
	local.Require("rope_type", "default")
	base := cmp.Or(local.Float("rope_theta"), c.Float("local_rope_theta"))
	if base <= 1 || base > math.MaxFloat32 {
		c.Fail("local_rope_theta is %v", base)
	}
	c.Set("rope.freq_base_swa", base)
	c.Set("attention.sliding_window", c.Size("local_attention", limit.Window))
	c.Set("attention.sliding_window_pattern", period(c))
}

// period returns the length of a run of layers that begins with a global one.
func period(c *hf.Config) int {
	if hf.Get[[]string](c.Settings, "layer_types") == nil {
		return c.Size("global_attn_every_n_layers", limit.Size)
	}
	types := c.LayerTypes(hf.Sliding, "")
	n := cmp.Or(slices.Index(types[1:], hf.Global)+1, c.Layers)
	for i, t := range types {
		if (t == hf.Global) != (i%n == 0) {
			c.Fail("layer_types is supported only with %s first, and at regular intervals", hf.Global)
		}
	}
	return n
}
