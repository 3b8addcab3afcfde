package specimen

import (
	"cmp"
	"math"
	"strings"
)

var specimens = map[string]func(*model){
	"gemma3":    gemma3,
	"gemma4":    func(m *model) { gemma4(m, false) },
	"gemma4moe": func(m *model) { gemma4(m, true) },
	"gpt-oss":   gptOSS,
	"mistral":   func(m *model) { llama(m, "llama", false).set(keys{"attention.sliding_window": Window}) },
	"mistral3":  func(m *model) { llama(m, "mistral3", false).yarn().set(keys{"attention.temperature_scale": 0.1}) },
	"mixtral":   func(m *model) { llama(m, "llama", true) },
	"phi3":      phi3,
	"qwen3moe":  func(m *model) { llama(m, "qwen3moe", true) },
	"qwen35":    func(m *model) { qwen35(m, "qwen35") },
	"qwen35moe": func(m *model) { qwen35(m, "qwen35moe") },
}

// classics are the families whose real models are small enough to be tested.
var classics = map[string]func(*model){
	"bert":  bert,
	"gpt2":  gpt2,
	"llama": func(m *model) { llama(m, "llama", false) },
	"qwen2": func(m *model) { llama(m, "qwen2", false) },
	"qwen3": func(m *model) { llama(m, "qwen3", false) },
}

const width, originalContext = 256, 64

func (m *model) setHeads(size, turning int) {
	m.set(keys{
		"attention.head_count": m.Heads, "attention.head_count_kv": m.KVHeads,
		"attention.key_length": size, "attention.value_length": size, "rope.dimension_count": turning,
	})
}

func (m *model) yarn() *model {
	m.set(keys{"rope.scaling.type": "yarn", "rope.scaling.factor": 16.0, "rope.scaling.original_context_length": originalContext})
	return m
}

func (m *model) attention(queries, size int) {
	m.matrix("attn_q", queries*size, m.Width)
	m.matrix("attn_k", m.KVHeads*size, m.Width)
	m.matrix("attn_v", m.KVHeads*size, m.Width)
	m.matrix("attn_output", m.Width, m.Heads*size)
}

func (m *model) attentionBiases(size int) {
	m.bias("attn_q", m.Heads*size)
	m.bias("attn_k", m.KVHeads*size)
	m.bias("attn_v", m.KVHeads*size)
}

// feedForward takes the leading axis of a mixture's experts, if any.
func (m *model) feedForward(suffix string, inner int, leading ...int) {
	m.matrix("ffn_gate"+suffix, append(leading, inner, m.Width)...)
	m.matrix("ffn_up"+suffix, append(leading, inner, m.Width)...)
	m.matrix("ffn_down"+suffix, append(leading, m.Width, inner)...)
}

func (m *model) router(inner int) {
	m.set(keys{"expert_count": m.Experts, "expert_used_count": m.Chosen, "expert_feed_forward_length": inner})
	m.matrix("ffn_gate_inp", m.Experts, m.Width)
}

func llama(m *model, architecture string, mixture bool) *model {
	size := m.usually(width, 128)
	m.begin(architecture, cmp.Or(m.Layers, 2), func(int) {
		m.norms(m.Width, "attn_norm ffn_norm")
		m.attention(m.Heads, size)
		if architecture == "qwen2" {
			m.attentionBiases(size)
		}
		if strings.HasPrefix(architecture, "qwen3") {
			m.norms(size, "attn_q_norm attn_k_norm")
		}
		if mixture {
			m.router(m.Hidden)
			m.feedForward("_exps", m.Hidden, m.Experts)
		} else {
			m.feedForward("", m.Hidden)
		}
	})
	m.setHeads(size, size)
	return m
}

