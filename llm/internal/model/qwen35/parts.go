package qwen35

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/model"
)

// Parts are a model's layers without their norms and residuals, for a family that joins them in another way.
type Parts struct{ m qwen35 }

// ReadParts takes the activation of the gate that ends a recurrent layer.
func ReadParts(k *model.Keys, gate model.Activation) Parts {
	m := read(k).(qwen35)
	m.gate = gate
	return Parts{m}
}

func (p Parts) Recurs(layer int) bool { return p.m.recurrent[layer] }

func (p Parts) Tensors(l model.Schema, recurrent bool) {
	p.m.mixerTensors(l, recurrent)
	p.m.feedForwardTensors(l)
}

// GatedDelta is a recurrent layer up to "ssm_out".
func (p Parts) GatedDelta(l model.Builder, x graph.Value) graph.Value { return p.m.gatedDelta(l, x) }

// GatedHeads gives what attention takes, and the gate of its result before the sigmoid.
// One matrix has each head's gate after its query.
func GatedHeads(l model.Builder, x graph.Value) (q, k, v, gate graph.Value) {
	q = l.SplitHeads(l.PartOfLinear("attn_q", x, model.Alternate(l.HeadSize, 0)))
	k, v = l.SplitHeads(l.Linear("attn_k", x)), l.SplitHeads(l.Linear("attn_v", x))
	gate = l.PartOfLinear("attn_q", x, model.Alternate(l.HeadSize, 1))
	q, k = l.NormalizeAndRotate(q, k)
	return q, k, v, gate
}

// SharedExpert is the one that every token uses, times its share.
func SharedExpert(l model.Builder, x graph.Value) graph.Value {
	share := l.Linear("ffn_gate_inp_shexp", x).Sigmoid()
	return l.GatedFeedForward("_shexp", x, graph.Value.SiLU).Mul(share)
}
