// Package qwen35 covers Qwen 3.5 and 3.6, in which three layers of four are recurrent.
// Its RoPE has an axis for each of time, height and width, which in text are all one.
package qwen35

import (
	"math"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
)

var Family = model.Family{
	Architectures: []string{"qwen35", "qwen35moe"},
	RoPE:          model.Halves,
	Read:          read,
	Formats:       formats,
	Tiny: []model.Example{
		{Name: "qwen35", Sizes: model.Sizes{Layers: 4, HeadSize: 256}, SizedKeys: tinyKeys},
		{Name: "qwen35moe", Architecture: "qwen35moe", Sizes: model.Sizes{Layers: 4, HeadSize: 256, FeedForward: 256, Experts: 4}, SizedKeys: tinyKeys},
	},
}

// tinyKeys adds a block for multi-token prediction.
func tinyKeys(s model.Sizes) map[string]any {
	state := (s.HeadSize + 1) / 2
	return map[string]any{
		"block_count": s.Layers + 1, "nextn_predict_layers": 1, "full_attention_interval": 4,
		"rope.dimension_count": s.HeadSize / 4, "rope.dimension_sections": sections,
		"ssm.conv_kernel": 4, "ssm.state_size": state, "ssm.group_count": s.KVHeads, "ssm.time_step_rank": s.Heads, "ssm.inner_size": s.Heads * state,
	}
}

type qwen35 struct {
	recurrent   []bool // of each layer
	sharedWidth int    // of the expert that every token uses

	// The shape of the recurrent layers.
	taps                       int
	keyHeads, valueHeads       int
	keyHeadSize, valueHeadSize int
	gate                       model.Activation // that ends one
	variant                    Recurrence       // or nil
}

func (m qwen35) keys() int     { return m.keyHeads * m.keyHeadSize }
func (m qwen35) values() int   { return m.valueHeads * m.valueHeadSize }
func (m qwen35) channels() int { return 2*m.keys() + m.values() }

func read(k *model.Keys) model.Definition {
	m := qwen35{sharedWidth: model.Get(k, "expert_shared_feed_forward_length", 0), taps: k.Between("ssm.conv_kernel", 0, 2, op.MaxTaps)}
	m.gate = graph.Value.SiLU
	m.valueHeads = k.Count("ssm.time_step_rank", 0, limit.HeadSize)
	m.keyHeads = k.Count("ssm.group_count", 0, m.valueHeads)
	m.keyHeadSize = k.Count("ssm.state_size", 0, limit.HeadSize)
	values := k.Between("ssm.inner_size", 0, m.valueHeads, m.valueHeads*limit.HeadSize)
	if m.valueHeadSize = values / m.valueHeads; values%m.valueHeads != 0 {
		k.Fail("ssm.inner_size", "is no multiple of the %d heads", m.valueHeads)
	}
	if m.valueHeads%m.keyHeads != 0 {
		k.Fail("ssm.group_count", "does not divide the %d heads", m.valueHeads)
	}
	const listed = "attention.recurrent_layers"
	m.recurrent = model.PerLayer(k, listed, model.Get(k, listed, k.Pattern("full_attention_interval", 4)))
	k.Recurrent = slices.Contains(m.recurrent, true)
	return m
}

func (m qwen35) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		m.blockTensors(l, m.recurrent[l.Index])
	}
	s.RMSNorm("output_norm", "norm", s.Width, hf.PlusOne)
	s.Output()

	s.Skip("mtp.") // any blocks for multi-token prediction beyond those that are declared
	for i := range s.MTPBlocks {
		l := s.MTPBlock("mtp.layers", i)
		m.blockTensors(l, false)
		for _, norm := range l.MTPTensors(mtpProjection, "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm") {
			norm.Via(hf.PlusOne)
		}
	}
}

const mtpProjection = "mtp.fc"

