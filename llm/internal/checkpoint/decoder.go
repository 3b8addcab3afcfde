package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/heddle/heddle/tensor"
)

// decoder returns a family with rotary positions, and fills in the usual defaults.
func decoder(architecture string, defaults config, describe func(*Model) error, tensors func(*config, *mapper)) family {
	defaults.Activation = cmp.Or(defaults.Activation, "silu")
	defaults.RMSEpsilon, defaults.Theta = cmp.Or(defaults.RMSEpsilon, 1e-6), cmp.Or(defaults.Theta, 10000)
	return family{architecture, defaults, "model.", describe, tensors}
}

// describeDecoder writes what all decoders have. See describeRope for the schemes.
func (m *Model) describeDecoder(ropeSchemes ...string) error {
	c := m.config
	if c.UseWindow {
		return errors.New("use_sliding_window is not supported")
	}
	m.set("attention.head_count_kv", uint32(c.KVHeads))
	m.set("attention.key_length", uint32(c.HeadSize))
	m.set("attention.value_length", uint32(c.HeadSize))
	m.set("attention.layer_norm_rms_epsilon", c.RMSEpsilon)
	m.set("vocab_size", uint32(c.Vocabulary))
	return m.describeRope(ropeSchemes...)
}

func (c *config) checkSiLU() error { return c.checkActivation("silu", "swish") }

// describeWindow writes the sliding window, if there is one.
func (m *Model) describeWindow() error {
	window := int(m.config.Window)
	if window == 0 {
		return nil
	}
	m.set("attention.sliding_window", uint32(window))
	return checkSizes(size{"sliding_window", window, maxSize})
}

func (m *Model) describeExperts() error {
	c := m.config
	m.set("expert_count", uint32(c.Experts))
	m.set("expert_used_count", uint32(c.Chosen))
	m.set("expert_feed_forward_length", uint32(c.ExpertWidth))
	return checkSizes(size{"num_experts", c.Experts, maxExperts}, size{"num_experts_per_tok", c.Chosen, min(c.Experts, maxChosen)},
		size{"moe_intermediate_size", c.ExpertWidth, maxSize})
}

// The values of layer_types.
const global, sliding, recurrent = "full_attention", "sliding_attention", "linear_attention"

// settleLayerTypes checks that each layer is global or of the other type, and
// spells them out if config.json gives only a period.
func (c *config) settleLayerTypes(other string) error {
	if c.LayerTypes == nil {
		if c.Period < 1 {
			return fmt.Errorf("layer_types is missing, and the period of the layers is %d", c.Period)
		}
		c.LayerTypes = c.periodic(other, c.Period)
	}
	if len(c.LayerTypes) != c.Layers {
		return fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(c.LayerTypes), c.Layers)
	}
	for _, t := range c.LayerTypes {
		if t != global && t != other {
			return unsupported("the layer type", t, global, other)
		}
	}
	return nil
}

func (c *config) periodic(other string, period int) []string {
	types := slices.Repeat([]string{other}, c.Layers)
	for i := period - 1; i < c.Layers; i += period {
		types[i] = global
	}
	return types
}

// describePeriod is for the families whose GGUF files can only repeat one pattern of layers.
func (m *Model) describePeriod(key, other string) error {
	c := m.config
	if err := c.settleLayerTypes(other); err != nil {
		return err
	}
	period := cmp.Or(slices.Index(c.LayerTypes, global)+1, c.Layers+1)
	if !slices.Equal(c.LayerTypes, c.periodic(other, period)) {
		return fmt.Errorf("layer_types is supported only with %s at regular intervals", global)
	}
	m.set(key, uint32(period))
	return nil
}

// A block moves the tensors of one layer.
type block struct {
	*config
	*mapper
	index    int
	from, to string // prefixes
}

func (m *mapper) blocks(c *config) iter.Seq[block] {
	return func(yield func(block) bool) {
		for i := 0; i < c.Layers && m.err == nil; i++ {
			b := block{c, m, i, fmt.Sprintf("layers.%d.", i), fmt.Sprintf("blk.%d.", i)}
			m.ignore(b.from + "self_attn.rotary_emb.")
			if !yield(b) {
				return
			}
		}
	}
}

// A normMover is mapper.norm or mapper.offsetNorm.
type normMover func(from, to string, size int)

func (m *mapper) norm(from, to string, size int) { m.weight(from, to, size) }

// attention moves the four projections. The rows of queries and keys go through reorder.
func (b block) attention(reorder change) {
	queries, keys := b.Heads*b.HeadSize, b.KVHeads*b.HeadSize
	b.rearranged(reorder, b.from+"self_attn.q_proj", b.to+"attn_q", queries, b.Width)
	b.rearranged(reorder, b.from+"self_attn.k_proj", b.to+"attn_k", keys, b.Width)
	b.affine(b.from+"self_attn.v_proj", b.to+"attn_v", keys, b.Width)
	b.affine(b.from+"self_attn.o_proj", b.to+"attn_output", b.Width, queries)
}

func (b block) headNorms(move normMover) {
	move(b.from+"self_attn.q_norm", b.to+"attn_q_norm", b.HeadSize)
	move(b.from+"self_attn.k_norm", b.to+"attn_k_norm", b.HeadSize)
}

// feedForward moves a gated network, whose names in GGUF end in suffix.
func (b block) feedForward(from, suffix string, inner int) {
	b.affine(b.from+from+".gate_proj", b.to+"ffn_gate"+suffix, inner, b.Width)
	b.affine(b.from+from+".up_proj", b.to+"ffn_up"+suffix, inner, b.Width)
	b.affine(b.from+from+".down_proj", b.to+"ffn_down"+suffix, b.Width, inner)
}

// experts moves the experts under a name. Checkpoints have either three matrices
// for each, or two tensors for all.
func (b block) experts(from string) {
	from = b.from + from + "."
	if b.has(from + "gate_up_proj") {
		joint := b.take(from+"gate_up_proj", b.Experts, 2*b.ExpertWidth, b.Width)
		b.add(b.to+"ffn_gate_exps.weight", joint, half(1, 0))
		b.add(b.to+"ffn_up_exps.weight", joint, half(1, 1))
		b.add(b.to+"ffn_down_exps.weight", b.take(from+"down_proj", b.Experts, b.Width, b.ExpertWidth))
		return
	}
	gate, up, down := "gate_proj", "up_proj", "down_proj"
	if b.has(from + "0.w1.weight") {
		gate, up, down = "w1", "w3", "w2"
	}
	stacked := func(name, to string, shape ...int) {
		var parts []tensor.Source
		for e := 0; e < b.Experts && b.err == nil; e++ {
			name := fmt.Sprintf("%s%d.%s.weight", from, e, name)
			if parts = append(parts, b.take(name, shape...)); b.err == nil && parts[e].Type() != parts[0].Type() {
				b.fail("tensor %q has another dtype than the first expert's", name)
			}
		}
		if b.err == nil {
			b.add(b.to+to+".weight", stack(parts))
		}
	}
	stacked(gate, "ffn_gate_exps", b.ExpertWidth, b.Width)
	stacked(up, "ffn_up_exps", b.ExpertWidth, b.Width)
	stacked(down, "ffn_down_exps", b.Width, b.ExpertWidth)
}

// mixture moves a router and its experts.
func (b block) mixture(from string) {
	b.weight(b.from+from+".gate", b.to+"ffn_gate_inp", b.Experts, b.Width)
	b.experts(from + ".experts")
}
