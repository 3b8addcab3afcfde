// Package qwen3 covers Qwen 3, Qwen3-VL and their mixtures. It is llama with a norm on each query and key head.
package qwen3

import (
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/llama"
)

var Family = model.Family{
	Architectures: []string{"qwen3", "qwen3moe", "qwen3vl", "qwen3vlmoe"},
	RoPE:          model.Halves,
	Read:          func(k *model.Keys) model.Definition { return readReranker(k, llama.Decoder{QKNorms: true}) },
	Formats: []hf.Format{
		{ModelType: "qwen3", Architecture: "qwen3", Convert: convert, Defaults: map[string]any{"max_position_embeddings": 32768, "head_dim": 128}},
		{
			ModelType: "qwen3_moe", Architecture: "qwen3moe", Convert: convertMixture,
			Defaults: map[string]any{
				"max_position_embeddings": 32768, "num_key_value_heads": 4,
				"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
			},
			Aliases: map[string]string{"num_local_experts": "num_experts"},
		},
		visionFormat("qwen3_vl", "qwen3vl", map[string]any{"head_dim": 128}),
		visionFormat("qwen3_vl_moe", "qwen3vlmoe", map[string]any{"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}),
	},
	Tiny: []model.Example{
		{Name: "qwen3"}, {Name: "qwen3moe", Architecture: "qwen3moe", Sizes: model.Sizes{Experts: 6}},
		{Name: "qwen3vl", Architecture: "qwen3vl", Keys: map[string]any{"rope.dimension_sections": []int32{24, 20, 20, 0}}},
	},
	Synthetic: []model.Example{
		{Name: "qwen3-30b-a3b", Architecture: "qwen3moe", Sizes: model.Sizes{
			Layers: 48, Width: 2048, Heads: 32, KVHeads: 4, HeadSize: 128, FeedForward: 768, Experts: 128, Chosen: 8, Vocabulary: 151936, Context: 40960,
		}},
		{Name: "qwen3moe-tiny", Architecture: "qwen3moe", Sizes: model.Sizes{
			Layers: 2, Width: 256, Heads: 4, KVHeads: 2, HeadSize: 64, FeedForward: 256, Experts: 16, Chosen: 2, Vocabulary: 1024, Context: 4096,
		}},
	},
}

func convert(c *hf.Config) {
	c.Decoder(c.RoPE())
	c.RequireSiLU()
}

func convertMixture(c *hf.Config) {
	c.Require("norm_topk_prob", true)
	convert(c)
	c.Experts()
}
