package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heddle/heddle/llm/internal/arch"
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
	return checkSizes(size{"num_experts", c.Experts, arch.MaxExperts}, size{"num_experts_per_tok", c.Chosen, min(c.Experts, arch.MaxChosen)},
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
