package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A latentShape is the heads, and the sizes of a latent and of a key.
type latentShape [3]int

// attendToLatents writes to a new cache, and attends over it.
func (b *builder) attendToLatents(p paging, latents, keys, q, rest *op.Value) *op.Node {
	b.tolerance, b.typical = halfTolerance, 0
	size := latents.Shape[1] + keys.Shape[2]
	cache := b.do(op.LatentWrite{}, slices.Concat([]*op.Value{b.state(op.NewLatentCache(p.pages, size)), latents, keys}, p.inputs)...)
	return b.node(op.LatentAttention{Scale: float32(1.5 / math.Sqrt(float64(size)))}, slices.Concat([]*op.Value{q, cache, rest}, p.inputs)...)
}

func (b *builder) randomLatents(runs schedule, s latentShape) (paging, *op.Node) {
	p := b.paging(runs)
	return p, b.attendToLatents(p, b.floats(p.tokens, s[1]), b.floats(p.tokens, 1, s[2]), b.floats(p.tokens, s[0], s[1]), b.floats(p.tokens, s[0], s[2]))
}

func (s *suite) latents() {
	add := func(large bool, name string, runs schedule, shape latentShape) {
		s.addIf(large, label("LatentAttention", name, shape[:]), func(b *builder) { b.randomLatents(runs, shape) })
	}
	for _, shape := range []latentShape{{4, 32, 16}, {19, 24, 8}, {2, 256, 64}, {3, 512, 64}} {
		add(false, "short", shortSchedule, shape)
	}
	add(true, "short", shortSchedule, latentShape{20, 512, 64})
	add(true, "many-heads", schedule{{{0, 35}}, {{0, 1}}, {{1, 1}, {0, 2}}}, latentShape{72, 512, 64})
	add(true, "streams", manyStreams(), latentShape{2, 512, 64})
	for _, shape := range []latentShape{{3, 512, 64}, {4, 64, 16}} {
		add(true, "long", longSchedule, shape)
		add(true, "drafts", draftSchedule, shape)
	}
	s.add("LatentAttention/range", func(b *builder) {
		_, n := b.randomLatents(schedule{{{0, 40}}, {{0, 1}}}, latentShape{2, 512, 64})
		n.Op = op.LatentAttention{Scale: 5e-8}
		for _, q := range []*op.Value{n.In[0], n.In[2]} {
			b.fills[q] = each(func() float64 { return 1e6 * b.NormFloat64() })
		}
	})
	for _, t := range []tensor.Type{tensor.F32, tensor.F16} { // of the heads' matrices
		s.add(label("LatentAttention", "layer", t), func(b *builder) {
			p := b.paging(shortSchedule)
			frequencies := b.source(tensor.F32, func(i int) float64 { return math.Pow(0.7, float64(i)) }, 8)
			rotated := func(heads int) *op.Value {
				return b.do(op.RoPE{Scale: 1.1}, b.floats(p.tokens, heads, 16), p.inputs[1], b.use(frequencies))
			}
			latents := b.do(op.RMSNorm{Epsilon: 1e-6}, b.floats(p.tokens, 96), b.weight(1, 0.1, 96))
			q := b.do(op.HeadLinear{}, b.floats(p.tokens, 3, 40), b.use(derive.Reshape(b.matrix(t, 3*96, 40), tensor.Shape{3, 96, 40})))
			b.attendToLatents(p, latents, rotated(1), q, rotated(3))
		})
	}
	for i, name := range []string{"sequence", "position", "page"} {
		s.add(label("LatentAttention", "out-of-range", name), func(b *builder) {
			p, _ := b.randomLatents(schedule{{{0, 3}}}, latentShape{2, 512, 64})
			b.spoil(p, i)
		})
	}
}

func (s *suite) headProducts() {
	multiply := func(b *builder, t tensor.Type, heads, outputs, inputs int, counts ...int) {
		b.tolerance, b.typical = weightTolerance(t), 0
		b.counts(counts...)
		w := derive.Reshape(b.matrix(t, heads*outputs, inputs), tensor.Shape{heads, outputs, inputs})
		b.do(op.HeadLinear{}, b.varying(counts[0], heads, inputs), b.use(w))
	}
	for _, t := range quant.Types() {
		s.add(label("HeadLinear", t), func(b *builder) { multiply(b, t, 3, 32, max(t.BlockSize(), 64), 21, 1, 0, 3) })
	}
	s.add("HeadLinear/odd", func(b *builder) { multiply(b, tensor.F16, 5, 21, 43, 70, 1, 9) })
	s.addIf(true, "HeadLinear/keys", func(b *builder) { multiply(b, tensor.Q5_0, 4, 512, 192, 130, 1, 2, 8, 9) })
	s.addIf(true, "HeadLinear/values", func(b *builder) { multiply(b, tensor.Q4_K, 20, 128, 512, 70, 1, 4) })
}

func (s *suite) routes() {
	for name, c := range map[string]struct {
		experts int
		op.Route
	}{
		"softmax":        {64, op.Route{K: 6, Scale: 1, Groups: 1, ChosenGroups: 1}},
		"softmax-groups": {160, op.Route{K: 6, Scale: 16, Groups: 8, ChosenGroups: 3}},
		"sigmoid":        {7, op.Route{K: 7, Sigmoid: true, Normalize: true, Scale: 1.8, Biased: true, Groups: 1, ChosenGroups: 1}},
		"sigmoid-groups": {256, op.Route{K: 8, Sigmoid: true, Normalize: true, Scale: 2.5, Biased: true, Groups: 8, ChosenGroups: 4}},
		"many":           {512, op.Route{K: 22, Sigmoid: true, Scale: 5, Groups: 1, ChosenGroups: 1}},
	} {
		route := func(b *builder, logits *op.Value) []*op.Value {
			if c.Biased {
				return b.node(c.Route, logits, b.weight(0, 0.3, c.experts)).Out
			}
			return b.node(c.Route, logits).Out
		}
		s.add(label("Route", name), func(b *builder) { route(b, b.varying(19, c.experts)) })
		s.add(label("Route", name, "experts"), func(b *builder) {
			b.counts(19, 1, 0, 3)
			x := b.varying(19, 64)
			normed := b.do(op.RMSNorm{Epsilon: 1e-6}, x, b.weight(1, 0.1, 64))
			choices := route(b, b.linear(normed, tensor.F32, c.experts))
			b.apply(op.Add, x, b.mix(uniformMixture(tensor.Q8_0, c.experts, c.K, 64, 32), normed, choices[1], choices[0]))
		})
	}
	s.add("Route/ties", func(b *builder) {
		b.node(op.Route{K: 5, Sigmoid: true, Normalize: true, Scale: 1, Groups: 5, ChosenGroups: 2}, b.input(tensor.F32, each(b.among(-1, 0, 0, 0, 0, 0, 0, 1)), b.dim(30), 35))
	})
}
