// Package gptoss covers gpt-oss. It has a sliding window in every other layer, and
// a sink that lets each head attend to nothing.
package gptoss

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var Family = model.Family{
	Architectures: []string{"gpt-oss"},
	RoPE:          model.Halves,
	Read:          read,
	Formats: []hf.Format{{
		ModelType: "gpt_oss", Architecture: "gpt-oss", Quantization: "mxfp4", Convert: convert,
		Defaults: map[string]any{
			"max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64, "rms_norm_eps": 1e-5, "rope_theta": 150000,
			"sliding_window": 128, "sliding_window_pattern": 2, "num_experts": 128, "num_experts_per_tok": 4,
			"rope_parameters": map[string]any{"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false},
		},
		Aliases: map[string]string{"num_local_experts": "num_experts"},
	}},
	// Like the real ones, its rows are not multiples of 256.
	Tiny: []model.Example{{
		Name: "gpt-oss", Sizes: model.Sizes{Width: 320, FeedForward: 320, HeadSize: 64, Experts: 4},
		With: "attn_q.bias attn_k.bias attn_v.bias attn_output.bias ffn_gate_inp.bias",
		Keys: map[string]any{
			"rope.scaling.type": "yarn", "rope.scaling.factor": 16.0, "rope.scaling.original_context_length": model.TinyOriginalContext,
			"attention.sliding_window": model.TinyWindow,
		},
	}},
}

type gptOSS struct{}

func read(k *model.Keys) model.Definition {
	k.Count("expert_count", 0, limit.Experts)
	k.Count("attention.sliding_window", 0, limit.Window)
	// Its YaRN was trained with an exact ramp, which no key records.
	size, base := k.Attentions[0].HeadSize, k.Positive("rope.freq_base", model.DefaultBase)
	global, local := k.RoPE(size, base, true), k.RoPE(size, k.Positive("rope.freq_base_swa", base), true)
	for i := range k.Attentions {
		k.Attentions[i].RoPE = global
	}
	for _, a := range k.ReadWindow(2) {
		a.RoPE = local
	}
	return gptOSS{}
}

func (gptOSS) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		l.RMSNorm("attn_norm", "input_layernorm", s.Width)
		l.SelfAttention()
		l.Tensor("attn_sinks.weight", "self_attn.sinks", l.Heads).Random(1, 1)
		l.RMSNorm("post_attention_norm", "post_attention_layernorm", s.Width)
		l.Linear("ffn_gate_inp", "mlp.router", s.Experts, s.Width)

		experts := func(name, from string, out, in int, outputs ...hf.Transform) {
			l.Tensor(name+".weight", "mlp.experts."+from, s.Experts, out, in).Via(hf.Transposed, hf.OrMXFP4).Via(outputs...)
			l.Tensor(name+".bias", "mlp.experts."+from+"_bias", s.Experts, out).Via(outputs...).Random(0, 0.2)
		}
		width := l.ExpertWidth()
		separate := hf.Regroup(1, 0, width, 2, 1) // the rows of gate and up alternate
		experts("ffn_gate_exps", "gate_up_proj", width, s.Width, separate, hf.Half(1, 0))
		experts("ffn_up_exps", "gate_up_proj", width, s.Width, separate, hf.Half(1, 1))
		experts("ffn_down_exps", "down_proj", s.Width, width)
	}
	s.RMSNorm("output_norm", "norm", s.Width)
	s.Output()
}

func (gptOSS) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1)
	for l := range b.Blocks() {
		q, k, v := l.QKV(l.RMSNorm("attn_norm", x))
		x = l.AddOutput(x, "attn_output", l.Attend(l.Rotate(q), l.Rotate(k), v, graph.PagedOptions{Sinks: l.Weight("attn_sinks.weight")}))
		x = x.Add(l.Mixture(l.RMSNorm("post_attention_norm", x), graph.GateClamped))
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}

func convert(c *hf.Config) {
	c.Require("swiglu_alpha", 1.702)
	c.Require("swiglu_limit", 7.0)
	r := c.RoPE()
	r.ExactRamp = true
	c.Decoder(r)
	c.Set("attention.sliding_window", c.Size("sliding_window", limit.Window))
	c.Set("attention.sliding_window_pattern", c.Period(hf.Sliding, "sliding_window_pattern"))
	c.Experts()
}
