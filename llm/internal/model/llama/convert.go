package llama

import (
	"math"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

var formats = []hf.Format{
	{ModelType: "llama", Architecture: "llama", Convert: convert, Defaults: map[string]any{"max_position_embeddings": 2048}},
	{
		ModelType: "mistral", Wrapper: "mistral3", Architecture: "llama", Convert: convertMistral,
		Defaults: map[string]any{"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
	},
	{
		ModelType: "mixtral", Architecture: "llama", Convert: func(c *hf.Config) { convertMistral(c); c.Experts() },
		Defaults: map[string]any{
			"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
			"num_experts": 8, "num_experts_per_tok": 2,
		},
		Aliases:  map[string]string{"num_local_experts": "num_experts"},
		OldNames: []string{".block_sparse_moe.", ".mlp.", ".w1.", ".gate_proj.", ".w2.", ".down_proj.", ".w3.", ".up_proj."},
	},
}

func convertMistral(c *hf.Config) {
	convert(c)
	c.UniformWindow()
}

func convert(c *hf.Config) {
	r := c.RoPE()
	c.Decoder(r, "llama3")
	c.RequireSiLU()
	if r.Fraction < 1 {
		c.Fail("a partial_rotary_factor of %v is not supported", r.Fraction)
	}
	if r.Type != "llama3" {
		return
	}
	// Llama 3 slows the pairs that turn fewer than low times in the original context,
	// and leaves those that turn more than high times.
	low, high, factor := r.Float("low_freq_factor"), r.Float("high_freq_factor"), r.Factor()
	if low <= 0 || high < low {
		c.Fail("low_freq_factor and high_freq_factor are %v and %v", low, high)
	}
	divisors := make([]float32, c.HeadSize/2)
	for pair := range divisors {
		turns := float64(r.Original) * math.Pow(r.Base, -2*float64(pair)/float64(c.HeadSize)) / (2 * math.Pi)
		kept := 1.0
		if turns < high {
			kept = max(turns-low, 0) / max(high-low, math.SmallestNonzeroFloat64)
		}
		divisors[pair] = float32(1 / (kept + (1-kept)/factor))
	}
	c.Computed[model.Divisors] = derive.Vector(divisors)
}
