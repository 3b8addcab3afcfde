// Package deepseek2 covers the models with latent attention: DeepSeek V2 and V3, GLM-Flash and Kimi.
//
// A token's keys and values are functions of one short latent. Each head's matrix for the keys
// is applied to its query instead, and that for the values to its result, so the cache holds
// only the latent, and one rotated key that the heads share.
package deepseek2

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

var Family = model.Family{
	Architectures: []string{"deepseek2"},
	RoPE:          model.Interleaved,
	Read:          read,
	Formats:       formats,
	Tiny:          tiny,
	Synthetic:     synthetic,
}

type deepseek2 struct {
	queryRank, latent int // the first is 0 if queries have one matrix

	// The sizes of a head: the parts of its query that are not rotated and that are, and its value.
	plain, rotated, value int
	scale                 float32 // of the scores

	denseLayers, sharedExperts int
	routing                    graph.RouteOptions
}

// joint is the one matrix that early files have for the keys and the values.
const joint = "attn_kv_b"

func read(k *model.Keys) model.Definition {
	m := deepseek2{
		queryRank: k.Between("attention.q_lora_rank", 0, 0, limit.Size), latent: k.Count("attention.kv_lora_rank", 0, limit.HeadSize),
		rotated: k.Between("rope.dimension_count", 0, 2, limit.HeadSize), denseLayers: k.Layers,
	}
	suffix := "_mla"
	if k.Has("blk.0." + joint + ".weight") {
		suffix = ""
	}
	m.plain = k.Between("attention.key_length"+suffix, 0, m.rotated+1, 2*limit.HeadSize) - m.rotated
	m.value = k.Count("attention.value_length"+suffix, 0, limit.HeadSize)
	m.scale = float32(k.DeepSeekYaRN() / math.Sqrt(float64(m.plain+m.rotated)))
	if k.Optional("attention.temperature_scale") != 0 {
		k.Fail("attention.temperature_scale", "is not supported")
	}
	if k.Experts > 0 {
		m.denseLayers = k.Between("leading_dense_block_count", 0, 0, k.Layers)
		m.sharedExperts = k.Between("expert_shared_count", 0, 0, limit.Chosen)
		gating := hf.SoftmaxGating
		if k.Vocabulary == 154880 && (k.Layers == 47 || k.Layers == 48) { // the first files of GLM-4.7-Flash name none
			gating = hf.SigmoidGating
		}
		m.routing = k.Routing(gating)
	}
	return m
}

func (m deepseek2) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		l.RMSNorm("attn_norm", "input_layernorm", s.Width)
		m.attentionTensors(l)
		l.RMSNorm("ffn_norm", "post_attention_layernorm", s.Width)
		if l.Index < m.denseLayers {
			l.GatedFeedForward("", "mlp", 0)
			continue
		}
		l.Router("mlp.gate", "mlp.gate.e_score_correction_bias")
		l.RoutedExperts("mlp.experts")
		if m.sharedExperts > 0 {
			l.GatedFeedForward("_shexp", "mlp.shared_experts", m.sharedExperts*l.ExpertWidth())
		}
	}
	s.RMSNorm("output_norm", "norm", s.Width)
	s.Output()
	s.Block("layers", s.Layers).Skip("") // for multi-token prediction
}

