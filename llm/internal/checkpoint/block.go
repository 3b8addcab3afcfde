package checkpoint

import (
	"fmt"
	"iter"

	"github.com/heddle/heddle/tensor"
)

// A block moves the tensors of one layer.
type block struct {
	*config
	*mapper
	index    int
	from, to string // prefixes
}

func (m *mapper) blocks(c *config) iter.Seq[block] {
	return func(yield func(block) bool) {
		for i := 0; i < c.Layers && m.err == nil; i++ {
			b := block{c, m, i, fmt.Sprintf("layers.%d.", i), fmt.Sprintf("blk.%d.", i)}
			m.ignore(b.from + "self_attn.rotary_emb.")
			if !yield(b) {
				return
			}
		}
	}
}

// A normMover is mapper.norm or mapper.offsetNorm.
type normMover func(from, to string, size int)

func (m *mapper) norm(from, to string, size int) { m.weight(from, to, size) }

// attention moves the four projections. The rows of queries and keys go through reorder.
func (b block) attention(reorder change) {
	queries, keys := b.Heads*b.HeadSize, b.KVHeads*b.HeadSize
	b.rearranged(reorder, b.from+"self_attn.q_proj", b.to+"attn_q", queries, b.Width)
	b.rearranged(reorder, b.from+"self_attn.k_proj", b.to+"attn_k", keys, b.Width)
	b.affine(b.from+"self_attn.v_proj", b.to+"attn_v", keys, b.Width)
	b.affine(b.from+"self_attn.o_proj", b.to+"attn_output", b.Width, queries)
}

func (b block) headNorms(move normMover) {
	move(b.from+"self_attn.q_norm", b.to+"attn_q_norm", b.HeadSize)
	move(b.from+"self_attn.k_norm", b.to+"attn_k_norm", b.HeadSize)
}

// feedForward moves a gated network, whose names in GGUF end in suffix.
func (b block) feedForward(from, suffix string, inner int) {
	b.affine(b.from+from+".gate_proj", b.to+"ffn_gate"+suffix, inner, b.Width)
	b.affine(b.from+from+".up_proj", b.to+"ffn_up"+suffix, inner, b.Width)
	b.affine(b.from+from+".down_proj", b.to+"ffn_down"+suffix, b.Width, inner)
}

// experts moves the experts under a name. Checkpoints have either three matrices
// for each, or two tensors for all.
func (b block) experts(from string) {
	from = b.from + from + "."
	if b.has(from + "gate_up_proj") {
		joint := b.take(from+"gate_up_proj", b.Experts, 2*b.ExpertWidth, b.Width)
		b.add(b.to+"ffn_gate_exps.weight", joint, half(1, 0))
		b.add(b.to+"ffn_up_exps.weight", joint, half(1, 1))
		b.add(b.to+"ffn_down_exps.weight", b.take(from+"down_proj", b.Experts, b.Width, b.ExpertWidth))
		return
	}
	gate, up, down := "gate_proj", "up_proj", "down_proj"
	if b.has(from + "0.w1.weight") {
		gate, up, down = "w1", "w3", "w2"
	}
	stacked := func(name, to string, shape ...int) {
		var parts []tensor.Source
		for e := 0; e < b.Experts && b.err == nil; e++ {
			name := fmt.Sprintf("%s%d.%s.weight", from, e, name)
			if parts = append(parts, b.take(name, shape...)); b.err == nil && parts[e].Type() != parts[0].Type() {
				b.fail("tensor %q has another dtype than the first expert's", name)
			}
		}
		if b.err == nil {
			b.add(b.to+to+".weight", stack(parts))
		}
	}
	stacked(gate, "ffn_gate_exps", b.ExpertWidth, b.Width)
	stacked(up, "ffn_up_exps", b.ExpertWidth, b.Width)
	stacked(down, "ffn_down_exps", b.Width, b.ExpertWidth)
}

// mixture moves a router and its experts.
func (b block) mixture(from string) {
	b.weight(b.from+from+".gate", b.to+"ffn_gate_inp", b.Experts, b.Width)
	b.experts(from + ".experts")
}
