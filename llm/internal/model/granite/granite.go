// Package granite covers Granite 4, in whose hybrids most layers have Mamba-2 in place of
// attention, and the models of that line that have only attention.
package granite

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/model/mamba2"
)

var Family = model.Family{
	Architectures: []string{"granitehybrid", "granite", "granitemoe"},
	RoPE:          model.Interleaved,
	Read:          read,
	Formats:       formats,
	Tiny:          []model.Example{example("granitehybrid", 3, model.Sizes{Layers: 3, HeadSize: 64, FeedForward: 256, Experts: 4, Tied: true})},
	Synthetic: []model.Example{example("granite-7b-a1b", 10, model.Sizes{ // Granite 4.0 H Tiny
		Layers: 40, Width: 1536, Heads: 12, KVHeads: 4, HeadSize: 128, FeedForward: 512, Experts: 64, Chosen: 6, Vocabulary: 100352, Context: 131072, Tied: true,
	})},
}

// example gives attention to the middle layer of each period.
func example(name string, period int, sizes model.Sizes) model.Example {
	return model.Example{Name: name, Sizes: sizes, With: mamba2.ConvBias, SizedKeys: func(s model.Sizes) map[string]any {
		keys, heads := mamba2.Layer{Taps: 4, Heads: s.Width / 32, HeadSize: 64, Groups: 1, StateSize: 128}.Keys(), make([]int32, s.Layers)
		for i := period / 2; i < s.Layers; i += period {
			heads[i] = int32(s.KVHeads)
		}
		keys["attention.head_count_kv"], keys["expert_shared_feed_forward_length"], keys[rotates] = heads, 2*s.FeedForward, false
		keys["embedding_scale"], keys["residual_scale"], keys["attention.scale"], keys["logit_scale"] = 12.0, 0.5, 0.1, 0.5
		return keys
	}}
}

// rotates is the key that says whether attention has RoPE.
const rotates = "rope.scaling.finetuned"

// The residual is kept divided by its scale, and must stay well within F32's range.
const maxResidualScale = 1e4

type granite struct {
	mamba       mamba2.Layer
	rotates     bool
	sharedWidth int // of the network that goes beside the experts, or 0

	embeddingScale, residualScale, scoreScale, logitDivisor float32
}

func scans(a model.Attention) bool { return a.KVHeads == 0 }

func read(k *model.Keys) model.Definition {
	m := granite{
		rotates: model.Get(k, rotates, true), sharedWidth: k.Between("expert_shared_feed_forward_length", 0, 0, limit.Size),
		embeddingScale: cmp.Or(k.Optional("embedding_scale"), 1), residualScale: cmp.Or(k.Optional("residual_scale"), 1),
		scoreScale: k.Optional("attention.scale"), logitDivisor: cmp.Or(k.Optional("logit_scale"), 1),
	}
	if m.residualScale < 1/maxResidualScale || m.residualScale > maxResidualScale {
		k.Fail("residual_scale", "must be from %v to %v, but is %v", 1/maxResidualScale, maxResidualScale, m.residualScale)
	}
	if slices.ContainsFunc(k.Attentions, scans) {
		m.mamba = mamba2.Read(k)
	}
	return m
}

func (m granite) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		l.RMSNorm("attn_norm", "input_layernorm", s.Width)
		if scans(l.Attention) {
			m.mamba.Tensors(l, "mamba")
		} else {
			l.SelfAttention(hf.Regroup(0, 0, 2, l.HeadSize/2, 1))
		}
		l.RMSNorm("ffn_norm", "post_attention_layernorm", s.Width)
		if s.Experts == 0 {
			sharedTensors(l, "", l.FeedForwardWidth())
		} else if l.Mixture(); m.sharedWidth > 0 {
			sharedTensors(l, "_shexp", m.sharedWidth)
		}
	}
	s.RMSNorm("output_norm", "norm", s.Width)
	s.Output()
}

// sharedTensors declares a gated network, whose gate and up matrices a checkpoint joins.
func sharedTensors(l model.Schema, suffix string, width int) {
	l.Linear("ffn_gate"+suffix, "shared_mlp.input_linear", width, l.Width, hf.Half(0, 0))
	l.Linear("ffn_up"+suffix, "shared_mlp.input_linear", width, l.Width, hf.Half(0, 1))
	l.Linear("ffn_down"+suffix, "shared_mlp.output_linear", l.Width, width)
}

// Forward keeps the residual divided by the scale of what is added to it. Only norms read it,
// so that changes nothing but their epsilon, and each sum then fuses with its product.
func (m granite) Forward(b model.Builder) model.Outputs {
	x, epsilon := b.Embed(m.embeddingScale/m.residualScale), b.Epsilon/(m.residualScale*m.residualScale)
	norm := func(l model.Builder, name string, x graph.Value) graph.Value {
		return x.RMSNorm(l.Weight(name+".weight"), epsilon)
	}
	for l := range b.Blocks() {
		if h := norm(l, "attn_norm", x); scans(l.Attention) {
			x = l.AddOutput(x, "ssm_out", m.mamba.Forward(l, h))
		} else {
			q, k, v := l.QKV(h)
			if m.rotates {
				q, k = l.Rotate(q), l.Rotate(k)
			}
			x = l.AddOutput(x, "attn_output", l.Attend(q, k, v, graph.PagedOptions{Scale: m.scoreScale}))
		}
		if l.Experts == 0 {
			x = x.Add(l.GatedFeedForward("", norm(l, "ffn_norm", x), graph.Value.SiLU))
			continue
		}
		sum := x.Add(l.Mixture(norm(l, "ffn_norm", x), graph.GateSiLU))
		if m.sharedWidth > 0 { // with a norm of its own, so that each fuses with its products
			sum = sum.Add(l.GatedFeedForward("_shexp", norm(l, "ffn_norm", x), graph.Value.SiLU))
		}
		x = sum
	}
	out := b.Predict(norm(b, "output_norm", x))
	out.Logits = out.Logits.Scale(1 / m.logitDivisor)
	return out
}