func (m qwen35) blockTensors(l model.Schema, recurrent bool) {
	l.RMSNorm("attn_norm", "input_layernorm", l.Width, hf.PlusOne)
	m.mixerTensors(l, recurrent)
	l.RMSNorm("post_attention_norm", "post_attention_layernorm", l.Width, hf.PlusOne)
	m.feedForwardTensors(l)
}

func (m qwen35) mixerTensors(l model.Schema, recurrent bool) {
	if recurrent {
		m.deltaTensors(l)
	} else {
		l.Linear("attn_q", "self_attn.q_proj", 2*l.QueryWidth(), l.Width) // each head has its gate
		l.Linear("attn_k", "self_attn.k_proj", l.KeyWidth(), l.Width)
		l.Linear("attn_v", "self_attn.v_proj", l.KeyWidth(), l.Width)
		l.Linear("attn_output", "self_attn.o_proj", l.Width, l.QueryWidth())
		l.QKNorms(hf.PlusOne)
	}
}

func (m qwen35) feedForwardTensors(l model.Schema) {
	if l.Experts == 0 {
		l.GatedFeedForward("", "mlp", 0)
		return
	}
	l.Mixture()
	l.GatedFeedForward("_shexp", "mlp.shared_expert", m.sharedWidth)
	l.Linear("ffn_gate_inp_shexp", "mlp.shared_expert_gate", 1, l.Width).Vector = true
}

// deltaTensors reorders the value heads. A checkpoint keeps those of one key head
// together, and in GGUF head h goes with key head h % keyHeads.
func (m qwen35) deltaTensors(l model.Schema) {
	if m.variant != nil {
		m.variant.Tensors(l)
		return
	}
	reorder := func(axis, skip, headSize int) hf.Transform {
		return hf.Regroup(axis, skip, m.keyHeads, m.valueHeads/m.keyHeads, headSize)
	}
	channels, heads := reorder(0, 2*m.keys(), m.valueHeadSize), reorder(0, 0, 1)
	qkv := l.Linear("attn_qkv", "linear_attn.in_proj_qkv", m.channels(), l.Width, channels)
	l.Tensor("ssm_conv1d.weight", "linear_attn.conv1d.weight", m.channels(), m.taps).Via(hf.StoredAs(m.channels(), 1, m.taps), channels)
	l.MayJoin("attn_qkv_gate", qkv, l.Linear("attn_gate", "linear_attn.in_proj_z", m.values(), l.Width, reorder(0, 0, m.valueHeadSize)))
	alpha := l.Linear("ssm_alpha", "linear_attn.in_proj_a", m.valueHeads, l.Width, heads)
	l.MayJoin("ssm_beta_alpha", l.Linear("ssm_beta", "linear_attn.in_proj_b", m.valueHeads, l.Width, heads), alpha)
	l.Tensor("ssm_dt.bias", "linear_attn.dt_bias", m.valueHeads).Via(heads).Random(0, 0.2)
	l.Tensor("ssm_a", "linear_attn.A_log", m.valueHeads).Via(heads, hf.Map(func(x float64) float64 { return -math.Exp(x) })).Random(-0.1, 0.05)
	l.RMSNorm("ssm_norm", "linear_attn.norm", m.valueHeadSize)
	l.Linear("ssm_out", "linear_attn.out_proj", l.Width, m.values()).Via(reorder(1, 0, m.valueHeadSize))
}

func (m qwen35) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1)
	for l := range b.Blocks() {
		x = m.layer(l, x, m.recurrent[l.Index])
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}

// MTP implements [model.Predictor].
func (m qwen35) MTP(l model.Builder, embeddings, carried graph.Value) model.Outputs {
	return l.AroundMTP(embeddings, carried, func(x graph.Value) graph.Value { return m.layer(l, x, false) })
}

