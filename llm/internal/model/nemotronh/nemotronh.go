// Package nemotronh covers Nemotron-H, Nemotron Nano 2 and Nemotron 3. A block is only one of
// Mamba-2, attention without RoPE, and a network without a gate or a mixture of those.
package nemotronh

import (
	"cmp"
	"slices"
	"strings"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/model/mamba2"
)

var Family = model.Family{
	Architectures: []string{"nemotron_h", "nemotron_h_moe"},
	RoPE:          model.Interleaved, // it has none, but NoRoPE stands for learned positions
	Read:          read,
	Formats:       formats,
	Tiny: []model.Example{
		example("nemotron_h_moe", "M*EME", mamba2.Layer{Taps: 4, Heads: 8, HeadSize: 64, Groups: 2, StateSize: 128}, model.Sizes{FeedForward: 256, Experts: 4}),
	},
	Synthetic: []model.Example{example( // Nemotron 3 Nano
		"nemotron-30b-a3b", "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME", mamba2.Layer{Taps: 4, Heads: 64, HeadSize: 64, Groups: 8, StateSize: 128},
		model.Sizes{Width: 2688, Heads: 32, KVHeads: 2, HeadSize: 128, FeedForward: 1856, Experts: 128, Chosen: 6, Vocabulary: 131072, Context: 262144},
	)},
}

func example(name, pattern string, mamba mamba2.Layer, sizes model.Sizes) model.Example {
	sizes.Layers = len(pattern)
	return model.Example{
		Name: name, Architecture: "nemotron_h_moe", Sizes: sizes, With: mamba2.ConvBias + " " + model.RouterBias,
		SizedKeys: func(s model.Sizes) map[string]any {
			keys := mamba.Keys()
			keys["attention.head_count_kv"], keys["feed_forward_length"] = layerKeys(strings.Repeat(pattern, s.Layers)[:s.Layers], s.KVHeads, s.FeedForward)
			keys["expert_shared_feed_forward_length"], keys["expert_weights_norm"], keys["expert_weights_scale"] = 2*s.FeedForward, true, 1.5
			return keys
		},
	}
}

type nemotronH struct {
	mamba  mamba2.Layer
	widths []int // of each block's network, or 0 if it is none

	routing     graph.RouteOptions
	sharedWidth int // of the network that goes beside the experts
	latent      int // the width of the experts' input, or 0 for the model's
}

func read(k *model.Keys) model.Definition {
	m := nemotronH{mamba: mamba2.Read(k), widths: model.PerLayer(k, "feed_forward_length", model.Get[[]int](k, "feed_forward_length", nil))}
	for k.Stateful > 1 && m.widths[k.Stateful-1] != 0 {
		k.Stateful--
	}
	if slices.Min(m.widths) < 0 || m.widths[k.Stateful-1] != 0 {
		k.Fail("feed_forward_length", "must be 0 for some blocks, and positive for the rest")
	}
	if k.Experts > 0 {
		m.routing = k.Routing(hf.SigmoidGating)
		m.sharedWidth, m.latent = k.Count("expert_shared_feed_forward_length", 0, limit.Size), k.Between("moe_latent_size", 0, 0, limit.Size)
	}
	return m
}

func (m nemotronH) Tensors(s model.Schema) {
	s.Embedding("embeddings")
	for l := range s.Blocks("layers") {
		switch l.RMSNorm("attn_norm", "norm", s.Width); {
		case m.widths[l.Index] > 0 && s.Experts > 0:
			m.mixtureTensors(l)
		case m.widths[l.Index] > 0:
			networkTensors(l, "", "mixer", l.FeedForwardWidth())
		case l.KVHeads == 0:
			m.mamba.Tensors(l, "mixer")
		default:
			l.QKV("mixer.q_proj", "mixer.k_proj", "mixer.v_proj")
			l.Linear("attn_output", "mixer.o_proj", s.Width, l.QueryWidth())
		}
	}
	s.RMSNorm("output_norm", "norm_f", s.Width)
	s.Output()
	s.Skip("mtp.")
}

func networkTensors(l model.Schema, suffix, from string, width int) {
	l.Linear("ffn_up"+suffix, from+".up_proj", width, l.Width)
	l.Linear("ffn_down"+suffix, from+".down_proj", l.Width, width)
}

func (m nemotronH) mixtureTensors(l model.Schema) {
	l.Router("mixer.gate", "mixer.gate.e_score_correction_bias")
	if m.latent > 0 {
		l.Linear("ffn_latent_down", "mixer.fc1_latent_proj", m.latent, l.Width)
		l.Linear("ffn_latent_up", "mixer.fc2_latent_proj", l.Width, m.latent)
	}
	outer, inner := cmp.Or(m.latent, l.Width), l.ExpertWidth()
	l.Tensor("ffn_up_exps.weight", "mixer.experts.up_proj", l.Experts, inner, outer).Via(hf.Experts)
	l.Tensor("ffn_down_exps.weight", "mixer.experts.down_proj", l.Experts, outer, inner).Via(hf.Experts)
	l.Optional("ffn_up_exps.scale", "", l.Experts)
	l.Optional("ffn_down_exps.scale", "", l.Experts)
	networkTensors(l, "_shexp", "mixer.shared_experts", m.sharedWidth)
}

func (m nemotronH) Forward(b model.Builder) model.Outputs {
	x := b.Embed(1)
	for l := range b.Blocks() {
		switch h := l.RMSNorm("attn_norm", x); {
		case m.widths[l.Index] > 0 && l.Experts > 0: // the second norm lets each fuse with its products
			x = x.Add(m.mixture(l, h)).Add(network(l, "_shexp", l.RMSNorm("attn_norm", x)))
		case m.widths[l.Index] > 0:
			x = x.Add(network(l, "", h))
		case l.KVHeads == 0:
			x = l.AddOutput(x, "ssm_out", m.mamba.Forward(l, h))
		default:
			q, k, v := l.QKV(h)
			x = l.AddAttention(x, q, k, v)
		}
	}
	return b.Predict(b.RMSNorm("output_norm", x))
}

func network(l model.Builder, suffix string, x graph.Value) graph.Value {
	x = l.Linear("ffn_up"+suffix, x).ReLU()
	return l.Linear("ffn_down"+suffix, x.Mul(x))
}

func (m nemotronH) mixture(l model.Builder, x graph.Value) graph.Value {
	chosen, shares := l.Route(x, m.routing)
	if m.latent == 0 {
		return l.ChosenExperts(x, chosen, shares, graph.GateReLU)
	}
	return l.Linear("ffn_latent_up", l.ChosenExperts(l.Linear("ffn_latent_down", x), chosen, shares, graph.GateReLU))
}
