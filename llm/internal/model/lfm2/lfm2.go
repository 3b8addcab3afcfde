// Package lfm2 covers LFM2 and LFM2.5, in which most layers have a gated short
// convolution in place of attention.
package lfm2

import (
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
)

var Family = model.Family{
	Architectures: []string{"lfm2", "lfm2moe"},
	RoPE:          model.Halves,
	Read:          read,
	Formats:       formats,
	Tiny: []model.Example{
		{Name: "lfm2", Sizes: model.Sizes{Layers: 3, HeadSize: 64, Tied: true}, SizedKeys: tinyKeys},
		{
			Name: "lfm2moe", Architecture: "lfm2moe", Sizes: model.Sizes{Layers: 3, HeadSize: 64, FeedForward: 256, Experts: 4, Tied: true},
			SizedKeys: tinyKeys, Keys: map[string]any{"leading_dense_block_count": 1, "expert_gating_func": hf.SigmoidGating}, With: model.RouterBias,
		},
	},
}

// tinyKeys gives attention to the second layer of every three.
func tinyKeys(s model.Sizes) map[string]any {
	heads := make([]int32, s.Layers)
	for i := 1; i < s.Layers; i += 3 {
		heads[i] = int32(s.KVHeads)
	}
	return map[string]any{"attention.head_count_kv": heads, "shortconv.l_cache": 3}
}

type lfm2 struct {
	taps        int
	denseLayers int // come before those with experts
	routing     graph.RouteOptions
}

// A layer without heads of keys has a convolution.
func convolves(a model.Attention) bool { return a.KVHeads == 0 }

func read(k *model.Keys) model.Definition {
	m := lfm2{taps: k.Between("shortconv.l_cache", 0, 2, op.MaxTaps), denseLayers: k.Layers}
	k.Recurrent = slices.ContainsFunc(k.Attentions, convolves)
	k.ReadUniformWindow()
	if k.Experts > 0 {
		m.denseLayers = k.Between("leading_dense_block_count", 0, 0, k.Layers)
		m.routing = k.Routing(k.Between("expert_gating_func", 0, hf.SigmoidGating, hf.SigmoidGating))
		m.routing.Normalize = true
	}
	return m
}

func (m lfm2) Tensors(s model.Schema) {
	s.Embedding("embed_tokens")
	for l := range s.Blocks("layers") {
		l.RMSNorm("attn_norm", "operator_norm", s.Width)
		if convolves(l.Attention) {
			l.Linear("shortconv.in_proj", "conv.in_proj", 3*s.Width, s.Width)
			l.Tensor("shortconv.conv.weight", "conv.conv.weight", s.Width, m.taps).Via(hf.StoredAs(s.Width, 1, m.taps))
			l.Linear("shortconv.out_proj", "conv.out_proj", s.Width, s.Width)
		} else {
			l.SelfAttention()
			l.QKNorms()
		}
		l.RMSNorm("ffn_norm", "ffn_norm", s.Width)
		if l.Index < m.denseLayers {
			l.GatedFeedForward("", "mlp", 0)
		} else {
			l.Router("mlp.gate", "mlp.expert_bias")
			l.RoutedExperts("mlp.experts")
		}
	}
	s.RMSNorm("token_embd_norm", "embedding_norm", s.Width) // the last norm, despite its names
	s.Output()
}

func (m lfm2) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1)
	for l := range b.Blocks() {
		if h := l.RMSNorm("attn_norm", x); convolves(l.Attention) {
			x = l.AddOutput(x, "shortconv.out_proj", m.convolve(l, h))
		} else {
			q, k, v := l.QKV(h)
			q, k = l.NormalizeAndRotate(q, k)
			x = l.AddAttention(x, q, k, v)
		}
		if h := l.RMSNorm("ffn_norm", x); l.Index < m.denseLayers {
			x = x.Add(l.GatedFeedForward("", h, graph.Value.SiLU))
		} else {
			chosen, shares := l.Route(h, m.routing)
			x = x.Add(l.ChosenExperts(h, chosen, shares, graph.GateSiLU))
		}
	}
	return b.Predict(b.RMSNorm("token_embd_norm", x))
}

// convolve gates both what enters the convolution and what leaves it.
func (m lfm2) convolve(l model.Builder, x graph.Value) graph.Value {
	third := func(i int) graph.Value {
		return l.PartOfLinear("shortconv.in_proj", x, model.Span(0, i*l.Width, l.Width))
	}
	inGate, outGate, y := third(0), third(1), third(2)
	recent, slots := l.Recurrence("conv", m.taps-1, l.Width)
	return inGate.Mul(y).ShortConv(l.Weight("shortconv.conv.weight"), recent, slots, nil).Mul(outGate)
}
