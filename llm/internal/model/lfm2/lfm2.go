// Package lfm2 covers LFM2 and LFM2.5, in which most layers have a gated short
// convolution in place of attention.
package lfm2

import (
	"cmp"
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
			SizedKeys: tinyKeys, Keys: map[string]any{"leading_dense_block_count": 1, "expert_gating_func": sigmoidGating}, With: routerBias,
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

const (
	sigmoidGating = 2 // a value of expert_gating_func
	routerBias    = "exp_probs_b.bias"
)

type lfm2 struct {
	taps        int
	denseLayers int     // come before those with experts
	shareScale  float32 // the sum of a token's shares of experts
}

// A layer without heads of keys has a convolution.
func convolves(a model.Attention) bool { return a.KVHeads == 0 }

func read(k *model.Keys) model.Definition {
	m := lfm2{taps: k.Between("shortconv.l_cache", 0, 2, op.MaxTaps), denseLayers: k.Layers}
	k.Recurrent = slices.ContainsFunc(k.Attentions, convolves)
	k.ReadUniformWindow()
	if k.Experts > 0 {
		m.denseLayers, m.shareScale = k.Between("leading_dense_block_count", 0, 0, k.Layers), cmp.Or(k.Optional("expert_weights_scale"), 1)
		k.Between("expert_gating_func", 0, sigmoidGating, sigmoidGating)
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
			l.Mixture()
			l.Optional(routerBias, "mlp.expert_bias", s.Experts).Random(0, 0.1)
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
			x = x.Add(m.mixture(l, h))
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

// mixture scores each expert by a sigmoid. The bias sways the choice, but not the shares.
func (m lfm2) mixture(l model.Builder, x graph.Value) graph.Value {
	scores := l.Linear("ffn_gate_inp", x).Sigmoid()
	swayed := scores
	if l.Has(routerBias) {
		swayed = scores.Add(l.Weight(routerBias))
	}
	_, chosen := swayed.TopK(l.Chosen)
	best := scores.GatherElements(1, chosen)
	shares := best.Div(best.Sum(1).Unsqueeze(1).Add(l.Graph.Scalar(1e-6)))
	if m.shareScale != 1 {
		shares = shares.Scale(m.shareScale)
	}
	return l.ChosenExperts(x, chosen, shares, graph.GateSiLU)
}
