// Package gemma3 covers Gemma 3, which normalizes what leaves each half of a layer as
// well as what enters it. Gemma 4 shares most of its parts.
package gemma3

import (
	"cmp"
	"maps"
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var Family = model.Family{
	Architectures: []string{"gemma3"},
	RoPE:          model.Halves,
	Read:          read,
	Formats:       []hf.Format{format},
	Tiny: []model.Example{{Name: "gemma3", Sizes: model.Sizes{Layers: 3, HeadSize: 256}, Keys: map[string]any{
		"attention.sliding_window": model.TinyWindow, "attention.sliding_window_pattern": 3, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0,
	}}},
}

// Gemma holds the settings of Gemma 3 and 4.
type Gemma struct {
	Scores   graph.PagedOptions
	LogitCap float32
}

// Read leaves the sliding layers unscaled, with a base of their own: they never see
// farther than they did in training.
func Read(k *model.Keys) Gemma {
	size := k.Count("attention.key_length_swa", k.Attentions[0].HeadSize, limit.HeadSize)
	rotated := k.Between("rope.dimension_count_swa", min(size, model.Get(k, "rope.dimension_count", size)), 2, size)
	local := model.PlainRoPE(rotated/2, k.Positive("rope.freq_base_swa", model.DefaultBase))
	for _, a := range k.ReadWindow(6) {
		a.HeadSize, a.RoPE = size, local
	}
	return Gemma{LogitCap: k.Optional("final_logit_softcapping")}
}

// The 27B divides its scores by another number than the head size. No key records
// that, so readers know the model by its depth.
const layersOf27B = 62

func read(k *model.Keys) model.Definition {
	g := Read(k)
	if k.Layers == layersOf27B {
		g.Scores.Scale = 1 / Sqrt(k.Width/k.Attentions[0].Heads)
	}
	return g
}

func Sqrt(n int) float32 { return float32(math.Sqrt(float64(n))) }

// Norms declares the four norms of a layer.
func Norms(l model.Schema, transforms ...hf.Transform) {
	l.RMSNorm("attn_norm", "input_layernorm", l.Width, transforms...)
	l.RMSNorm("post_attention_norm", "post_attention_layernorm", l.Width, transforms...)
	l.RMSNorm("ffn_norm", "pre_feedforward_layernorm", l.Width, transforms...)
	l.RMSNorm("post_ffw_norm", "post_feedforward_layernorm", l.Width, transforms...)
}

func (Gemma) Tensors(s model.Schema) {
	declareLayers(s)
	s.Output()
}

func declareLayers(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		Norms(l, hf.PlusOne)
		l.SelfAttention()
		l.QKNorms(hf.PlusOne)
		l.GatedFeedForward("", "mlp", 0)
	}
	s.RMSNorm("output_norm", "norm", s.Width, hf.PlusOne)
}

func (g Gemma) Forward(b model.Builder) model.Outputs { return g.Predict(b, g.layers(b)) }

func (g Gemma) layers(b model.Builder) graph.Value {
	x := b.Embed(Sqrt(b.Width))
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.RMSNorm("attn_norm", x))
		q, k = l.NormalizeAndRotate(q, k)
		x = AddOutput(l, x, l.Attend(q, k, v, g.Scores))
		x = x.Add(l.RMSNorm("post_ffw_norm", l.GatedFeedForward("", l.RMSNorm("ffn_norm", x), graph.Value.GELUTanh)))
	}
	return x
}

// AddOutput adds attention's y, through the output matrix and a norm, to the residual x.
func AddOutput(l model.Builder, x, y graph.Value) graph.Value {
	x, y = l.Keep(x), l.Keep(y)
	return x.Add(l.RMSNorm("post_attention_norm", l.Linear("attn_output", y)))
}

// Predict ends the model, with any soft cap on its logits.
func (g Gemma) Predict(b model.Builder, x graph.Value) model.Outputs {
	out := b.Predict(b.RMSNorm("output_norm", x))
	if g.LogitCap > 0 {
		out.Logits = out.Logits.Scale(1 / g.LogitCap).Tanh().Scale(g.LogitCap)
	}
	return out
}

var format = hf.Format{
	ModelType: "gemma3_text", Wrapper: "gemma3", Architecture: "gemma3", Convert: convert,
	Defaults: Defaults(map[string]any{"num_hidden_layers": 26, "vocab_size": 262208, "sliding_window": 4096, "query_pre_attn_scalar": 256}),
}

// Defaults adds those of Gemma 3 and 4. Every size has one, since a multimodal
// config.json has only what differs.
func Defaults(own map[string]any) map[string]any {
	maps.Copy(own, map[string]any{
		"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
		"max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
	})
	return own
}

// Convert writes the keys of Gemma 3 and 4. The RoPE types are as in [hf.Config.Decoder].
func Convert(c *hf.Config, ownTypes ...string) {
	if c.When == nil { // EmbeddingGemma's format is chosen by this
		c.Require(bidirectional, false, "vision") // the latter only among an image's tokens
	}
	c.Require("hidden_activation", "gelu_pytorch_tanh")
	byLayer, _ := c.Object("rope_parameters")
	local, _ := byLayer.Object(hf.Sliding)
	local.Require("rope_type", "default")
	local.Require("type", "default")
	local.Require("partial_rotary_factor", 1.0)
	base := cmp.Or(local.Float("rope_theta"), c.Float("rope_local_base_freq"))
	if base <= 1 || base > math.MaxFloat32 {
		c.Fail("rope_local_base_freq is %v", base)
	}
	c.Set("rope.freq_base_swa", base)
	if logitCap := c.Float("final_logit_softcapping"); logitCap != 0 {
		c.Set("final_logit_softcapping", logitCap)
	}
	c.Decoder(c.RoPE(), ownTypes...)
	c.Set("attention.sliding_window", c.Size("sliding_window", limit.Window))
}

// RequireScale refuses a scale of scores other than the one that readers infer, given the depth of the 27B.
func RequireScale(c *hf.Config, layersOf27B int) {
	implied := c.HeadSize
	if c.Layers == layersOf27B {
		implied = c.Width / c.Heads
	}
	if scalar := c.Float("query_pre_attn_scalar"); scalar != float64(implied) {
		c.Fail("query_pre_attn_scalar is %v, and for this shape only %d is supported", scalar, implied)
	}
}

func convert(c *hf.Config) {
	Convert(c)
	RequireScale(c, layersOf27B)
	c.Require("attn_logit_softcapping", 0.0)
	c.Set("attention.sliding_window_pattern", c.Period(hf.Sliding, "sliding_window_pattern"))
}
