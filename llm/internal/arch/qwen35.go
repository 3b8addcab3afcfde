package arch

import (
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/llm/internal/step"
)

// delta is the shape of the recurrent layers.
type delta struct {
	layers                     []bool
	taps                       int
	keyHeads, valueHeads       int
	keyHeadSize, valueHeadSize int
}

func readQwen35(k *keys, m *Model) {
	d := &m.delta
	d.taps = k.between("ssm.conv_kernel", 0, 2, op.MaxTaps)
	d.valueHeads = k.count("ssm.time_step_rank", 0, MaxHeadSize)
	d.keyHeads = k.count("ssm.group_count", 0, d.valueHeads)
	d.keyHeadSize = k.count("ssm.state_size", 0, MaxHeadSize)
	values := k.between("ssm.inner_size", 0, d.valueHeads, d.valueHeads*MaxHeadSize)
	if d.valueHeadSize = values / d.valueHeads; values%d.valueHeads != 0 {
		k.fail("ssm.inner_size", "is no multiple of the %d heads", d.valueHeads)
	}
	if d.valueHeads%d.keyHeads != 0 {
		k.fail("ssm.group_count", "does not divide the %d heads", d.valueHeads)
	}
	if list := read[[]bool](k, "attention.recurrent_layers", nil); list != nil {
		d.layers = perLayer(k, m, "attention.recurrent_layers", list)
	} else {
		d.layers = k.pattern(m, "full_attention_interval", 4)
	}
	m.Recurrent = slices.Contains(d.layers, true)
}

// qwen35 covers Qwen 3.5 and 3.6, in which three layers of four are recurrent. Its
// rotation has an axis for each of time, height and width, which in text are all one.
func qwen35(b *builder) Outputs {
	x := b.embed()
	for l := range b.layers() {
		if h := l.rmsNorm("attn_norm", x); b.delta.layers[l.index] {
			x = l.join(x, "ssm_out", l.gatedDelta(h))
		} else {
			x = l.join(x, "attn_output", l.gatedAttention(h))
		}
		if h := l.rmsNorm("post_attention_norm", x); b.Experts > 0 {
			x = x.Add(l.mixture(h, graph.GateSiLU))
			share := l.linear("ffn_gate_inp_shexp", h, 1).Sigmoid()
			x = x.Add(l.gatedFeedForward("_shexp", h, graph.Value.SiLU).Mul(share))
		} else {
			x = x.Add(l.gatedFeedForward("", h, graph.Value.SiLU))
		}
	}
	return b.predict(b.stem().rmsNorm("output_norm", x))
}

// gatedAttention finds each head's gate after its query, in one matrix.
func (l layer) gatedAttention(x graph.Value) graph.Value {
	joint, keys := 2*l.heads*l.headSize, l.kvHeads*l.headSize
	q := l.byHead(l.partOfLinear("attn_q", x, joint, alternate(l.headSize, 0)))
	k, v := l.byHead(l.linear("attn_k", x, keys)), l.byHead(l.linear("attn_v", x, keys))
	gate := l.partOfLinear("attn_q", x, joint, alternate(l.headSize, 1))
	q, k = l.normalizeAndRotate(q, k)
	return l.mix(q, k, v, graph.PagedOptions{}).Mul(gate.Sigmoid())
}

// deltaEpsilon guards the lengths of queries and keys. No key records it.
const deltaEpsilon = 1e-6

func (l layer) gatedDelta(x graph.Value) graph.Value {
	d := l.delta
	values := d.valueHeads * d.valueHeadSize
	channels := 2*d.keyHeads*d.keyHeadSize + values
	state := func(role string, shape ...int) graph.Value {
		return l.state(role, func() *graph.State { return graph.NewRecurrence(l.Memory.Slots, shape...) })
	}
	qkv, gate := l.linear("attn_qkv", x, channels), l.linear("attn_gate", x, values)
	alpha, rate := l.linear("ssm_alpha", x, d.valueHeads), l.linear("ssm_beta", x, d.valueHeads)
	decay := alpha.Add(l.weight(l.prefix+"ssm_dt.bias", d.valueHeads)).Softplus().Mul(l.weight(l.prefix+"ssm_a", d.valueHeads))

	slots := graph.Slots{From: l.Input(step.From), To: l.Input(step.To)}
	taps := l.weight(l.prefix+"ssm_conv1d.weight", channels, d.taps)
	qkv = qkv.ShortConv(taps, state("recent", d.taps-1, channels), slots, &graph.ShortConvOptions{SiLU: true})
	y := qkv.GatedDelta(decay, rate.Sigmoid(), state("delta", d.valueHeads, d.keyHeadSize, d.valueHeadSize), slots, deltaEpsilon)
	return l.rmsNorm("ssm_norm", y).Reshape(-1, values).Mul(gate.SiLU())
}