func (m deepseek2) attentionTensors(l model.Schema) {
	if queries := l.Heads * (m.plain + m.rotated); m.queryRank == 0 {
		l.Linear("attn_q", "self_attn.q_proj", queries, l.Width)
	} else {
		l.Linear("attn_q_a", "self_attn.q_a_proj", m.queryRank, l.Width)
		l.RMSNorm("attn_q_a_norm", "self_attn.q_a_layernorm", m.queryRank)
		l.Linear("attn_q_b", "self_attn.q_b_proj", queries, m.queryRank)
	}
	l.Linear("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa", m.latent+m.rotated, l.Width)
	l.RMSNorm("attn_kv_a_norm", "self_attn.kv_a_layernorm", m.latent)
	if rows := l.Heads * (m.plain + m.value); l.Has(joint + ".weight") {
		l.Tensor(joint+".weight", "", rows, m.latent)
	} else {
		const from = "self_attn.kv_b_proj.weight"
		stored := func(p model.Part) hf.Transform {
			return func(_ *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
				return derive.Reshape(p(read(name, tensor.Shape{rows, m.latent})), shape)
			}
		}
		l.Tensor("attn_k_b.weight", from, l.Heads, m.latent, m.plain).Via(stored(ofHeads(l.Heads, 0, m.plain)), hf.Transposed)
		l.Tensor("attn_v_b.weight", from, l.Heads, m.value, m.latent).Via(stored(ofHeads(l.Heads, m.plain, m.value)))
	}
	l.Linear("attn_output", "self_attn.o_proj", l.Width, l.Heads*m.value)
}

// ofHeads picks some rows of each head.
func ofHeads(heads, first, count int) model.Part {
	return func(src tensor.Source) tensor.Source {
		rows, rest := src.Shape()[0], src.Shape()[1:]
		each := derive.Reshape(src, append(tensor.Shape{heads, rows / heads}, rest...))
		return derive.Reshape(model.Span(1, first, count)(each), append(tensor.Shape{heads * count}, rest...))
	}
}

func (m deepseek2) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1)
	for l := range b.Blocks() {
		x = l.AddOutput(x, "attn_output", m.attend(l, l.RMSNorm("attn_norm", x)))
		h := l.RMSNorm("ffn_norm", x)
		if l.Index < m.denseLayers {
			x = x.Add(l.GatedFeedForward("", h, graph.Value.SiLU))
			continue
		}
		chosen, shares := l.Route(h, m.routing)
		sum := x.Add(l.ChosenExperts(h, chosen, shares, graph.GateSiLU))
		if m.sharedExperts > 0 { // with a norm of its own, so that each fuses with its products
			sum = sum.Add(l.GatedFeedForward("_shexp", l.RMSNorm("ffn_norm", x), graph.Value.SiLU))
		}
		x = sum
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}

func (m deepseek2) attend(l model.Builder, x graph.Value) graph.Value {
	latents := l.PartOfLinear("attn_kv_a_mqa", x, model.Span(0, 0, m.latent))
	keys := l.PartOfLinear("attn_kv_a_mqa", x, model.Span(0, m.latent, m.rotated))
	name := "attn_q"
	if m.queryRank > 0 {
		name, x = "attn_q_b", l.RMSNorm("attn_q_a_norm", l.Linear("attn_q_a", x))
	}
	q, rest := l.PartOfLinear(name, x, ofHeads(l.Heads, 0, m.plain)), l.PartOfLinear(name, x, ofHeads(l.Heads, m.plain, m.rotated))

	keyMatrices, valueMatrices := m.headMatrices(l)
	q = q.Reshape(-1, l.Heads, m.plain).HeadLinear(keyMatrices)
	rest, keys = l.Rotate(rest.Reshape(-1, l.Heads, m.rotated)), l.Rotate(keys.Reshape(-1, 1, m.rotated))
	y := l.AttendToLatents(q, rest, l.RMSNorm("attn_kv_a_norm", latents), keys, m.scale)
	return y.HeadLinear(valueMatrices).Reshape(-1, l.Heads*m.value)
}

// headMatrices returns those of the keys, transposed, and of the values.
func (m deepseek2) headMatrices(l model.Builder) (keys, values graph.Value) {
	if !l.Has(joint + ".weight") {
		return l.Weight("attn_k_b.weight"), l.Weight("attn_v_b.weight")
	}
	part := func(src tensor.Source, first, count int) tensor.Source {
		return derive.Reshape(ofHeads(l.Heads, first, count)(src), tensor.Shape{l.Heads, count, m.latent})
	}
	keys = l.PartOf(joint+".weight", func(src tensor.Source) tensor.Source { return transposeEach(part(src, 0, m.plain)) })
	return keys, l.PartOf(joint+".weight", func(src tensor.Source) tensor.Source { return part(src, m.plain, m.value) })
}
