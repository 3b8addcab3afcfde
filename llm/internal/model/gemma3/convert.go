package gemma3

import (
	"cmp"
	"maps"
	"math"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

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
	c.Require("use_bidirectional_attention", false, "vision") // the latter only among an image's tokens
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

func convert(c *hf.Config) {
	Convert(c)
	implied := c.HeadSize
	if c.Layers == layersOf27B {
		implied = c.Width / c.Heads
	}
	if scalar := c.Float("query_pre_attn_scalar"); scalar != float64(implied) {
		c.Fail("query_pre_attn_scalar is %v, and for this shape only %d is supported", scalar, implied)
	}
	c.Require("attn_logit_softcapping", 0.0)
	c.Set("attention.sliding_window_pattern", c.Period(hf.Sliding, "sliding_window_pattern"))
}
