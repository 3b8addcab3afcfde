package qwen3

import "github.com/heddle/heddle/llm/internal/model/hf"

// visionFormat is Qwen3-VL's, whose decoder differs from Qwen 3's only for images.
func visionFormat(wrapper, architecture string, defaults map[string]any) hf.Format {
	defaults["max_position_embeddings"], defaults["rope_theta"] = 128000, 500000
	return hf.Format{
		ModelType: wrapper + "_text", Wrapper: wrapper, Architecture: architecture, Defaults: defaults,
		Aliases: map[string]string{"num_local_experts": "num_experts"},
		Convert: func(c *hf.Config) {
			if convert(c); architecture == "qwen3vlmoe" {
				c.Experts()
			}
			c.MultiAxisRoPE(24, 20, 20)
			vision, _ := c.Object("vision_config")
			vision = vision.WithDefaults(map[string]any{"deepstack_visual_indexes": []int{8, 16, 24}})
			c.Set("n_deepstack_layers", len(hf.Get[[]int](vision, "deepstack_visual_indexes"))) // for llama.cpp
		},
	}
}
