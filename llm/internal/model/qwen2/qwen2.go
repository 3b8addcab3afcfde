// Package qwen2 covers Qwen 1.5 to 2.5. It is llama with biases, and the other style of RoPE.
package qwen2

import (
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/llama"
)

var Family = model.Family{
	Architectures: []string{"qwen2"},
	RoPE:          model.Halves,
	Read:          func(*model.Keys) model.Definition { return llama.Decoder{} },
	Formats: []hf.Format{{
		ModelType: "qwen2", Architecture: "qwen2", Defaults: map[string]any{"max_position_embeddings": 32768},
		Convert: func(c *hf.Config) {
			c.Decoder(c.RoPE())
			c.RequireSiLU()
		},
	}},
	Tiny: []model.Example{{Name: "qwen2", With: "attn_q.bias attn_k.bias attn_v.bias"}},
}
