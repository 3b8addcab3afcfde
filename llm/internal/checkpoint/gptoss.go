package checkpoint

import (
	"cmp"
	"errors"

	"github.com/heddle/heddle/tensor"
)

// gptOSSConfig describes the experts' activation, which GGUF fixes.
type gptOSSConfig struct {
	GateSlope float64 `json:"swiglu_alpha"`
	GateLimit float64 `json:"swiglu_limit"`
}

var gptOSSActivation = gptOSSConfig{GateSlope: 1.702, GateLimit: 7}

var gptOSS = decoder("gpt-oss", config{
	Context: 131072, KVHeads: 8, HeadSize: 64, RMSEpsilon: 1e-5, Theta: 150000,
	Window: 128, Period: 2, Experts: 128, Chosen: 4, gptOSSConfig: gptOSSActivation,
}, describeGPTOSS, gptOSSTensors)

func describeGPTOSS(m *Model) error {
	c := m.config
	if c.gptOSSConfig != gptOSSActivation {
		return errors.New("only swiglu_alpha 1.702 with swiglu_limit 7 is supported")
	}
	c.Rope = cmp.Or(c.Rope, &rope{Type: "yarn", Factor: 32, Original: 4096, Truncate: new(false)})
	return cmp.Or(m.describeDecoder(), m.describeWindow(), m.describeExperts(), m.describePeriod("attention.sliding_window_pattern", sliding))
}

func gptOSSTensors(c *config, m *mapper) {
	recent := new(transposeCache)
	m.weight("embed_tokens", "token_embd", c.Vocabulary, c.Width)
	for b := range m.blocks(c) {
		m.norm(b.from+"input_layernorm", b.to+"attn_norm", c.Width)
		b.attention(unchanged)
		m.add(b.to+"attn_sinks.weight", m.take(b.from+"self_attn.sinks", c.Heads))
		m.norm(b.from+"post_attention_layernorm", b.to+"post_attention_norm", c.Width)
		m.affine(b.from+"mlp.router", b.to+"ffn_gate_inp", c.Experts, c.Width)

		// Floats are saved as [experts, in, out], and MXFP4 as [experts, out, in].
		experts := func(name string, out, in int) (weight, bias tensor.Source) {
			name = b.from + "mlp.experts." + name
			if m.has(name + "_blocks") {
				weight = m.takeMXFP4(name, c.Experts, out, in)
			} else if weight = m.take(name, c.Experts, in, out); weight != nil {
				weight = recent.transpose(weight)
			}
			return weight, m.take(name+"_bias", c.Experts, out)
		}
		weight, bias := experts("gate_up_proj", 2*c.ExpertWidth, c.Width)
		separate := regroup(1, 0, c.ExpertWidth, 2, 1) // the rows of gate and up alternate
		for i, name := range []string{"ffn_gate_exps", "ffn_up_exps"} {
			m.add(b.to+name+".weight", weight, separate, half(1, i))
			m.add(b.to+name+".bias", bias, separate, half(1, i))
		}
		weight, bias = experts("down_proj", c.Width, c.ExpertWidth)
		m.add(b.to+"ffn_down_exps.weight", weight)
		m.add(b.to+"ffn_down_exps.bias", bias)
	}
	m.norm("norm", "output_norm", c.Width)
	m.output(c)
}
