package backendtest

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A layerStyle is one way in which models combine the ops that backends fuse.
type layerStyle struct {
	name                         string
	layerNorm, bias, headNorm    bool
	ownPositions                 bool // RoPE has others than the cache
	rope                         *op.RoPE
	pairs                        int
	activation                   op.Func
	h                            headShape
	width, hidden                int
	weightType, secondWeightType tensor.Type
}

func (l layerStyle) norm(b *builder, x *op.Value) *op.Value {
	if l.layerNorm {
		return b.do(op.LayerNorm{Epsilon: 1e-5}, x, b.weight(1, 0.2, l.width), b.weight(0, 0.2, l.width))
	}
	return b.do(op.RMSNorm{Epsilon: 1e-5}, x, b.weight(1, 0.2, l.width))
}

func (l layerStyle) project(b *builder, x *op.Value, t tensor.Type, outputs int) *op.Value {
	y := b.linear(x, t, outputs)
	if l.bias {
		y = b.apply(op.Add, y, b.weight(0, 0.5, outputs))
	}
	return y
}

// input is far from the size that its norm gives it.
func (l layerStyle) input(b *builder, tokens *op.Dim) *op.Value {
	return b.input(tensor.F32, each(func() float64 { return 0.5 + 2*b.NormFloat64() }), tokens, l.width)
}

func (l layerStyle) feedForward(b *builder) {
	b.tolerance = 3 * weightTolerance(l.weightType)
	b.counts(70, 1, 0, 3, 8, 17, 40)
	x := l.input(b, b.dim(70))
	h := l.norm(b, x)
	inner := b.apply(l.activation, l.project(b, h, l.weightType, l.hidden))
	if !l.layerNorm {
		inner = b.apply(op.Mul, inner, l.project(b, h, l.weightType, l.hidden))
	}
	b.apply(op.Add, x, l.project(b, inner, l.secondWeightType, l.width))
}

func (l layerStyle) attention(b *builder) {
	b.tolerance, b.typical = 3*weightTolerance(l.weightType)+halfTolerance, 0
	p := b.paging(shortSchedule)
	h, frequencies := l.norm(b, l.input(b, p.tokens)), b.frequencies(max(l.pairs, 1))
	split := func(t tensor.Type, heads int) *op.Value {
		return b.do(op.Reshape{Shape: []int{p.tokens.Max, heads, l.h.size}}, l.project(b, h, t, heads*l.h.size))
	}
	positions := p.inputs[1]
	if l.ownPositions {
		positions = b.below(999, p.tokens)
	}
	place := func(x *op.Value) *op.Value {
		if l.headNorm {
			x = b.do(op.RMSNorm{Epsilon: 1e-6}, x, b.weight(1, 0.2, l.h.size))
		}
		if l.rope != nil {
			x = b.do(*l.rope, x, positions, b.use(frequencies))
		}
		return x
	}
	q, k := place(split(l.weightType, l.h.heads)), place(split(l.weightType, l.h.kvHeads))
	mixed := b.attend(p, op.PagedAttention{Scale: l.h.scale()}, q, k, split(l.secondWeightType, l.h.kvHeads))
	l.project(b, b.do(op.Reshape{Shape: []int{p.tokens.Max, l.h.heads * l.h.size}}, mixed), l.weightType, l.width)
}

func (s *suite) layers() {
	adjacent, halves := &op.RoPE{Scale: 1}, &op.RoPE{Scale: 1.1, Halves: true}
	for _, l := range []layerStyle{
		{name: "llama", rope: adjacent, pairs: 32, activation: op.SiLU, h: headShape{4, 2, 64}, width: 256, hidden: 512},
		{name: "qwen2", bias: true, ownPositions: true, rope: halves, pairs: 32, activation: op.SiLU, h: headShape{4, 1, 64}, width: 256, hidden: 256},
		{name: "qwen3", headNorm: true, rope: halves, pairs: 64, activation: op.GELU, h: headShape{2, 1, 128}, width: 512, hidden: 256},
		{name: "gpt2", layerNorm: true, bias: true, activation: op.GELUTanh, h: headShape{4, 4, 64}, width: 256, hidden: 512},
		{name: "narrow", ownPositions: true, rope: adjacent, pairs: 4, activation: op.ReLU, h: headShape{8, 4, 8}, width: 64, hidden: 96},
		{name: "partial", bias: true, rope: halves, pairs: 10, activation: op.SiLU, h: headShape{2, 1, 80}, width: 96, hidden: 160},
	} {
		mixes := [][2]tensor.Type{{tensor.F32, tensor.F32}, {tensor.Q4_K, tensor.Q6_K}, {tensor.Q5_0, tensor.Q8_0}, {tensor.Q8_0, tensor.F16}}
		if l.name == "llama" {
			mixes = append(mixes, [][2]tensor.Type{{tensor.IQ3_S, tensor.IQ2_S}, {tensor.Q4_K, tensor.MXFP4}}...)
		}
		for _, types := range mixes {
			if l.weightType, l.secondWeightType = types[0], types[1]; l.width%l.weightType.BlockSize() == 0 {
				s.add(label("FeedForward", l.name, types[0], types[1]), l.feedForward)
				s.add(label("AttentionLayer", l.name, types[0], types[1]), l.attention)
				if types[0] == tensor.Q8_0 {
					attention := l.attention
					s.add(label("AttentionLayer", l.name, types[0], types[1], "Q8_0-cache"), func(b *builder) {
						b.cacheType = tensor.Q8_0
						attention(b)
					})
				}
			}
		}
	}

	for _, activation := range []op.Func{op.ReLU, op.Tanh, op.Sigmoid, op.SiLU, op.GELU, op.GELUTanh} {
		s.add(label("Dense", activation), func(b *builder) {
			b.tolerance = productTolerance
			x := b.varying(20, 45)
			b.apply(op.Add, b.apply(activation, b.apply(op.Add, b.linear(x, tensor.F32, 45), b.weight(0, 1, 45))), x)
		})
	}
	s.add("Dense/kept", func(b *builder) {
		// Values inside a pattern are outputs, so they must still be stored.
		b.tolerance = 2 * productTolerance
		h := b.keep(b.do(op.RMSNorm{Epsilon: 1e-5}, b.varying(9, 40), b.weight(1, 0.2, 40)))
		gate := b.keep(b.linear(h, tensor.F32, 24))
		b.apply(op.Mul, b.apply(op.SiLU, gate), b.linear(h, tensor.F32, 24))
	})
	s.add("Gated/mixed-types", func(b *builder) {
		b.tolerance = 2 * quantizedTolerance
		x := b.varying(70, 256)
		b.apply(op.Mul, b.linear(x, tensor.Q6_K, 37), b.apply(op.SiLU, b.linear(x, tensor.Q4_0, 37)))
		b.apply(op.Mul, b.apply(op.SiLU, b.linear(x, tensor.F32, 37)), b.linear(x, tensor.Q4_K, 37))
	})
}
