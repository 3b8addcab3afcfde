package checkpoint

import (
	"errors"
	"fmt"

	"github.com/heddle/heddle/tensor"
)

var (
	llama = rotaryFamily(config{Context: 2048})
	qwen2 = rotaryFamily(config{Context: 32768})
	qwen3 = rotaryFamily(config{Context: 32768, HeadSize: 128})
)

func rotaryFamily(defaults config) family {
	defaults.Activation, defaults.RMSEpsilon, defaults.Theta = "silu", 1e-6, 10000
	return family{defaults, "model.", describeRotary, rotaryTensors}
}

func describeRotary(m *Model) error {
	c := m.config
	if c.SlidingWindow {
		return errors.New("use_sliding_window is not supported")
	}
	m.set("attention.head_count_kv", uint32(c.KVHeads))
	m.set("attention.key_length", uint32(c.HeadSize))
	m.set("attention.value_length", uint32(c.HeadSize))
	m.set("attention.layer_norm_rms_epsilon", c.RMSEpsilon)
	m.set("vocab_size", uint32(c.Vocabulary))
	if err := m.describeRope(); err != nil {
		return err
	}
	return c.checkActivation("silu", "swish")
}

func rotaryTensors(c *config, m *mapper) {
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	if r := c.rope(); r.Type == "llama3" {
		m.add("rope_freqs.weight", r.llama3Divisors(c.HeadSize))
	}
	// GGUF's llama rotates neighbours, where the others rotate the two halves of a head.
	var rotary rearrangement
	if c.ModelType == "llama" {
		rotary = func(t tensor.Source) tensor.Source { return &interleaved{t, c.HeadSize} }
	}
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	for layer := 0; layer < c.Layers && m.err == nil; layer++ {
		from, to := fmt.Sprintf("layers.%d.", layer), fmt.Sprintf("blk.%d.", layer)
		m.weight(from+"input_layernorm", to+"attn_norm", c.Width)
		m.rearranged(rotary, from+"self_attn.q_proj", to+"attn_q", queries, c.Width)
		m.rearranged(rotary, from+"self_attn.k_proj", to+"attn_k", keys, c.Width)
		m.affine(from+"self_attn.v_proj", to+"attn_v", keys, c.Width)
		if c.ModelType == "qwen3" {
			m.weight(from+"self_attn.q_norm", to+"attn_q_norm", c.HeadSize)
			m.weight(from+"self_attn.k_norm", to+"attn_k_norm", c.HeadSize)
		}
		m.affine(from+"self_attn.o_proj", to+"attn_output", c.Width, queries)
		m.weight(from+"post_attention_layernorm", to+"ffn_norm", c.Width)
		m.affine(from+"mlp.gate_proj", to+"ffn_gate", c.FeedForward, c.Width)
		m.affine(from+"mlp.up_proj", to+"ffn_up", c.FeedForward, c.Width)
		m.affine(from+"mlp.down_proj", to+"ffn_down", c.Width, c.FeedForward)
		m.ignore(from + "self_attn.rotary_emb.")
	}
	m.weight("norm", "output_norm", c.Width)
	m.output(c)
}
