package checkpoint

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/internal/derive"
)

var phi3 = decoder("phi3", config{Context: 4096, Original: 4096, RMSEpsilon: 1e-5}, describePhi3, phi3Tensors)

func describePhi3(m *Model) error {
	return cmp.Or(m.describeDecoder("longrope"), m.describeWindow(), m.config.checkSiLU())
}

func (m *Model) describeLongRope(r rope) error {
	pairs := r.turning(m.config.HeadSize) / 2
	if len(r.Long) != pairs || len(r.Short) != pairs || min(slices.Min(r.Long), slices.Min(r.Short)) <= 0 {
		return fmt.Errorf("long_factor and short_factor must each be %d positive numbers", pairs)
	}
	stretch := cmp.Or(r.Factor, float64(m.config.Context)/float64(r.Original))
	magnitude := math.Sqrt(1 + math.Log(max(stretch, 1))/math.Log(float64(r.Original)))
	m.set("rope.scaling.original_context_length", uint32(r.Original))
	m.set("rope.scaling.attn_factor", float32(cmp.Or(r.Attention, magnitude)))
	return checkSizes(size{"original_max_position_embeddings", r.Original, maxSize})
}

func phi3Tensors(c *config, m *mapper) {
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	if r := c.rope(); r.Type == "longrope" {
		m.add("rope_factors_long.weight", derive.Vector(r.Long))
		m.add("rope_factors_short.weight", derive.Vector(r.Short))
	}
	for b := range m.blocks(c) {
		m.norm(b.from+"input_layernorm", b.to+"attn_norm", c.Width)
		m.weight(b.from+"self_attn.qkv_proj", b.to+"attn_qkv", (c.Heads+2*c.KVHeads)*c.HeadSize, c.Width)
		m.weight(b.from+"self_attn.o_proj", b.to+"attn_output", c.Width, c.Heads*c.HeadSize)
		m.norm(b.from+"post_attention_layernorm", b.to+"ffn_norm", c.Width)
		m.weight(b.from+"mlp.gate_up_proj", b.to+"ffn_up", 2*c.FeedForward, c.Width)
		m.weight(b.from+"mlp.down_proj", b.to+"ffn_down", c.Width, c.FeedForward)
	}
	m.norm("norm", "output_norm", c.Width)
	m.output(c)
}
