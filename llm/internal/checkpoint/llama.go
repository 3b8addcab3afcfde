package checkpoint

import (
	"cmp"
	"errors"
)

var (
	llama   = decoder("llama", config{Context: 2048}, describeLlama, llamaTensors)
	mistral = decoder("llama", config{Context: 131072, KVHeads: 8, Window: 4096}, describeMistral, llamaTensors)
	mixtral = decoder("llama", config{Context: 131072, KVHeads: 8, RMSEpsilon: 1e-5, Theta: 1e6, Experts: 8, Chosen: 2},
		describeMixtral, llamaTensors)
	ministral3 = decoder("mistral3", config{Context: 262144, KVHeads: 8, HeadSize: 128, RMSEpsilon: 1e-5},
		describeMinistral3, llamaTensors)

	qwen2    = decoder("qwen2", config{Context: 32768}, describeQwen, llamaTensors)
	qwen3    = decoder("qwen3", config{Context: 32768, HeadSize: 128}, describeQwen, llamaTensors)
	qwen3MoE = decoder("qwen3moe", config{Context: 32768, KVHeads: 4, Experts: 128, Chosen: 8, ExpertWidth: 768},
		describeQwen3MoE, llamaTensors)
)

func describeLlama(m *Model) error { return cmp.Or(m.describeDecoder("llama3"), m.config.checkSiLU()) }

func describeMistral(m *Model) error {
	if m.config.LayerTypes != nil {
		return errors.New("layer_types is not supported")
	}
	return cmp.Or(describeLlama(m), m.describeWindow())
}

func describeMixtral(m *Model) error { return cmp.Or(describeMistral(m), m.describeExperts()) }

func describeMinistral3(m *Model) error {
	r := m.config.rope()
	if r.Type != "yarn" {
		return unsupported("the RoPE type", r.Type, "yarn")
	}
	m.set("attention.temperature_scale", r.Temperature)
	return describeMistral(m)
}

func describeQwen(m *Model) error { return cmp.Or(m.describeDecoder(), m.config.checkSiLU()) }

func describeQwen3MoE(m *Model) error {
	if !m.config.Renormalized {
		return errors.New("only norm_topk_prob true is supported")
	}
	return cmp.Or(describeQwen(m), m.describeExperts())
}

func llamaTensors(c *config, m *mapper) {
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	if r := c.rope(); r.Type == "llama3" {
		m.add("rope_freqs.weight", r.llama3Divisors(c.HeadSize))
	}
	// In GGUF these rotate neighbours, where the others rotate the two halves of a head.
	reorder := unchanged
	if c.architecture == "llama" || c.architecture == "mistral3" {
		reorder = regroup(0, 0, 2, c.HeadSize/2, 1)
	}
	for b := range m.blocks(c) {
		m.norm(b.from+"input_layernorm", b.to+"attn_norm", c.Width)
		b.attention(reorder)
		if c.architecture == "qwen3" || c.architecture == "qwen3moe" {
			b.headNorms(m.norm)
		}
		m.norm(b.from+"post_attention_layernorm", b.to+"ffn_norm", c.Width)
		switch {
		case c.ModelType != "mixtral" && c.ModelType != "qwen3_moe":
			b.feedForward("mlp", "", c.FeedForward)
		case m.has(b.from + "block_sparse_moe.gate.weight"):
			b.mixture("block_sparse_moe")
		default:
			b.mixture("mlp")
		}
	}
	m.norm("norm", "output_norm", c.Width)
	m.output(c)
}
