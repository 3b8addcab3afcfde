package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// topGroups writes keys to a new index and chooses from it. The elements are small integers,
// so that every device finds the same scores, with many ties.
func (b *builder) topGroups(p paging, heads, size, k int) *op.Value {
	coarse := func(heads int) *op.Value {
		return b.input(tensor.F32, each(func() float64 { return math.Round(b.NormFloat64()) }), p.tokens, heads, size)
	}
	index := b.do(op.IndexWrite{}, append([]*op.Value{b.state(op.NewIndex(p.pages, size)), coarse(1)}, p.inputs...)...)
	return b.do(op.TopGroups{K: k}, append([]*op.Value{coarse(heads), index}, p.inputs...)...)
}

func (b *builder) attendSparsely(p paging, t tensor.Type, h headShape, groups *op.Value) *op.Value {
	b.tolerance, b.typical = halfTolerance, 0
	k, v := b.floats(p.tokens, h.kvHeads, h.size), b.floats(p.tokens, h.kvHeads, h.size)
	cache := b.do(op.CacheWrite{}, append([]*op.Value{b.state(op.NewCache(t, p.pages, h.kvHeads, h.size)), k, v}, p.inputs...)...)
	return b.do(op.SparseAttention{Scale: h.scale()}, slices.Concat([]*op.Value{b.floats(p.tokens, h.heads, h.size), cache}, p.inputs, []*op.Value{groups})...)
}

func (s *suite) sparse() {
	for _, c := range []struct{ heads, size, k int }{{4, 256, 5}, {1, 16, 1}, {3, 48, 12}, {17, 128, 7}} {
		s.add(label("TopGroups", c.heads, c.size, c.k), func(b *builder) {
			b.tolerance = exact
			b.topGroups(b.paging(shortSchedule), c.heads, c.size, c.k)
		})
	}
	s.add("TopGroups/rotated", func(b *builder) {
		b.tolerance = exact
		// A GPU rounds the operands of longer batches, which would decide near ties.
		p, frequencies := b.paging(schedule{{{0, 30}}, {{0, 1}}, {{1, 20}, {0, 3}}}), b.frequencies(8)
		turned := func(heads int, positions *op.Value) *op.Value {
			return b.do(op.RoPE{Scale: 1, Halves: true}, b.rmsNorm(b.floats(p.tokens, heads, 32)), positions, b.use(frequencies))
		}
		keys, queries := turned(1, b.below(50, p.tokens)), turned(3, p.inputs[1])
		index := b.do(op.IndexWrite{}, append([]*op.Value{b.state(op.NewIndex(p.pages, 32)), keys}, p.inputs...)...)
		b.do(op.TopGroups{K: 3}, append([]*op.Value{queries, index}, p.inputs...)...)
	})
	s.addIf(true, "TopGroups/long", func(b *builder) {
		b.tolerance = exact
		b.topGroups(b.paging(schedule{{{0, 4500}}, {{0, 1}}, {{1, 2}, {0, 9}}}), 2, 16, 1100)
	})

	for _, t := range op.CacheTypes {
		for _, h := range []headShape{{8, 1, 256}, {24, 2, 48}, {2, 2, 16}} {
			s.add(label("SparseAttention", t, h), func(b *builder) {
				p := b.paging(shortSchedule)
				b.attendSparsely(p, t, h, b.topGroups(p, 2, 16, 6))
			})
		}
		s.addIf(true, label("SparseAttention", t, "long"), func(b *builder) {
			p := b.paging(longSchedule)
			b.attendSparsely(p, t, headShape{4, 2, 64}, b.topGroups(p, 2, 16, 100))
		})
	}
	s.addIf(true, "SparseAttention/streams", func(b *builder) {
		p := b.paging(manyStreams())
		b.attendSparsely(p, tensor.F16, headShape{8, 2, 64}, b.topGroups(p, 4, 32, 3))
	})

	for _, k := range []int{2, 40} { // which a GPU does in one part, and in several
		s.add(label("SparseAttention", "gated", k), func(b *builder) {
			p := b.paging(shortSchedule)
			y := b.reshape(b.attendSparsely(p, tensor.F16, headShape{4, 2, 64}, b.topGroups(p, 2, 16, k)), 4*64)
			b.apply(op.Mul, y, b.apply(op.Sigmoid, b.floats(p.tokens, 4*64)))
		})
	}

	// The first runs are spoiled at the last token. The last writes its slots afresh.
	for i, name := range []string{"sequence", "position", "page", "group"} {
		s.add(label("SparseAttention", "out-of-range", name), func(b *builder) {
			spoilers, p := []float64{-1, 1 << 20, 1<<31 - 1}, b.paging(schedule{{{0, 12}}})
			groups := b.input(tensor.I32, each(b.among(0)), p.tokens, 1)
			b.keep(b.topGroups(p, 1, 16, 1))
			b.attendSparsely(p, tensor.F16, headShape{2, 1, 64}, groups)
			b.runs = slices.Repeat(b.runs, len(spoilers)+1)
			for j, v := range append(p.inputs, groups) {
				right := b.fills[v]
				b.fills[v] = func(run int, a op.Array) {
					if right(0, a); j == i && run < len(spoilers) {
						a.Data[len(a.Data)-1] = spoilers[run]
					}
				}
			}
		})
	}
}

// mixStreams is what Qwen4 does with its residual streams x before half a layer.
func (b *builder) mixStreams(x *op.Value, t tensor.Type, rank int, injects bool) (mixed, shares *op.Value) {
	streams, width := x.Shape[1], x.Shape[2]
	scale := func(x *op.Value, by float32) *op.Value {
		return b.apply(op.Mul, x, b.use(derive.Scalar(math.Float32bits(by))))
	}
	normed := b.reshape(b.apply(op.Mul, b.rmsNorm(x), b.weight(1, 0.2, streams, width)), streams*width)
	low := b.apply(op.SiLU, scale(b.linear(normed, t, rank), 1.5))
	if rank%t.BlockSize() != 0 {
		t = tensor.Q5_0
	}
	gated := b.apply(op.Mul, b.apply(op.Sigmoid, b.linear(low, t, streams*width)), normed)
	mixed = b.do(op.Reduce{Kind: op.ReduceMean, Axis: 1}, b.reshape(gated, streams, width))
	if injects {
		shares = scale(b.apply(op.Sigmoid, scale(b.linear(normed, tensor.F32, streams), 0.75)), 2)
	}
	return mixed, shares
}

func (s *suite) streams() {
	for _, c := range []struct {
		t                    tensor.Type
		streams, width, rank int
	}{{tensor.Q4_K, 4, 256, 320}, {tensor.F16, 3, 128, 20}, {tensor.Q8_0, 2, 2176, 32}} {
		s.add(label("Streams", c.t, c.streams, c.width), func(b *builder) {
			b.tolerance, b.typical = weightTolerance(c.t), 0
			b.counts(17, 0, 1, 3)
			x := b.varying(17, c.streams, c.width)
			inject := func(y, shares *op.Value) {
				x = b.apply(op.Add, x, b.apply(op.Mul, b.reshape(y, 1, c.width), b.reshape(shares, c.streams, 1)))
			}
			inject(b.mixStreams(x, c.t, c.rank, true))
			inject(b.mixStreams(x, c.t, c.rank, true))
			b.mixStreams(b.keep(x), c.t, c.rank, false)
		})
	}
}
