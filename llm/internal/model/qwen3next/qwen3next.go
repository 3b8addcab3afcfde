// Package qwen3next covers Qwen3-Next and Qwen3-Coder-Next. They are Qwen 3.5 with experts,
// but their recurrent layers keep the value heads of each key head together.
//
// The graph wants value head h to go with key head h % keyHeads. So the rows of the weights are
// reordered as they load, and the result is put back in the file's order for the output matrix,
// whose columns cannot move within their blocks.
package qwen3next

import (
	"math"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/qwen35"
	"github.com/heddle/heddle/tensor"
)

var Family = model.Family{
	Architectures: []string{"qwen3next"},
	RoPE:          model.Halves,
	Read:          read,
	Formats: []hf.Format{{
		ModelType: "qwen3_next", Architecture: "qwen3next", Convert: convert,
		Defaults: map[string]any{
			"max_position_embeddings": 32768, "num_key_value_heads": 2, "head_dim": 256, "partial_rotary_factor": 0.25,
			"full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
			"linear_num_key_heads": 16, "linear_num_value_heads": 32,
			"num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
		},
	}},
	Tiny: []model.Example{{Name: "qwen3next", Sizes: model.Sizes{Layers: 4, HeadSize: 256, FeedForward: 256, Experts: 4}, SizedKeys: tinyKeys}},
}

func tinyKeys(s model.Sizes) map[string]any {
	state := (s.HeadSize + 1) / 2
	return map[string]any{
		"rope.dimension_count": s.HeadSize / 4, "ssm.conv_kernel": 4, "ssm.state_size": state,
		"ssm.group_count": s.KVHeads, "ssm.time_step_rank": s.Heads, "ssm.inner_size": s.Heads * state,
	}
}

// delta is the shape of the recurrent layers.
type delta struct {
	taps, keyHeads, size int
	group                int // the value heads of a key head
}

func (d delta) heads() int    { return d.keyHeads * d.group }
func (d delta) keys() int     { return d.keyHeads * d.size }
func (d delta) values() int   { return d.heads() * d.size }
func (d delta) channels() int { return 2*d.keys() + d.values() }

func read(k *model.Keys) model.Definition {
	return qwen35.ReadVariant(k, func(taps, keyHeads, valueHeads, keySize, valueSize int) qwen35.Recurrence {
		if keySize != valueSize {
			k.Fail("ssm.inner_size", "must give the values heads of the size of ssm.state_size")
		}
		return delta{taps, keyHeads, keySize, valueHeads / keyHeads}
	})
}

// joint is the matrix that a checkpoint and the earliest files have. It has the
// query, the key, the values and the gates of one key head after another.
const joint = "ssm_in"

func (d delta) jointChannels(src tensor.Source) tensor.Source {
	return model.Span(0, 0, d.channels())(hf.Regrouped(src, 0, 0, d.keyHeads, 2+2*d.group, d.size))
}

func (d delta) jointGates(src tensor.Source) tensor.Source {
	rest, gates := src.Shape()[1:], d.group*d.size
	byKeyHead := derive.Reshape(src, append(tensor.Shape{d.keyHeads, 2*d.size + 2*gates}, rest...))
	return derive.Reshape(model.Span(1, 2*d.size+gates, gates)(byKeyHead), append(tensor.Shape{d.values()}, rest...))
}

func (d delta) Tensors(l model.Schema) {
	const from = "linear_attn.in_proj_qkvz"
	rows := d.channels() + d.values()
	fromJoint := func(part model.Part) hf.Transform {
		return func(_ *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
			return part(read(name, append(tensor.Shape{rows}, shape[1:]...)))
		}
	}
	if l.Has(joint + ".weight") {
		l.Linear(joint, "", rows, l.Width)
	} else {
		l.Linear("attn_qkv", from, d.channels(), l.Width, fromJoint(d.jointChannels), hf.Regroup(0, 2*d.keys(), d.group, d.keyHeads, d.size))
		l.Linear("attn_gate", from, d.values(), l.Width, fromJoint(d.jointGates))
	}
	l.Tensor("ssm_conv1d.weight", "linear_attn.conv1d.weight", d.channels(), d.taps).Via(hf.StoredAs(d.channels(), 1, d.taps))
	l.Linear("ssm_ba", "linear_attn.in_proj_ba", 2*d.heads(), l.Width) // the rates and then the steps of each key head
	l.Tensor("ssm_dt.bias", "linear_attn.dt_bias", d.heads()).Random(0, 0.2)
	l.Tensor("ssm_a", "linear_attn.A_log", d.heads()).Via(hf.Map(func(x float64) float64 { return -math.Exp(x) })).Random(-0.1, 0.05)
	l.RMSNorm("ssm_norm", "linear_attn.norm", d.size)
	l.Linear("ssm_out", "linear_attn.out_proj", l.Width, d.values())
}

func (d delta) Forward(l model.Builder, x graph.Value) graph.Value {
	channels := func(src tensor.Source) tensor.Source {
		return hf.Regrouped(src, 0, 2*d.keys(), d.keyHeads, d.group, d.size)
	}
	heads := func(src tensor.Source) tensor.Source { return hf.Regrouped(src, 0, 0, d.keyHeads, d.group, 1) }
	half := func(which int) graph.Value {
		return l.PartOfLinear("ssm_ba", x, func(src tensor.Source) tensor.Source {
			return model.Span(0, which*d.heads(), d.heads())(hf.Regrouped(src, 0, 0, d.keyHeads, 2*d.group, 1))
		})
	}
	var qkv, gate graph.Value
	if l.Has(joint + ".weight") {
		qkv, gate = l.PartOfLinear(joint, x, d.jointChannels), l.PartOfLinear(joint, x, d.jointGates)
	} else {
		qkv, gate = l.PartOfLinear("attn_qkv", x, channels), l.Linear("attn_gate", x)
	}
	step, rate := half(1), half(0)
	decay := step.Add(l.PartOf("ssm_dt.bias", heads)).Softplus().Mul(l.PartOf("ssm_a", heads))

	recent, slots := l.Recurrence("conv", d.taps-1, d.channels())
	qkv = qkv.ShortConv(l.PartOf("ssm_conv1d.weight", channels), recent, slots, &graph.ShortConvOptions{SiLU: true})
	state, slots := l.Recurrence("delta", d.heads(), d.size, d.size)
	y := qkv.GatedDelta(decay, rate.Sigmoid(), state, slots, qwen35.DeltaEpsilon)
	y = y.Reshape(-1, d.group, d.keyHeads, d.size).Transpose(0, 2, 1, 3).Reshape(-1, d.heads(), d.size)
	return l.RMSNorm("ssm_norm", y).Reshape(-1, d.values()).Mul(gate.SiLU())
}

func convert(c *hf.Config) {
	c.Require("norm_topk_prob", true)
	c.Require("decoder_sparse_step", 1.0)
	if len(hf.Get[[]int](c.Settings, "mlp_only_layers")) > 0 {
		c.Fail("mlp_only_layers is not supported")
	}
	qwen35.Convert(c, true)
}
