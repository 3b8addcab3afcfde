package checkpoint

import (
	"cmp"
	"errors"
	"math"

	"github.com/heddle/heddle/llm/internal/arch"
)

// deltaConfig describes the recurrent layers of Qwen 3.5.
type deltaConfig struct {
	Taps       int `json:"linear_conv_kernel_dim"`
	KeySize    int `json:"linear_key_head_dim"`
	ValueSize  int `json:"linear_value_head_dim"`
	KeyHeads   int `json:"linear_num_key_heads"`
	ValueHeads int `json:"linear_num_value_heads"`
}

var (
	qwen35    = qwen35Family("qwen35", config{KVHeads: 4})
	qwen35MoE = qwen35Family("qwen35moe", config{KVHeads: 2, Experts: 256, Chosen: 8, ExpertWidth: 512, SharedWidth: 512})
)

func qwen35Family(architecture string, defaults config) family {
	defaults.Context, defaults.HeadSize, defaults.RotaryFraction, defaults.Period = 32768, 256, 0.25, 4
	defaults.deltaConfig = deltaConfig{Taps: 4, KeySize: 128, ValueSize: 128, KeyHeads: 16, ValueHeads: 32}
	return decoder(architecture, defaults, describeQwen35, qwen35Tensors)
}

func describeQwen35(m *Model) error {
	c := m.config
	err := cmp.Or(describeQwen(m), m.describePeriod("full_attention_interval", recurrent), checkSizes(
		size{"linear_conv_kernel_dim", c.Taps, arch.MaxHeadSize},
		size{"linear_key_head_dim", c.KeySize, arch.MaxHeadSize}, size{"linear_value_head_dim", c.ValueSize, arch.MaxHeadSize},
		size{"linear_num_value_heads", c.ValueHeads, arch.MaxHeadSize}, size{"linear_num_key_heads", c.KeyHeads, c.ValueHeads},
	))
	if err != nil {
		return err
	}
	if c.ValueHeads%c.KeyHeads != 0 {
		return errors.New("linear_num_key_heads does not divide linear_num_value_heads")
	}
	m.set("ssm.conv_kernel", uint32(c.Taps))
	m.set("ssm.state_size", uint32(c.KeySize))
	m.set("ssm.group_count", uint32(c.KeyHeads))
	m.set("ssm.time_step_rank", uint32(c.ValueHeads))
	m.set("ssm.inner_size", uint32(c.ValueHeads*c.ValueSize))
	// llama.cpp requires these. They tell the axes of images apart, which in text are all one.
	m.set("rope.dimension_sections", []int32{11, 11, 10, 0})
	if c.architecture == "qwen35" {
		return nil
	}
	m.set("expert_shared_feed_forward_length", uint32(c.SharedWidth))
	return cmp.Or(m.describeExperts(), checkSizes(size{"shared_expert_intermediate_size", c.SharedWidth, maxSize}))
}

func qwen35Tensors(c *config, m *mapper) {
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	for b := range m.blocks(c) {
		m.offsetNorm(b.from+"input_layernorm", b.to+"attn_norm", c.Width)
		if c.LayerTypes[b.index] == recurrent {
			b.gatedDelta()
		} else {
			queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
			m.weight(b.from+"self_attn.q_proj", b.to+"attn_q", 2*queries, c.Width) // each head has its gate
			m.weight(b.from+"self_attn.k_proj", b.to+"attn_k", keys, c.Width)
			m.weight(b.from+"self_attn.v_proj", b.to+"attn_v", keys, c.Width)
			m.weight(b.from+"self_attn.o_proj", b.to+"attn_output", c.Width, queries)
			b.headNorms(m.offsetNorm)
		}
		m.offsetNorm(b.from+"post_attention_layernorm", b.to+"post_attention_norm", c.Width)
		if c.architecture == "qwen35" {
			b.feedForward("mlp", "", c.FeedForward)
			continue
		}
		b.mixture("mlp")
		b.feedForward("mlp.shared_expert", "_shexp", c.SharedWidth)
		m.add(b.to+"ffn_gate_inp_shexp.weight", m.take(b.from+"mlp.shared_expert_gate.weight", 1, c.Width), reshape(c.Width))
	}
	m.offsetNorm("norm", "output_norm", c.Width)
	m.output(c)
	m.ignore("mtp.") // the draft model of multi-token prediction
}

// gatedDelta moves a recurrent layer. A checkpoint keeps the value heads of one
// key head together, and GGUF deals them out: head h goes with key head h % KeyHeads.
func (b block) gatedDelta() {
	from, keys, values := b.from+"linear_attn.", b.KeyHeads*b.KeySize, b.ValueHeads*b.ValueSize
	deal := func(axis, skip, headSize int) change {
		return regroup(axis, skip, b.KeyHeads, b.ValueHeads/b.KeyHeads, headSize)
	}
	channels, heads := deal(0, 2*keys, b.ValueSize), deal(0, 0, 1)
	b.add(b.to+"attn_qkv.weight", b.take(from+"in_proj_qkv.weight", 2*keys+values, b.Width), channels)
	b.add(b.to+"ssm_conv1d.weight", b.take(from+"conv1d.weight", 2*keys+values, 1, b.Taps), reshape(2*keys+values, b.Taps), channels)
	b.add(b.to+"attn_gate.weight", b.take(from+"in_proj_z.weight", values, b.Width), deal(0, 0, b.ValueSize))
	b.add(b.to+"ssm_alpha.weight", b.take(from+"in_proj_a.weight", b.ValueHeads, b.Width), heads)
	b.add(b.to+"ssm_beta.weight", b.take(from+"in_proj_b.weight", b.ValueHeads, b.Width), heads)
	b.add(b.to+"ssm_dt.bias", b.take(from+"dt_bias", b.ValueHeads), heads)
	b.add(b.to+"ssm_a", b.take(from+"A_log", b.ValueHeads), heads, b.each(func(x float64) float64 { return -math.Exp(x) }))
	b.norm(from+"norm", b.to+"ssm_norm", b.ValueSize)
	b.add(b.to+"ssm_out.weight", b.take(from+"out_proj.weight", b.Width, values), deal(1, 0, b.ValueSize))
}
