// Package mistral3 covers Ministral 3 and Mistral Small 3. It is llama with queries
// that grow a step each time a sequence outgrows its original context.
package mistral3

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/llama"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/tensor"
)

var Family = model.Family{
	Architectures: []string{"mistral3"},
	RoPE:          model.Interleaved,
	Read: func(k *model.Keys) model.Definition {
		k.ReadUniformWindow()
		return llama.Decoder{Permuted: true, ScaleQueries: temperature(k.Optional("attention.temperature_scale")).scale}
	},
	Formats: []hf.Format{{
		ModelType: "ministral3", Architecture: "mistral3", Convert: convert,
		Defaults: map[string]any{"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5},
	}},
	Tiny: []model.Example{{Name: "mistral3", Keys: map[string]any{
		"rope.scaling.type": "yarn", "rope.scaling.factor": 16.0, "rope.scaling.original_context_length": model.TinyOriginalContext,
		"attention.temperature_scale": 0.1,
	}}},
}

type temperature float32

func (t temperature) scale(b model.Builder) graph.Value {
	original := b.Attentions[0].RoPE.Original
	if t == 0 || b.Longest <= original {
		return graph.Value{}
	}
	// The half keeps the quotient clear of whole numbers, where rounding would matter.
	steps := b.Input(step.Positions).Cast(tensor.F32).Add(b.Graph.Scalar(0.5)).Scale(1 / float32(original)).Cast(tensor.I32)
	one := b.Graph.Scalar(1)
	return steps.Cast(tensor.F32).Add(one).Log().Scale(float32(t)).Add(one).Reshape(-1, 1, 1)
}

func convert(c *hf.Config) {
	r := c.RoPE()
	r.RequireType("yarn")
	c.Decoder(r)
	c.RequireSiLU()
	c.UniformWindow()
	c.Set("attention.temperature_scale", r.Float("llama_4_scaling_beta"))
}
