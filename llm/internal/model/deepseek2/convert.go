package deepseek2

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var v3 = map[string]any{
	"max_position_embeddings": 4096, "q_lora_rank": 1536, "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048,
	"first_k_dense_replace": 3, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4,
}

var formats = []hf.Format{
	format("deepseek_v2", map[string]any{
		"max_position_embeddings": 2048, "q_lora_rank": 1536, "num_experts": 64, "moe_intermediate_size": 1407,
		"n_shared_experts": 2, "norm_topk_prob": false, "topk_method": "greedy",
	}),
	format("deepseek_v3", v3),
	format("kimi_k2", v3),
	format("glm4_moe_lite", map[string]any{
		"max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
		"num_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536, "routed_scaling_factor": 1.8,
	}),
}

func format(modelType string, own map[string]any) hf.Format {
	defaults := map[string]any{
		"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_shared_experts": 1, "norm_topk_prob": true,
	}
	maps.Copy(defaults, own)
	return hf.Format{
		ModelType: modelType, Architecture: "deepseek2", Convert: convert, Defaults: defaults,
		Aliases: map[string]string{"n_routed_experts": "num_experts"},
	}
}

func convert(c *hf.Config) {
	latent, rotated := c.Size("kv_lora_rank", limit.HeadSize), c.Size("qk_rope_head_dim", limit.HeadSize)
	c.KVHeads, c.HeadSize = 1, rotated
	convertRoPE(c)
	c.RequireSiLU()
	c.Set("attention.key_length", latent+rotated)
	c.Set("attention.value_length", latent)
	c.Set("attention.key_length_mla", c.Size("qk_nope_head_dim", limit.HeadSize)+rotated)
	c.Set("attention.value_length_mla", c.Size("v_head_dim", limit.HeadSize))
	c.Set("attention.kv_lora_rank", latent)
	c.Set("attention.q_lora_rank", c.OptionalSize("q_lora_rank", limit.Size))

	c.Require("moe_layer_freq", 1.0)
	c.Set("leading_dense_block_count", denseLayers(c))
	c.Set("expert_shared_count", c.OptionalSize("n_shared_experts", limit.Chosen))
	if c.ModelType != "deepseek_v2" {
		c.Require("scoring_func", "sigmoid")
		c.Require("topk_method", "noaux_tc")
		c.Routing(hf.SigmoidGating, true)
		return
	}
	c.Require("scoring_func", "softmax")
	c.Require("norm_topk_prob", false) // which DeepSeek's code and transformers read differently
	c.Require("topk_method", "greedy", "group_limited_greedy")
	c.Routing(hf.SoftmaxGating, c.String("topk_method") != "greedy")
}

func denseLayers(c *hf.Config) int {
	types := hf.Get[[]string](c.Settings, "mlp_layer_types")
	switch {
	case c.ModelType != "glm4_moe_lite":
		return min(max(c.Int("first_k_dense_replace"), 0), c.Layers)
	case types == nil:
		return 1
	case len(types) != c.Layers || !slices.IsSorted(types):
		c.Fail("mlp_layer_types must have an entry for each layer, with the dense ones first")
	}
	dense, _ := slices.BinarySearch(types, "sparse")
	return dense
}

// convertRoPE writes YaRN as DeepSeek's files have it, with any ramp.
func convertRoPE(c *hf.Config) {
	c.Require("rope_interleave", true)
	r := c.RoPE()
	if r.Type != "yarn" {
		c.Decoder(r)
		return
	}
	r.Type = "default"
	c.Decoder(r)
	r.Require("truncate", true)
	all := r.Float("mscale_all_dim")
	if r.Float("attention_factor") != 0 || all < 0 || all != 0 && all != r.Float("mscale") {
		c.Fail("YaRN is supported only without an attention_factor, and with an mscale that equals any mscale_all_dim")
	}
	c.Set("context_length", max(c.Context, int(r.Factor()*float64(r.Original))))
	c.Set("rope.scaling.type", "yarn")
	c.Set("rope.scaling.factor", r.Factor())
	c.Set("rope.scaling.original_context_length", r.Original)
	c.Set("rope.scaling.yarn_beta_fast", cmp.Or(r.Float("beta_fast"), 32))
	c.Set("rope.scaling.yarn_beta_slow", cmp.Or(r.Float("beta_slow"), 1))
	c.Set("rope.scaling.yarn_log_multiplier", 0.1*all)
}
