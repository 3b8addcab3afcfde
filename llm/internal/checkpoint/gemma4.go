package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/arch"
)

type gemma4Config struct {
	GlobalHeadSize int                `json:"global_head_dim"`
	GlobalKVHeads  int                `json:"num_global_key_value_heads"`
	PerLayer       map[int]layerHeads `json:"per_layer_config"` // both of the above, as transformers saves them now
	KeysAreValues  bool               `json:"attention_k_eq_v"` // in global layers

	SharedLayers int      `json:"num_kv_shared_layers"` // the last ones, which have no keys and values of their own
	DoubleWide   bool     `json:"use_double_wide_mlp"`  // in those
	InputWidth   optional `json:"hidden_size_per_layer_input"`
	Mixture      bool     `json:"enable_moe_block"`
}

type layerHeads struct {
	Size  int `json:"head_dim"`
	Count int `json:"num_key_value_heads"`
}

var gemma4, gemma4Unified = gemma4Family(512, 256), gemma4Family(1024, 0)

func gemma4Family(window, inputWidth optional) family {
	defaults := config{Layers: 30, Vocabulary: 262144, Window: window}
	defaults.GlobalHeadSize, defaults.InputWidth = 512, inputWidth
	return gemmaFamily("gemma4", defaults, describeGemma4, gemma4Tensors)
}

// headsOf returns the key heads of a layer.
func (c *config) headsOf(layer int) layerHeads {
	h := c.PerLayer[layer]
	if c.PerLayer == nil && c.LayerTypes[layer] == global {
		if h.Size = c.GlobalHeadSize; c.KeysAreValues {
			h.Count = c.GlobalKVHeads
		}
	}
	return layerHeads{cmp.Or(h.Size, c.HeadSize), cmp.Or(h.Count, c.KVHeads)}
}

func (c *config) sharesCache(layer int) bool { return layer >= c.Layers-c.SharedLayers }

func (c *config) feedForwardOf(layer int) int {
	if c.DoubleWide && c.sharesCache(layer) {
		return 2 * c.FeedForward
	}
	return c.FeedForward
}

func describeGemma4(m *Model) error {
	c := m.config
	c.Rope = cmp.Or(c.Rope, &rope{Type: "proportional", Fraction: 0.25})
	switch err := cmp.Or(m.describeGemma("proportional"), c.settleLayerTypes(sliding)); {
	case err != nil:
		return err
	case c.rope().Type != "proportional":
		return unsupported("the RoPE type", c.rope().Type, "proportional")
	case c.SharedLayers < 0 || c.SharedLayers >= c.Layers:
		return fmt.Errorf("num_kv_shared_layers is %d of %d", c.SharedLayers, c.Layers)
	case c.InputWidth < 0 || c.InputWidth > maxSize:
		return fmt.Errorf("hidden_size_per_layer_input is %d", c.InputWidth)
	}
	c.LayerTypes[c.Layers-1] = global // as transformers does

	var slides []bool
	var kvHeads, widths []int32
	sizes := map[string]int{sliding: c.HeadSize, global: c.headsOf(c.Layers - 1).Size}
	for i, t := range c.LayerTypes {
		h := c.headsOf(i)
		if err := checkSizes(size{"global_head_dim", h.Size, arch.MaxHeadSize}, size{"num_global_key_value_heads", h.Count, c.Heads}); err != nil {
			return err
		} else if h.Size != sizes[t] {
			return errors.New("per_layer_config is supported only with one head_dim for each type of layer")
		}
		slides, kvHeads, widths = append(slides, t == sliding), append(kvHeads, int32(h.Count)), append(widths, int32(c.feedForwardOf(i)))
	}
	m.set("attention.sliding_window_pattern", slides)
	m.set("attention.head_count_kv", kvHeads)
	m.set("feed_forward_length", widths)
	for _, key := range []string{"attention.key_length", "attention.value_length", "rope.dimension_count"} {
		m.set(key, uint32(sizes[global]))
		m.set(key+"_swa", uint32(sizes[sliding]))
	}
	m.set("attention.shared_kv_layers", uint32(c.SharedLayers))
	m.set("embedding_length_per_layer_input", uint32(c.InputWidth))
	if c.Mixture {
		return m.describeExperts()
	}
	return nil
}

func gemma4Tensors(c *config, m *mapper) {
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	// Only the first pairs of a global head turn. The rest get a divisor that stops them.
	const stopped = 1e30
	headSize := c.headsOf(c.Layers - 1).Size
	divisors := slices.Repeat([]float32{stopped}, headSize/2)
	for pair := range c.rope().turning(headSize) / 2 {
		divisors[pair] = 1
	}
	m.add("rope_freqs.weight", derive.Vector(divisors))

	input := int(c.InputWidth)
	if input > 0 {
		m.weight("embed_tokens_per_layer", "per_layer_token_embd", c.Vocabulary, c.Layers*input)
		m.weight("per_layer_model_projection", "per_layer_model_proj", c.Layers*input, c.Width)
		m.norm("per_layer_projection_norm", "per_layer_proj_norm", input)
	}
	for b := range m.blocks(c) {
		b.gemmaNorms(m.norm)
		b.gemma4Attention()
		b.feedForward("mlp", "", c.feedForwardOf(b.index))
		if c.Mixture {
			b.gemma4Mixture()
		}
		if input > 0 {
			m.weight(b.from+"per_layer_input_gate", b.to+"inp_gate", input, c.Width)
			m.weight(b.from+"per_layer_projection", b.to+"proj", c.Width, input)
			m.norm(b.from+"post_per_layer_input_norm", b.to+"post_norm", c.Width)
		}
		m.add(b.to+"layer_output_scale.weight", m.take(b.from+"layer_scalar", 1))
	}
	m.norm("norm", "output_norm", c.Width)
	m.output(c)
}

func (b block) gemma4Attention() {
	from, h := b.from+"self_attn.", b.headsOf(b.index)
	b.weight(from+"q_proj", b.to+"attn_q", b.Heads*h.Size, b.Width)
	b.norm(from+"q_norm", b.to+"attn_q_norm", h.Size)
	b.weight(from+"o_proj", b.to+"attn_output", b.Width, b.Heads*h.Size)
	if b.sharesCache(b.index) {
		b.ignore(from+"k_proj.", from+"k_norm.", from+"v_proj.") // saved, but never used
		return
	}
	b.weight(from+"k_proj", b.to+"attn_k", h.Count*h.Size, b.Width)
	b.norm(from+"k_norm", b.to+"attn_k_norm", h.Size)
	if !b.KeysAreValues || b.LayerTypes[b.index] == sliding {
		b.weight(from+"v_proj", b.to+"attn_v", h.Count*h.Size, b.Width)
	}
}

func (b block) gemma4Mixture() {
	b.weight(b.from+"router.proj", b.to+"ffn_gate_inp", b.Experts, b.Width)
	b.add(b.to+"ffn_gate_inp.scale", b.take(b.from+"router.scale", b.Width))
	b.add(b.to+"ffn_down_exps.scale", b.take(b.from+"router.per_expert_scale", b.Experts))
	b.experts("experts")
	b.norm(b.from+"post_feedforward_layernorm_1", b.to+"post_ffw_norm_1", b.Width)
	b.norm(b.from+"pre_feedforward_layernorm_2", b.to+"pre_ffw_norm_2", b.Width)
	b.norm(b.from+"post_feedforward_layernorm_2", b.to+"post_ffw_norm_2", b.Width)
}
