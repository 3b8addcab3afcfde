package hf

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/llm/internal/model/limit"
)

// Decoder writes the keys of every decoder with RMSNorm and RoPE. It accepts the
// common RoPE types, and the given ones, which are the family's to convert.
func (c *Config) Decoder(r RoPE, ownTypes ...string) {
	c.Require("use_sliding_window", false)
	c.Set("attention.head_count_kv", c.KVHeads)
	c.Set("attention.key_length", c.HeadSize)
	c.Set("attention.value_length", c.HeadSize)
	c.Set("attention.layer_norm_rms_epsilon", cmp.Or(c.Float("rms_norm_eps"), 1e-6))
	c.Set("vocab_size", c.Vocabulary)
	c.convertRoPE(r, ownTypes)
}

func (c *Config) RequireSiLU() { c.Require("hidden_act", "silu", "swish") }

// UniformWindow writes the sliding window, if there is one, of a family whose layers are all alike.
func (c *Config) UniformWindow() {
	if Get[[]string](c.Settings, "layer_types") != nil {
		c.Fail("layer_types is not supported")
	}
	if window := c.OptionalSize("sliding_window", limit.Window); window > 0 {
		c.Set("attention.sliding_window", window)
	}
}

// Experts writes the sizes of a mixture of experts.
func (c *Config) Experts() {
	experts := c.Size("num_experts", limit.Experts)
	c.Set("expert_count", experts)
	c.Set("expert_used_count", c.Size("num_experts_per_tok", min(experts, limit.Chosen)))
	c.Set("expert_feed_forward_length", c.Size("moe_intermediate_size", limit.Size, c.FeedForward))
}

// The values of layer_types.
const Global, Sliding, Recurrent = "full_attention", "sliding_attention", "linear_attention"

// LayerTypes returns the type of each layer, which must be Global or the other one.
// Without layer_types, the key of the period gives the length of a run that ends in Global.
func (c *Config) LayerTypes(other, periodKey string) []string {
	types := Get[[]string](c.Settings, "layer_types")
	if types == nil {
		return c.periodic(other, c.Size(periodKey, limit.Size))
	}
	if len(types) != c.Layers {
		c.Fail("layer_types has %d entries, but num_hidden_layers is %d", len(types), c.Layers)
		return c.periodic(other, 1)
	}
	for _, t := range types {
		if t != Global && t != other {
			c.Fail("%w", Unsupported("the layer type", t, Global, other))
		}
	}
	return types
}

func (c *Config) periodic(other string, period int) []string {
	types := slices.Repeat([]string{other}, c.Layers)
	for i := period - 1; i < c.Layers; i += period {
		types[i] = Global
	}
	return types
}

// Period is like LayerTypes for a family whose GGUF files can only repeat one pattern of layers.
func (c *Config) Period(other, periodKey string) int {
	types := c.LayerTypes(other, periodKey)
	period := cmp.Or(slices.Index(types, Global)+1, c.Layers+1)
	if !slices.Equal(types, c.periodic(other, period)) {
		c.Fail("layer_types is supported only with %s at regular intervals", Global)
	}
	return period
}
