package backendtest

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// A headShape is the query heads, the KV heads and their size.
type headShape struct{ heads, kvHeads, size int }

func (h headShape) String() string { return label([]int{h.heads, h.kvHeads, h.size}) }

func (h headShape) scale() float32 { return float32(1 / math.Sqrt(float64(h.size))) }

func (b *builder) frequencies(pairs int) tensor.Source {
	return b.source(tensor.F32, func(i int) float64 { return math.Pow(10000, -float64(i)/float64(pairs)) }, pairs)
}

func (s *suite) attention() {
	for _, o := range []op.RoPE{{Scale: 1}, {Scale: 1.25, Halves: true}} {
		for _, c := range [][2]int{{2, 1}, {64, 32}, {80, 10}, {7, 3}, {256, 128}} {
			s.add(label("RoPE", o.Halves, c), func(b *builder) {
				// Positions this high need the angle in more than F32's precision.
				b.tolerance = productTolerance
				x := b.varying(9, 3, c[0])
				b.do(o, x, b.below(131072, x.Dim), b.use(b.frequencies(c[1])))
			})
		}
	}
	s.add("RoPE/computed", func(b *builder) {
		b.tolerance = productTolerance
		x := b.varying(9, 3, 16)
		b.do(op.RoPE{Scale: 1}, x, b.apply(op.Neg, b.below(99, x.Dim)), b.floats(nil, 8))
		b.do(op.RoPE{Scale: 1}, x, b.below(99, x.Dim), b.use(b.frequencies(4)))
	})

	for _, h := range []headShape{{1, 1, 1}, {6, 2, 7}, {4, 4, 32}, {2, 1, 80}} {
		// attend makes operands with the given leading axes, after any dimension.
		attend := func(b *builder, o op.Attention, tokens, keys *op.Dim, q, k []int, extra ...*op.Value) {
			b.tolerance, o.Scale = productTolerance, h.scale()
			kv := append(k[:len(k):len(k)], h.kvHeads, h.size)
			in := []*op.Value{b.floats(tokens, append(q, h.heads, h.size)...), b.floats(keys, kv...), b.floats(keys, kv...)}
			b.do(o, append(in, extra...)...)
		}
		s.add(label("Attention", "causal", h), func(b *builder) {
			tokens := b.dim(75)
			attend(b, op.Attention{Causal: true}, tokens, tokens, nil, nil)
		})
		s.add(label("Attention", "cross", h), func(b *builder) {
			b.runs = [][]int{{9, 140}, {1, 1}, {3, 0}, {0, 5}}
			attend(b, op.Attention{}, b.dim(9), b.dim(140), nil, nil)
		})
		s.add(label("Attention", "batched", h), func(b *builder) {
			batch := b.dim(3)
			attend(b, op.Attention{}, batch, batch, []int{5}, []int{19})
			attend(b, op.Attention{Causal: true}, batch, batch, []int{18}, []int{18})
		})
		s.add(label("Attention", "masked", h), func(b *builder) {
			batch, hide := b.dim(2), each(b.among(math.Inf(-1), math.Inf(-1), 0, -1.5))
			attend(b, op.Attention{Masked: true}, nil, nil, []int{20}, []int{3}, b.input(tensor.F32, hide, nil, 20, 3))
			attend(b, op.Attention{Masked: true, Causal: true}, nil, nil, []int{35}, []int{35}, b.floats(nil, h.heads, 35, 35))
			attend(b, op.Attention{Masked: true}, batch, batch, []int{4}, []int{70}, b.input(tensor.F32, hide, batch, 1, 1, 70))
		})
		s.add(label("Attention", "ragged", h), func(b *builder) {
			// The last three sets of ends are wrong.
			ends := [][]float64{{1, 1, 40, 43, 110}, {}, {7}, {0, 3, 3}, {5, 3, 7}, {3, 9}, {3, 5}}
			b.runs = [][]int{{110, 5}, {0, 0}, {7, 1}, {3, 3}, {7, 3}, {7, 2}, {7, 2}}
			tokens := b.dim(110)
			given := b.input(tensor.I32, func(run int, a op.Array) { copy(a.Data, ends[run]) }, b.dim(5))
			attend(b, op.Attention{Ragged: true}, tokens, tokens, nil, nil, given)
			attend(b, op.Attention{Ragged: true, Causal: true}, tokens, tokens, nil, nil, given)
		})
	}
}
