package deepseek2

import (
	"maps"

	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

// keys adds those that all the examples have.
func keys(plain, value int, own map[string]any) map[string]any {
	maps.Copy(own, map[string]any{
		"attention.head_count_kv": 1, "attention.kv_lora_rank": 512, "rope.dimension_count": 64, "attention.key_length": 576, "attention.value_length": 512,
		"attention.key_length_mla": plain + 64, "attention.value_length_mla": value, "leading_dense_block_count": 1,
	})
	return own
}

var tiny = []model.Example{{
	Name: "deepseek2", Sizes: model.Sizes{FeedForward: 256, Experts: 8}, With: model.RouterBias,
	Keys: keys(128, 128, map[string]any{
		"attention.q_lora_rank": 256, "expert_shared_count": 1, "expert_gating_func": hf.SigmoidGating, "expert_weights_norm": true,
		"expert_weights_scale": 1.5,
	}),
	SizedKeys: func(s model.Sizes) map[string]any {
		return map[string]any{"expert_group_count": max(s.Experts/4, 1), "expert_group_used_count": 1}
	},
}}

var synthetic = []model.Example{
	flash("glm-30b-a3b", 47, 64, 154880),
	flash("glm-tiny", 2, 16, 1024),
	{
		Name:  "deepseek-16b-a2b", // DeepSeek-V2-Lite
		Sizes: model.Sizes{Layers: 27, Width: 2048, Heads: 16, FeedForward: 1408, Experts: 64, Chosen: 6, Vocabulary: 102400, Context: 163840},
		Keys:  keys(128, 128, map[string]any{"feed_forward_length": 10944, "expert_shared_count": 2}),
	},
}

// flash has the layers of GLM-4.7-Flash.
func flash(name string, layers, experts, vocabulary int) model.Example {
	return model.Example{
		Name: name, With: model.RouterBias,
		Sizes: model.Sizes{Layers: layers, Width: 2048, Heads: 20, FeedForward: 1536, Experts: experts, Chosen: 4, Vocabulary: vocabulary, Context: 202752},
		Keys: keys(192, 256, map[string]any{
			"attention.q_lora_rank": 768, "feed_forward_length": 10240, "expert_shared_count": 1,
			"expert_gating_func": hf.SigmoidGating, "expert_weights_norm": true, "expert_weights_scale": 1.8,
		}),
	}
}
