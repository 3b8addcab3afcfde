package specimen

import "math"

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

const (
	width, hidden   = 256, 512
	heads, kvHeads  = 4, 2
	experts, chosen = 4, 2
	originalContext = 64
)

func (m *model) heads(size, turning int) {
	m.set(keys{
		"attention.head_count": heads, "attention.head_count_kv": kvHeads,
		"attention.key_length": size, "attention.value_length": size, "rope.dimension_count": turning,
	})
}

func (m *model) yarn() *model {
	m.set(keys{"rope.scaling.type": "yarn", "rope.scaling.factor": 16.0, "rope.scaling.original_context_length": originalContext})
	return m
}

func (m *model) attention(queries, size int) {
	m.matrix("attn_q", queries*size, m.width)
	m.matrix("attn_k", kvHeads*size, m.width)
	m.matrix("attn_v", kvHeads*size, m.width)
	m.matrix("attn_output", m.width, heads*size)
}

// feedForward takes the leading axis of a mixture's experts, if any.
func (m *model) feedForward(suffix string, inner int, leading ...int) {
	m.matrix("ffn_gate"+suffix, append(leading, inner, m.width)...)
	m.matrix("ffn_up"+suffix, append(leading, inner, m.width)...)
	m.matrix("ffn_down"+suffix, append(leading, m.width, inner)...)
}

func (m *model) router(inner int) {
	m.set(keys{"expert_count": experts, "expert_used_count": chosen, "expert_feed_forward_length": inner})
	m.matrix("ffn_gate_inp", experts, m.width)
}

func llama(m *model, architecture string, mixture bool) *model {
	const size = 128
	m.begin(architecture, width, 2, func(int) {
		m.norms(width, "attn_norm ffn_norm")
		m.attention(heads, size)
		if architecture == "qwen3moe" {
			m.norms(size, "attn_q_norm attn_k_norm")
		}
		if mixture {
			m.router(hidden)
			m.feedForward("_exps", hidden, experts)
		} else {
			m.feedForward("", hidden)
		}
	})
	m.heads(size, size)
	return m
}

func phi3(m *model) {
	const size, width = 96, heads * 96
	m.begin("phi3", width, 2, func(int) {
		m.norms(width, "attn_norm ffn_norm")
		m.matrix("attn_qkv", (heads+2*kvHeads)*size, width)
		m.matrix("attn_output", width, width)
		m.matrix("ffn_up", 2*hidden, width)
		m.matrix("ffn_down", width, hidden)
	})
	m.heads(size, size)
	m.set(keys{"rope.scaling.original_context_length": originalContext, "rope.scaling.attn_factor": 1.2, "attention.sliding_window": 262144})
	m.add("rope_factors_short.weight", 1.5, 0.2, size/2)
	m.add("rope_factors_long.weight", 8, 3, size/2)
}

// Like the real ones, its rows are not multiples of 256.
func gptOSS(m *model) {
	const size, width = 64, 320
	m.begin("gpt-oss", width, 2, func(int) {
		m.norms(width, "attn_norm post_attention_norm")
		m.attention(heads, size)
		m.add("attn_sinks.weight", 1, 1, heads)
		m.router(width)
		m.feedForward("_exps", width, experts)
		m.bias("attn_q", heads*size)
		m.bias("attn_k", kvHeads*size)
		m.bias("attn_v", kvHeads*size)
		m.bias("attn_output", width)
		m.bias("ffn_gate_inp", experts)
		for _, name := range []string{"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"} {
			m.bias(name, experts, width)
		}
	})
	m.heads(size, size)
	m.yarn().set(keys{"attention.sliding_window": Window})
}

