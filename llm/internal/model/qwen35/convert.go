package qwen35

import (
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var formats = []hf.Format{format("qwen3_5", "qwen35", 4), format("qwen3_5_moe", "qwen35moe", 2)}

func format(wrapper, architecture string, kvHeads int) hf.Format {
	return hf.Format{
		ModelType: wrapper + "_text", Wrapper: wrapper, Architecture: architecture, Convert: convert,
		Defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": kvHeads, "head_dim": 256, "partial_rotary_factor": 0.25,
			"full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
			"linear_num_key_heads": 16, "linear_num_value_heads": 32,
			"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
		},
	}
}

// llama.cpp requires these. They tell the axes of images apart.
var sections = []int32{11, 11, 10, 0}

func convert(c *hf.Config) {
	c.Decoder(c.RoPE())
	c.RequireSiLU()
	c.Set("full_attention_interval", c.Period(hf.Recurrent, "full_attention_interval"))
	valueHeads := c.Size("linear_num_value_heads", limit.HeadSize)
	keyHeads := c.Size("linear_num_key_heads", valueHeads)
	if valueHeads%keyHeads != 0 {
		c.Fail("linear_num_key_heads does not divide linear_num_value_heads")
	}
	c.Set("ssm.conv_kernel", c.Size("linear_conv_kernel_dim", limit.HeadSize))
	c.Set("ssm.state_size", c.Size("linear_key_head_dim", limit.HeadSize))
	c.Set("ssm.group_count", keyHeads)
	c.Set("ssm.time_step_rank", valueHeads)
	c.Set("ssm.inner_size", valueHeads*c.Size("linear_value_head_dim", limit.HeadSize))
	c.Set("rope.dimension_sections", sections)
	if c.Architecture == "qwen35moe" {
		c.Experts()
		c.Set("expert_shared_feed_forward_length", c.Size("shared_expert_intermediate_size", limit.Size))
	}
}
