package checkpoint

import (
	"errors"
	"fmt"
)

var gpt2 = family{
	architecture: "gpt2",
	defaults: config{
		Layers: 12, Context: 1024, Width: 768, Heads: 12, Vocabulary: 50257,
		Activation: "gelu_new", Epsilon: 1e-5, Tied: true, ScaledScores: true,
	},
	prefix:   "transformer.",
	describe: describeGPT2,
	tensors:  gpt2Tensors,
}

func describeGPT2(m *Model) error {
	c := m.config
	if !c.ScaledScores || c.LayerScaled {
		return errors.New("only scale_attn_weights without scale_attn_by_inverse_layer_idx is supported")
	}
	m.set("attention.layer_norm_epsilon", c.Epsilon)
	return c.checkActivation("gelu_new", "gelu_fast", "gelu_pytorch_tanh")
}

func gpt2Tensors(c *config, m *mapper) {
	// GPT-2's Conv1D layers keep their weights as [in, out].
	recent := new(transposeCache)
	conv1D := func(from, to string, out, in int) {
		m.add(to+".weight", m.take(from+".weight", in, out), recent.transpose)
		m.add(to+".bias", m.take(from+".bias", out))
	}
	m.weight("wte", "token_embd", c.Vocabulary, c.Width)
	m.weight("wpe", "position_embd", c.Context, c.Width)
	for layer := 0; layer < c.Layers && m.err == nil; layer++ {
		from, to := fmt.Sprintf("h.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		m.affine(from+"ln_1", to+"attn_norm", c.Width)
		conv1D(from+"attn.c_attn", to+"attn_qkv", 3*c.Width, c.Width)
		conv1D(from+"attn.c_proj", to+"attn_output", c.Width, c.Width)
		m.affine(from+"ln_2", to+"ffn_norm", c.Width)
		conv1D(from+"mlp.c_fc", to+"ffn_up", c.FeedForward, c.Width)
		conv1D(from+"mlp.c_proj", to+"ffn_down", c.Width, c.FeedForward)
		m.ignore(from+"attn.bias", from+"attn.masked_bias") // the causal mask
	}
	m.affine("ln_f", "output_norm", c.Width)
	m.output(c)
}