// qwen35 has three recurrent layers, one of attention, and a block for multi-token prediction.
func qwen35(m *model, architecture string) {
	const layers, size = 4, 256
	const keyHeads, valueHeads, state, taps = 2, 4, 128, 4
	const channels = (2*keyHeads + valueHeads) * state
	m.begin(architecture, width, layers+1, func(layer int) {
		m.norms(width, "attn_norm post_attention_norm")
		if layer < layers-1 {
			m.matrix("attn_qkv", channels, width)
			m.matrix("attn_gate", valueHeads*state, width)
			m.matrix("ssm_conv1d", channels, taps)
			m.matrix("ssm_alpha", valueHeads, width)
			m.matrix("ssm_beta", valueHeads, width)
			m.bias("ssm_dt", valueHeads)
			m.add("ssm_a", -0.1, 0.05, valueHeads)
			m.norms(state, "ssm_norm")
			m.matrix("ssm_out", width, valueHeads*state)
		} else {
			m.attention(2*heads, size)
			m.norms(size, "attn_q_norm attn_k_norm")
		}
		if architecture == "qwen35" {
			m.feedForward("", hidden)
		} else {
			m.router(width)
			m.feedForward("_exps", width, experts)
			m.feedForward("_shexp", hidden)
			m.matrix("ffn_gate_inp_shexp", width)
		}
		if layer == layers {
			m.matrix("nextn.eh_proj", width, 2*width)
			m.norms(width, "nextn.enorm nextn.hnorm nextn.shared_head_norm")
		}
	})
	m.heads(size, size/4)
	m.set(keys{
		"nextn_predict_layers": 1, "full_attention_interval": 4, "rope.dimension_sections": []int32{11, 11, 10, 0},
		"ssm.conv_kernel": taps, "ssm.state_size": state, "ssm.group_count": keyHeads,
		"ssm.time_step_rank": valueHeads, "ssm.inner_size": valueHeads * state,
	})
}

const gemmaNorms = "attn_norm post_attention_norm ffn_norm post_ffw_norm"

func gemma3(m *model) {
	const size = 256
	m.begin("gemma3", width, 3, func(int) {
		m.norms(width, gemmaNorms)
		m.attention(heads, size)
		m.norms(size, "attn_q_norm attn_k_norm")
		m.feedForward("", hidden)
	})
	m.heads(size, size)
	m.set(keys{
		"attention.sliding_window": Window, "attention.sliding_window_pattern": 3,
		"rope.scaling.type": "linear", "rope.scaling.factor": 8.0,
	})
}

// gemma4 is of the 26B's kind, whose global layers have fewer heads and no values of
// their own, or else of the E4B's, whose last layers have no cache.
func gemma4(m *model, mixture bool) {
	const localSize, globalSize = 256, 512
	slides, groups, shared, input := []bool{true, false, true, false}, []int32{2, 2, 2, 2}, 2, 256
	if mixture {
		slides, groups, shared, input = []bool{true, false}, []int32{2, 1}, 0, 0
	}
	m.begin("gemma4", width, len(slides), func(layer int) {
		size := globalSize
		if slides[layer] {
			size = localSize
		}
		m.norms(width, gemmaNorms)
		m.matrix("attn_q", heads*size, width)
		scale := 1 / math.Sqrt(float64(size)) // the scores have no other
		m.add("attn_q_norm.weight", scale, scale/10, size)
		m.matrix("attn_output", width, heads*size)
		if layer < len(slides)-shared {
			m.matrix("attn_k", int(groups[layer])*size, width)
			m.norms(size, "attn_k_norm")
			if slides[layer] || !mixture {
				m.matrix("attn_v", int(groups[layer])*size, width)
			}
		}
		m.feedForward("", hidden)
		if mixture {
			m.router(width)
			m.matrix("ffn_gate_up_exps", experts, 2*width, width)
			m.matrix("ffn_down_exps", experts, width, width)
			m.add("ffn_gate_inp.scale", math.Sqrt(width), 1, width)
			m.add("ffn_down_exps.scale", 1, 0.2, experts)
			m.norms(width, "post_ffw_norm_1 pre_ffw_norm_2 post_ffw_norm_2")
		} else {
			m.matrix("inp_gate", input, width)
			m.matrix("proj", width, input)
			m.norms(width, "post_norm")
		}
		m.add("layer_output_scale.weight", 0.8, 0.1, 1)
	})
	if input > 0 {
		m.matrix("per_layer_token_embd", Vocabulary, len(slides)*input)
		m.matrix("per_layer_model_proj", len(slides)*input, width)
		m.norms(input, "per_layer_proj_norm")
	}
	m.add("rope_freqs.weight", 8, 3, globalSize/2)
	m.heads(globalSize, globalSize)
	m.set(keys{
		"attention.head_count_kv": groups, "attention.sliding_window": Window, "attention.sliding_window_pattern": slides,
		"attention.key_length_swa": localSize, "attention.value_length_swa": localSize, "rope.dimension_count_swa": localSize,
		"attention.shared_kv_layers": shared, "embedding_length_per_layer_input": input, "final_logit_softcapping": 30.0,
	})
}