func phi3(m *model) {
	size := m.usually(4*96, 96)
	m.begin("phi3", 2, func(int) {
		m.norms(m.Width, "attn_norm ffn_norm")
		m.matrix("attn_qkv", (m.Heads+2*m.KVHeads)*size, m.Width)
		m.matrix("attn_output", m.Width, m.Heads*size)
		m.matrix("ffn_up", 2*m.Hidden, m.Width)
		m.matrix("ffn_down", m.Width, m.Hidden)
	})
	m.setHeads(size, size)
	m.set(keys{"rope.scaling.original_context_length": originalContext, "rope.scaling.attn_factor": 1.2, "attention.sliding_window": 262144})
	m.add("rope_factors_short.weight", 1.5, 0.2, size/2)
	m.add("rope_factors_long.weight", 8, 3, size/2)
}

// Like the real ones, its rows are not multiples of 256.
func gptOSS(m *model) {
	size := m.usually(320, 64)
	m.begin("gpt-oss", 2, func(int) {
		m.norms(m.Width, "attn_norm post_attention_norm")
		m.attention(m.Heads, size)
		m.add("attn_sinks.weight", 1, 1, m.Heads)
		m.router(m.Width)
		m.feedForward("_exps", m.Width, m.Experts)
		m.attentionBiases(size)
		m.bias("attn_output", m.Width)
		m.bias("ffn_gate_inp", m.Experts)
		for _, name := range []string{"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"} {
			m.bias(name, m.Experts, m.Width)
		}
	})
	m.setHeads(size, size)
	m.yarn().set(keys{"attention.sliding_window": Window})
}

// qwen35 has three recurrent layers, one of attention, and a block for multi-token prediction.
func qwen35(m *model, architecture string) {
	const layers, taps = 4, 4
	size, keyHeads, valueHeads := m.usually(width, 256), m.KVHeads, m.Heads
	state := (size + 1) / 2
	channels := (2*keyHeads + valueHeads) * state
	m.begin(architecture, layers+1, func(layer int) {
		m.norms(m.Width, "attn_norm post_attention_norm")
		if layer < layers-1 {
			m.matrix("attn_qkv", channels, m.Width)
			m.matrix("attn_gate", valueHeads*state, m.Width)
			m.matrix("ssm_conv1d", channels, taps)
			m.matrix("ssm_alpha", valueHeads, m.Width)
			m.matrix("ssm_beta", valueHeads, m.Width)
			m.bias("ssm_dt", valueHeads)
			m.add("ssm_a", -0.1, 0.05, valueHeads)
			m.norms(state, "ssm_norm")
			m.matrix("ssm_out", m.Width, valueHeads*state)
		} else {
			m.attention(2*m.Heads, size)
			m.norms(size, "attn_q_norm attn_k_norm")
		}
		if architecture == "qwen35" {
			m.feedForward("", m.Hidden)
		} else {
			m.router(m.Width)
			m.feedForward("_exps", m.Width, m.Experts)
			m.feedForward("_shexp", m.Hidden)
			m.matrix("ffn_gate_inp_shexp", m.Width)
		}
		if layer == layers {
			m.matrix("nextn.eh_proj", m.Width, 2*m.Width)
			m.norms(m.Width, "nextn.enorm nextn.hnorm nextn.shared_head_norm")
		}
	})
	m.setHeads(size, size/4)
	m.set(keys{
		"nextn_predict_layers": 1, "full_attention_interval": 4, "rope.dimension_sections": []int32{11, 11, 10, 0},
		"ssm.conv_kernel": taps, "ssm.state_size": state, "ssm.group_count": keyHeads,
		"ssm.time_step_rank": valueHeads, "ssm.inner_size": valueHeads * state,
	})
}

const gemmaNorms = "attn_norm post_attention_norm ffn_norm post_ffw_norm"

func gemma3(m *model) {
	size := m.usually(width, 256)
	m.begin("gemma3", 3, func(int) {
		m.norms(m.Width, gemmaNorms)
		m.attention(m.Heads, size)
		m.norms(size, "attn_q_norm attn_k_norm")
		m.feedForward("", m.Hidden)
	})
	m.setHeads(size, size)
	m.set(keys{
		"attention.sliding_window": Window, "attention.sliding_window_pattern": 3,
		"rope.scaling.type": "linear", "rope.scaling.factor": 8.0,
	})
}

