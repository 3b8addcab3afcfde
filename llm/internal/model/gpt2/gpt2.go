// Package gpt2 covers GPT-2.
package gpt2

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/step"
)

var Family = model.Family{
	Architectures: []string{"gpt2"},
	Read:          func(*model.Keys) model.Definition { return gpt2{} },
	Formats: []hf.Format{{
		ModelType: "gpt2", Architecture: "gpt2", Prefix: "transformer.", Convert: convert,
		Defaults: map[string]any{
			"num_hidden_layers": 12, "max_position_embeddings": 1024, "hidden_size": 768, "num_attention_heads": 12, "vocab_size": 50257,
			"layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
		},
		Aliases: map[string]string{
			"n_layer": "num_hidden_layers", "n_positions": "max_position_embeddings", "n_embd": "hidden_size",
			"n_inner": "intermediate_size", "n_head": "num_attention_heads",
		},
	}},
	Tiny: []model.Example{{Name: "gpt2", Sizes: model.Sizes{HeadSize: 64, Tied: true}, With: "attn_qkv.bias attn_output.bias ffn_up.bias ffn_down.bias"}},
}

type gpt2 struct{}

// Tensors transposes every matrix of a block, since those are Conv1D layers in a checkpoint.
func (gpt2) Tensors(s model.Schema) {
	s.Embedding("wte")
	s.Tensor("position_embd.weight", "wpe.weight", s.Context, s.Width)
	for l := range s.Blocks("h") {
		l.LayerNorm("attn_norm", "ln_1")
		l.JointQKV("attn.c_attn", hf.Transposed)
		l.Linear("attn_output", "attn.c_proj", s.Width, l.QueryWidth()).Via(hf.Transposed)
		l.LayerNorm("ffn_norm", "ln_2")
		l.Linear("ffn_up", "mlp.c_fc", l.FeedForwardWidth(), s.Width).Via(hf.Transposed)
		l.Linear("ffn_down", "mlp.c_proj", s.Width, l.FeedForwardWidth()).Via(hf.Transposed)
		l.Skip("attn.bias", "attn.masked_bias") // the causal mask
	}
	s.LayerNorm("output_norm", "ln_f")
	s.Output()
}

func (gpt2) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1).Add(b.Lookup("position_embd", step.Positions))
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.LayerNorm("attn_norm", x))
		x = l.AddAttention(x, q, k, v)
		x = x.Add(l.FeedForward(l.LayerNorm("ffn_norm", x), graph.Value.GELUTanh))
	}
	return b.Predict(b.LayerNorm("output_norm", x))
}

func convert(c *hf.Config) {
	c.Require("scale_attn_weights", true)
	c.Require("scale_attn_by_inverse_layer_idx", false)
	c.Require("activation_function", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
	c.Set("attention.layer_norm_epsilon", c.Float("layer_norm_epsilon"))
}
