package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// gemmaConfig holds the settings that only Gemma has.
type gemmaConfig struct {
	LocalTheta    float64 `json:"rope_local_base_freq"`
	QueryScalar   float64 `json:"query_pre_attn_scalar"`
	ScoreCap      float32 `json:"attn_logit_softcapping"`
	LogitCap      float32 `json:"final_logit_softcapping"`
	Bidirectional any     `json:"use_bidirectional_attention"`

	gemma4Config
}

var gemma3 = gemmaFamily("gemma3", config{Layers: 26, Vocabulary: 262208, Window: 4096, gemmaConfig: gemmaConfig{QueryScalar: 256}},
	describeGemma3, gemma3Tensors)

// gemmaFamily gives every default, since a multimodal config.json has only what differs.
func gemmaFamily(architecture string, d config, describe func(*Model) error, tensors func(*config, *mapper)) family {
	d.Width, d.FeedForward, d.Heads, d.KVHeads, d.HeadSize, d.Context = 2304, 9216, 8, 4, 256, 131072
	d.Activation, d.Tied, d.Period, d.Theta, d.LocalTheta = "gelu_pytorch_tanh", true, 6, 1e6, 1e4
	return decoder(architecture, d, describe, tensors)
}

func (m *Model) describeGemma(ropeSchemes ...string) error {
	c, local := m.config, new(rope)
	if c.Rope != nil {
		local = cmp.Or(c.Rope.Local, local)
	}
	theta := cmp.Or(local.Theta, c.LocalTheta)
	switch {
	case c.Bidirectional == true || c.Bidirectional == "all":
		return errors.New("use_bidirectional_attention is not supported")
	case cmp.Or(local.Type, local.OldType, "default") != "default" || cmp.Or(local.Fraction, 1) != 1:
		return errors.New("the rope_parameters of sliding_attention are supported only with a rope_theta")
	case theta <= 1 || theta > math.MaxFloat32:
		return fmt.Errorf("rope_local_base_freq is %v", theta)
	}
	m.set("rope.freq_base_swa", float32(theta))
	if c.LogitCap != 0 {
		m.set("final_logit_softcapping", c.LogitCap)
	}
	return cmp.Or(m.describeDecoder(ropeSchemes...), m.describeWindow(), c.checkActivation("gelu_pytorch_tanh"))
}

func describeGemma3(m *Model) error {
	c := m.config
	// GGUF has no key for the scale of the scores. Readers know the 27B by its depth.
	implied := c.HeadSize
	if c.Layers == 62 {
		implied = c.Width / c.Heads
	}
	if c.QueryScalar != float64(implied) {
		return fmt.Errorf("query_pre_attn_scalar is %v, and for this shape only %d is supported", c.QueryScalar, implied)
	}
	if c.ScoreCap != 0 {
		return errors.New("attn_logit_softcapping is not supported")
	}
	return cmp.Or(m.describeGemma(), m.describePeriod("attention.sliding_window_pattern", sliding))
}

func gemma3Tensors(c *config, m *mapper) {
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	for b := range m.blocks(c) {
		b.gemmaNorms(m.offsetNorm)
		b.attention(unchanged)
		b.headNorms(m.offsetNorm)
		b.feedForward("mlp", "", c.FeedForward)
	}
	m.offsetNorm("norm", "output_norm", c.Width)
	m.output(c)
}

func (b block) gemmaNorms(move normMover) {
	move(b.from+"input_layernorm", b.to+"attn_norm", b.Width)
	move(b.from+"post_attention_layernorm", b.to+"post_attention_norm", b.Width)
	move(b.from+"pre_feedforward_layernorm", b.to+"ffn_norm", b.Width)
	move(b.from+"post_feedforward_layernorm", b.to+"post_ffw_norm", b.Width)
}
