package nemotronh

import (
	"strings"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/model/mamba2"
)

var formats = []hf.Format{
	format("nemotron_h_moe", func(s hf.Settings) bool { return strings.Contains(pattern(s), "E") }),
	format("nemotron_h", nil),
}

func format(architecture string, when func(hf.Settings) bool) hf.Format {
	return hf.Format{
		ModelType: "nemotron_h", Architecture: architecture, When: when, Convert: convert, OldNames: []string{"backbone.", ""},
		Defaults: map[string]any{
			"num_hidden_layers":       1, // the pattern has the true number
			"max_position_embeddings": 4096, "num_key_value_heads": 8, "head_dim": 128, "layer_norm_epsilon": 1e-5,
			"conv_kernel": 4, "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128,
			"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688, "norm_topk_prob": true,
		},
		Aliases: map[string]string{
			"n_routed_experts": "num_experts", "attention_head_dim": "head_dim",
			"mamba_n_groups": "n_groups", "mamba_d_conv": "conv_kernel", "mamba_dt_limit": "time_step_limit",
		},
	}
}

var letters = map[string]string{"mamba": "M", hf.Recurrent: "M", "attention": "*", hf.Global: "*", "mlp": "-", "moe": "E"}

// pattern has a letter for each block.
func pattern(s hf.Settings) string {
	types := hf.Get[[]string](s, "layers_block_type")
	if types == nil {
		return s.String("hybrid_override_pattern")
	}
	var text strings.Builder
	for _, t := range types {
		if text.WriteString(letters[t]); letters[t] == "" {
			s.Fail("%w", hf.Unsupported("the block type", t, "mamba", "attention", "mlp", "moe"))
		}
	}
	return text.String()
}

// layerKeys returns the lists by which a file tells its blocks apart.
func layerKeys(pattern string, kvHeads, width int) (heads, widths []int32) {
	heads, widths = make([]int32, len(pattern)), make([]int32, len(pattern))
	for i, letter := range []byte(pattern) {
		switch letter {
		case '*':
			heads[i] = int32(kvHeads)
		case '-', 'E':
			widths[i] = int32(width)
		}
	}
	return heads, widths
}

func convert(c *hf.Config) {
	blocks, allowed, width := pattern(c.Settings), "M*-", c.FeedForward
	if c.Architecture == "nemotron_h_moe" {
		allowed, width = "M*E", c.Size("moe_intermediate_size", limit.Size)
		c.Routing(hf.SigmoidGating, true)
		c.Set("expert_shared_feed_forward_length", c.Size("moe_shared_expert_intermediate_size", limit.Size))
		c.Set("moe_latent_size", c.OptionalSize("moe_latent_size", limit.Size))
	}
	if c.Layers = c.Within("the length of hybrid_override_pattern", len(blocks), limit.Layers); strings.Trim(blocks, allowed) != "" {
		c.Fail("hybrid_override_pattern may have only M, *, and one of - and E")
	}
	c.Decoder(c.RoPE())
	c.Require("mlp_hidden_act", "relu2")
	c.Require("mamba_hidden_act", "silu", "swish")
	c.Require("sliding_window", 0.0)
	kvHeads, widths := layerKeys(blocks, c.KVHeads, width)
	c.Set("block_count", c.Layers)
	c.Set("attention.head_count_kv", kvHeads)
	c.Set("feed_forward_length", widths)
	c.Set("attention.layer_norm_rms_epsilon", c.Float("layer_norm_epsilon"))
	heads := c.Size("mamba_num_heads", limit.HeadSize)
	mamba2.Layer{
		Taps: c.Size("conv_kernel", limit.HeadSize), Heads: heads, HeadSize: c.Size("mamba_head_dim", limit.HeadSize),
		Groups: c.Size("n_groups", heads), StateSize: c.Size("ssm_state_size", limit.HeadSize),
	}.Convert(c)
}
