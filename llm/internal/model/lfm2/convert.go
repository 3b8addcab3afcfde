package lfm2

import (
	"slices"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var formats = []hf.Format{format("lfm2", "lfm2"), format("lfm2_moe", "lfm2moe")}

func format(modelType, architecture string) hf.Format {
	return hf.Format{
		ModelType: modelType, Architecture: architecture, Convert: convert,
		Defaults: map[string]any{
			"max_position_embeddings": 128000, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true,
			"conv_L_cache": 3, "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1, "block_multiple_of": 256,
			"num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792, "use_expert_bias": true,
		},
		Aliases: map[string]string{"block_ff_dim": "intermediate_size", "norm_eps": "rms_norm_eps", "tie_embedding": "tie_word_embeddings"},
		OldNames: []string{
			"feed_forward.", "mlp.", ".w1.", ".gate_proj.", ".w3.", ".up_proj.", ".w2.", ".down_proj.",
			"self_attn.out_proj", "self_attn.o_proj", "_layernorm", "_norm",
		},
	}
}

func convert(c *hf.Config) {
	c.Decoder(c.RoPE())
	c.Require("conv_bias", false)
	c.Set("shortconv.l_cache", c.Size("conv_L_cache", limit.HeadSize))
	c.Set("attention.head_count_kv", kvHeads(c))
	if c.Architecture == "lfm2" {
		c.Set("feed_forward_length", feedForward(c))
		return
	}
	c.Experts()
	c.Require("norm_topk_prob", true)
	c.Require("routed_scaling_factor", 1.0) // llama.cpp reads no key for it
	c.Set("expert_gating_func", hf.SigmoidGating)
	c.Set("leading_dense_block_count", min(max(c.Int("num_dense_layers"), 0), c.Layers))
}

func kvHeads(c *hf.Config) []int32 {
	var types []string
	if hf.Get[[]string](c.Settings, "layer_types") != nil {
		types = c.LayerTypes("conv", "")
	}
	listed := hf.Get[[]int](c.Settings, "full_attn_idxs")
	heads := make([]int32, c.Layers)
	for i := range heads {
		if types != nil && types[i] == hf.Global || types == nil && (listed == nil || slices.Contains(listed, i)) {
			heads[i] = int32(c.KVHeads)
		}
	}
	return heads
}

// feedForward follows Llama's first code, in which a gated network is two thirds as wide as the setting.
func feedForward(c *hf.Config) int {
	const multiplier = "block_ffn_dim_multiplier"
	if !c.Bool("block_auto_adjust_ff_dim") {
		return c.FeedForward
	}
	width := 2 * c.FeedForward / 3
	if c.IsNull(multiplier) {
		return width
	}
	multiple := c.Size("block_multiple_of", limit.Size)
	width = c.Within(multiplier+" times the width", int(c.Float(multiplier)*float64(width)), limit.Size)
	return (width + multiple - 1) / multiple * multiple
}