// gemma4 is of the 26B's kind, whose global layers have fewer heads and no values of
// their own, or else of the E4B's, whose last layers have no cache.
func gemma4(m *model, mixture bool) {
	localSize := m.usually(width, 256)
	globalSize, kv := 2*localSize, int32(m.KVHeads)
	slides, groups, shared, input := []bool{true, false, true, false}, []int32{kv, kv, kv, kv}, 2, localSize
	if mixture {
		slides, groups, shared, input = []bool{true, false}, []int32{kv, 1}, 0, 0
	}
	m.begin("gemma4", len(slides), func(layer int) {
		size := globalSize
		if slides[layer] {
			size = localSize
		}
		m.norms(m.Width, gemmaNorms)
		m.matrix("attn_q", m.Heads*size, m.Width)
		scale := 1 / math.Sqrt(float64(size)) // the scores have no other
		m.add("attn_q_norm.weight", scale, scale/10, size)
		m.matrix("attn_output", m.Width, m.Heads*size)
		if layer < len(slides)-shared {
			m.matrix("attn_k", int(groups[layer])*size, m.Width)
			m.norms(size, "attn_k_norm")
			if slides[layer] || !mixture {
				m.matrix("attn_v", int(groups[layer])*size, m.Width)
			}
		}
		m.feedForward("", m.Hidden)
		if mixture {
			m.router(m.Width)
			m.matrix("ffn_gate_up_exps", m.Experts, 2*m.Width, m.Width)
			m.matrix("ffn_down_exps", m.Experts, m.Width, m.Width)
			m.add("ffn_gate_inp.scale", math.Sqrt(float64(m.Width)), 1, m.Width)
			m.add("ffn_down_exps.scale", 1, 0.2, m.Experts)
			m.norms(m.Width, "post_ffw_norm_1 pre_ffw_norm_2 post_ffw_norm_2")
		} else {
			m.matrix("inp_gate", input, m.Width)
			m.matrix("proj", m.Width, input)
			m.norms(m.Width, "post_norm")
		}
		m.add("layer_output_scale.weight", 0.8, 0.1, 1)
	})
	if input > 0 {
		m.matrix("per_layer_token_embd", m.Vocabulary, len(slides)*input)
		m.matrix("per_layer_model_proj", len(slides)*input, m.Width)
		m.norms(input, "per_layer_proj_norm")
	}
	m.add("rope_freqs.weight", 8, 3, globalSize/2)
	m.setHeads(globalSize, globalSize)
	m.set(keys{
		"attention.head_count_kv": groups, "attention.sliding_window": Window, "attention.sliding_window_pattern": slides,
		"attention.key_length_swa": localSize, "attention.value_length_swa": localSize, "rope.dimension_count_swa": localSize,
		"attention.shared_kv_layers": shared, "embedding_length_per_layer_input": input, "final_logit_softcapping": 30.0,
	})
}

// learned describes a family that has a table of positions, and norms with biases.
func (m *model) learned(architecture, norms string) {
	size := m.usually(width, 64)
	m.embedding(architecture, 2)
	m.blocks(func(int) {
		m.layerNorms(norms)
		m.attention(m.Heads, size)
		m.attentionBiases(size)
		m.matrix("ffn_up", m.Hidden, m.Width)
		m.matrix("ffn_down", m.Width, m.Hidden)
	})
	m.matrix("position_embd", Context, m.Width)
	m.setHeads(size, 0)
	m.set(keys{"attention.layer_norm_epsilon": 1e-5})
}

func (m *model) layerNorms(names string) {
	for name := range strings.FieldsSeq(names) {
		m.norms(m.Width, name)
		m.bias(name, m.Width)
	}
}

func gpt2(m *model) {
	m.learned("gpt2", "attn_norm ffn_norm")
	m.layerNorms("output_norm")
}

// bert is a cross-encoder.
func bert(m *model) {
	m.learned("bert", "attn_output_norm layer_output_norm")
	m.layerNorms("token_embd_norm")
	m.matrix("token_types", 2, m.Width)
	m.matrix("cls", m.Width, m.Width)
	m.matrix("cls.output", 1, m.Width)
}