func (m qwen35) layer(l model.Builder, x graph.Value, recurrent bool) graph.Value {
	if h := l.RMSNorm("attn_norm", x); recurrent {
		x = l.AddOutput(x, "ssm_out", m.gatedDelta(l, h))
	} else {
		x = l.AddOutput(x, "attn_output", gatedAttention(l, h))
	}
	h := l.RMSNorm("post_attention_norm", x)
	if l.Experts == 0 {
		return x.Add(l.GatedFeedForward("", h, graph.Value.SiLU))
	}
	return x.Add(l.Mixture(h, graph.GateSiLU)).Add(SharedExpert(l, h))
}

func gatedAttention(l model.Builder, x graph.Value) graph.Value {
	q, k, v, gate := GatedHeads(l, x)
	return l.Attend(q, k, v, graph.PagedOptions{}).Mul(gate.Sigmoid())
}

// DeltaEpsilon guards the lengths of queries and keys. No key records it.
const DeltaEpsilon = 1e-6

func (m qwen35) gatedDelta(l model.Builder, x graph.Value) graph.Value {
	if m.variant != nil {
		return m.variant.Forward(l, x)
	}
	qkv, gate := l.Linear("attn_qkv", x), l.Linear("attn_gate", x)
	step, rate := l.Linear("ssm_alpha", x), l.Linear("ssm_beta", x)
	decay := step.Add(l.Weight("ssm_dt.bias")).Softplus().Mul(l.Weight("ssm_a"))

	recent, slots := l.Recurrence("conv", m.taps-1, m.channels())
	qkv = qkv.ShortConv(l.Weight("ssm_conv1d.weight"), recent, slots, &graph.ShortConvOptions{SiLU: true})
	state, slots := l.Recurrence("delta", m.valueHeads, m.keyHeadSize, m.valueHeadSize)
	y := qkv.GatedDelta(decay, rate.Sigmoid(), state, slots, DeltaEpsilon)
	return l.RMSNorm("ssm_norm", y).Reshape(-1, m.values()).Mul(m.gate(gate))
}

var formats = []hf.Format{format("qwen3_5", "qwen35", 4), format("qwen3_5_moe", "qwen35moe", 2)}

func format(wrapper, architecture string, kvHeads int) hf.Format {
	return hf.Format{
		ModelType: wrapper + "_text", Wrapper: wrapper, Architecture: architecture, Convert: convert, MTP: mtpProjection + ".weight",
		Defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": kvHeads, "head_dim": 256, "partial_rotary_factor": 0.25,
			"full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
			"linear_num_key_heads": 16, "linear_num_value_heads": 32,
			"num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
		},
	}
}

// llama.cpp requires these. They tell the axes of images apart.
var sections = []int32{11, 11, 10, 0}

func convert(c *hf.Config) {
	Convert(c, c.Architecture == "qwen35moe")
	c.MultiAxisRoPE(sections[:3:3]...)
}

// Convert writes the keys that Qwen3-Next has too.
func Convert(c *hf.Config, experts bool) {
	c.Decoder(c.RoPE())
	c.RequireSiLU()
	c.Set("full_attention_interval", c.Period(hf.Recurrent, "full_attention_interval"))
	valueHeads := c.Size("linear_num_value_heads", limit.HeadSize)
	keyHeads := c.Size("linear_num_key_heads", valueHeads)
	if valueHeads%keyHeads != 0 {
		c.Fail("linear_num_key_heads does not divide linear_num_value_heads")
	}
	c.Set("ssm.conv_kernel", c.Size("linear_conv_kernel_dim", limit.HeadSize))
	c.Set("ssm.state_size", c.Size("linear_key_head_dim", limit.HeadSize))
	c.Set("ssm.group_count", keyHeads)
	c.Set("ssm.time_step_rank", valueHeads)
	c.Set("ssm.inner_size", valueHeads*c.Size("linear_value_head_dim", limit.HeadSize))
	if experts {
		c.Experts()
		c.Set("expert_shared_feed_forward_length", c.Size("shared_expert_intermediate_size", limit.Size))
	}
}
