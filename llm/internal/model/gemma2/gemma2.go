// Package gemma2 covers Gemma 2. It is Gemma 3 with a soft cap on the scores of attention
// in place of normalized heads, and with a sliding window in every other layer.
package gemma2

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/gemma3"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var Family = model.Family{
	Architectures: []string{"gemma2"},
	RoPE:          model.Halves,
	Read:          read,
	Formats: []hf.Format{{
		ModelType: "gemma2", Architecture: "gemma2", Convert: convert,
		Defaults: map[string]any{
			"max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256, "tie_word_embeddings": true, "query_pre_attn_scalar": 256,
			"sliding_window": window, "sliding_window_pattern": period, "attn_logit_softcapping": scoreCap, "final_logit_softcapping": logitCap,
		},
	}},
	Tiny: []model.Example{{Name: "gemma2", Sizes: model.Sizes{HeadSize: 256, Tied: true}, Keys: map[string]any{
		"attention.sliding_window": model.TinyWindow, "attn_logit_softcapping": 2.0,
	}}},
}

// Every published size has these, and the earliest files do not record them.
const window, period, scoreCap, logitCap = 4096, 2, 50.0, 30.0

// The 27B divides its scores by another number than the head size. No key records
// that, so readers know the model by its depth.
const layersOf27B = 46

type gemma2 struct{ gemma3.Gemma }

func read(k *model.Keys) model.Definition {
	var g gemma2
	g.Scores.Softcap = float32(k.Positive("attn_logit_softcapping", scoreCap))
	g.LogitCap = float32(k.Positive("final_logit_softcapping", logitCap))
	if k.Layers == layersOf27B {
		g.Scores.Scale = 1 / gemma3.Sqrt(k.Width/k.Attentions[0].Heads)
	}
	size := k.Count("attention.sliding_window", window, limit.Window)
	for i, slides := range k.Pattern("attention.sliding_window_pattern", period) {
		if slides {
			k.Window, k.Attentions[i].SlidingWindow = size, size
		}
	}
	return g
}

func (gemma2) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		gemma3.Norms(l, hf.PlusOne)
		l.SelfAttention()
		l.GatedFeedForward("", "mlp", 0)
	}
	s.RMSNorm("output_norm", "norm", s.Width, hf.PlusOne)
	s.Output()
}

func (g gemma2) Forward(b model.Builder) model.Outputs {
	x := b.Embed(gemma3.Sqrt(b.Width))
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.RMSNorm("attn_norm", x))
		x = gemma3.AddOutput(l, x, l.Attend(l.Rotate(q), l.Rotate(k), v, g.Scores))
		x = x.Add(l.RMSNorm("post_ffw_norm", l.GatedFeedForward("", l.RMSNorm("ffn_norm", x), graph.Value.GELUTanh)))
	}
	return g.Predict(b, x)
}

func convert(c *hf.Config) {
	c.Require("use_bidirectional_attention", false)
	c.Require("hidden_activation", "gelu_pytorch_tanh")
	c.Decoder(c.RoPE())
	gemma3.RequireScale(c, layersOf27B)
	for _, key := range []string{"attn_logit_softcapping", "final_logit_softcapping"} {
		if c.IsNull(key) || c.Float(key) <= 0 {
			c.Fail("%s must be positive", key)
		}
		c.Set(key, c.Float(key))
	}
	c.Set("attention.sliding_window", c.Size("sliding_window", limit.Window))
	c.Set("attention.sliding_window_pattern", c.Period(hf.Sliding, "sliding_window_pattern"))
}
