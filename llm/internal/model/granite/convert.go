package granite

import (
	"slices"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/model/mamba2"
)

// As in llama.cpp, a model without Mamba-2 has another architecture.
var formats = []hf.Format{
	format("granite", func(s hf.Settings) bool { return onlyAttends(s) && s.Int("num_local_experts") == 0 }),
	format("granitemoe", onlyAttends),
	format("granitehybrid", nil),
}

func format(architecture string, when func(hf.Settings) bool) hf.Format {
	return hf.Format{
		ModelType: "granitemoehybrid", Architecture: architecture, When: when, Convert: convert,
		Defaults: map[string]any{
			"max_position_embeddings": 2048, "num_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
			"embedding_multiplier": 1, "residual_multiplier": 1, "attention_multiplier": 1, "logits_scaling": 1,
			"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256, "mamba_d_conv": 4, "mamba_expand": 2,
		},
		Aliases: map[string]string{"num_local_experts": "num_experts"},
		OldNames: []string{
			"block_sparse_moe.", "mlp.", ".mlp.input_linear.weight", ".mlp.experts.gate_up_proj", ".mlp.output_linear.weight", ".mlp.experts.down_proj",
			".router.layer.", ".router.", ".router.", ".gate.",
		},
	}
}

func attends(layerType string) bool { return layerType == "attention" || layerType == hf.Global }

func onlyAttends(s hf.Settings) bool {
	types := hf.Get[[]string](s, "layer_types")
	return types != nil && !slices.ContainsFunc(types, func(t string) bool { return !attends(t) })
}

func convert(c *hf.Config) {
	c.Decoder(c.RoPE())
	c.RequireSiLU()
	c.Set(rotates, c.String("position_embedding_type") == "rope")
	for _, names := range [][2]string{
		{"embedding_scale", "embedding_multiplier"}, {"residual_scale", "residual_multiplier"}, {"attention.scale", "attention_multiplier"}, {"logit_scale", "logits_scaling"},
	} {
		if c.Set(names[0], c.Float(names[1])); c.Float(names[1]) <= 0 {
			c.Fail("%s must be positive", names[1])
		}
	}
	if c.Int("num_experts") == 0 {
		c.Set("feed_forward_length", c.Size("shared_intermediate_size", limit.Size))
	} else {
		c.Experts()
		c.Set("expert_shared_feed_forward_length", c.OptionalSize("shared_intermediate_size", limit.Size))
	}

	types, kvHeads := hf.Get[[]string](c.Settings, "layer_types"), make([]int32, c.Layers)
	if types != nil && len(types) != c.Layers {
		c.Fail("layer_types has %d entries, but num_hidden_layers is %d", len(types), c.Layers)
		return
	}
	for i, t := range types {
		if attends(t) {
			kvHeads[i] = int32(c.KVHeads)
		} else if t != "mamba" && t != hf.Recurrent {
			c.Fail("%w", hf.Unsupported("the layer type", t, "attention", "mamba"))
		}
	}
	if c.Architecture == "granitehybrid" {
		c.Set("attention.head_count_kv", kvHeads)
		heads := c.Size("mamba_n_heads", limit.HeadSize)
		mamba2.Layer{
			Taps: c.Size("mamba_d_conv", limit.HeadSize), Heads: heads, HeadSize: c.Size("mamba_expand", 16) * c.Width / heads,
			Groups: c.Size("mamba_n_groups", heads), StateSize: c.Size("mamba_d_state", limit.HeadSize),
		}.Convert(c)
	}
}
