package backendtest

import (
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// A mixture is the shape of an Experts node.
type mixture struct {
	op.Experts
	experts, k, width, hidden int
	gate, up, down            tensor.Type
}

func uniformMixture(t tensor.Type, experts, k, width, hidden int) mixture {
	return mixture{op.Experts{}, experts, k, width, hidden, t, t, t}
}

func (b *builder) mix(m mixture, x, chosen, shares *op.Value) *op.Value {
	// The errors of two products in a row add up.
	b.tolerance, b.typical = 2*max(weightTolerance(m.gate), weightTolerance(m.up), weightTolerance(m.down)), 0
	stack := func(t tensor.Type, rows, columns int) *op.Value {
		return b.use(derive.Reshape(b.matrix(t, m.experts*rows, columns), tensor.Shape{m.experts, rows, columns}))
	}
	in := []*op.Value{x, chosen, shares, stack(m.gate, m.hidden, m.width), stack(m.up, m.hidden, m.width), stack(m.down, m.width, m.hidden)}
	if m.Biased {
		// Wide enough to reach the clamps.
		in = append(in, b.weight(0, 4, m.experts, m.hidden), b.weight(0, 4, m.experts, m.hidden))
	}
	return b.do(m.Experts, in...)
}

// mixRandomly gives each token experts below a limit, which may repeat.
func (b *builder) mixRandomly(m mixture, limit int, counts ...int) (x, chosen *op.Value) {
	b.counts(counts...)
	x = b.varying(counts[0], m.width)
	chosen = b.below(limit, x.Dim, m.k)
	b.mix(m, x, chosen, b.input(tensor.F32, each(func() float64 { return 0.1 + b.Float64() }), x.Dim, m.k))
	return x, chosen
}

func (s *suite) experts() {
	for _, t := range quant.Types() {
		s.add(label("Experts", t), func(b *builder) {
			size := max(t.BlockSize(), 32)
			b.mixRandomly(uniformMixture(t, 3, 2, size, size), 3, 21, 1, 0, 3)
		})
	}
	q4K := mixture{op.Experts{}, 8, 3, 512, 256, tensor.Q4_K, tensor.Q4_K, tensor.Q6_K}
	s.addIf(true, "Experts/counts", func(b *builder) { b.mixRandomly(q4K, 8, append([]int{200}, switchingCounts...)...) })
	s.addIf(true, "Experts/crowded", func(b *builder) { b.mixRandomly(q4K, 1, 150, 2) })
	for name, m := range map[string]mixture{
		"odd":     uniformMixture(tensor.F32, 5, 1, 43, 21),
		"many":    uniformMixture(tensor.Q8_0, 256, 8, 32, 32),
		"mixed":   {op.Experts{Gating: op.GateGELUTanh}, 4, 2, 96, 160, tensor.Q4_0, tensor.Q8_0, tensor.F16},
		"relu":    {op.Experts{Gating: op.GateReLU}, 4, 2, 64, 96, tensor.Q8_0, tensor.Q8_0, tensor.Q8_0},
		"clamped": {op.Experts{Gating: op.GateClamped, Biased: true}, 4, 4, 96, 96, tensor.Q8_0, tensor.Q8_0, tensor.Q8_0},
		"biased":  {op.Experts{Gating: op.GateClamped, Biased: true}, 4, 2, 40, 24, tensor.F32, tensor.F32, tensor.F32},
	} {
		s.add(label("Experts", name), func(b *builder) { b.mixRandomly(m, m.experts, 40, 1, 5) })
	}
	for _, t := range []tensor.Type{tensor.F32, tensor.Q8_0} {
		s.add(label("Experts", "squared", t), func(b *builder) {
			b.mixRandomly(mixture{op.Experts{Gating: op.GateReLU}, 8, 2, 96, 160, t, t, t}, 8, 40, 1, 2)
			in := b.program.Nodes[0].In
			in[op.ExpertsUp].Source = in[op.ExpertsGate].Source
		})
	}
	small := uniformMixture(tensor.Q8_0, 4, 2, 64, 64)
	s.add("Experts/range", func(b *builder) {
		x, _ := b.mixRandomly(small, 4, 40, 1, 5)
		b.fills[x] = each(func() float64 { return 1e5 * b.NormFloat64() })
	})
	s.add("Experts/out-of-range", func(b *builder) {
		_, chosen := b.mixRandomly(small, 4, 40, 1, 2, 40)
		right := b.fills[chosen]
		b.fills[chosen] = func(run int, a op.Array) {
			if right(run, a); run < 3 {
				a.Data[len(a.Data)-1] = []float64{4, -1, 1<<31 - 1}[run]
			}
		}
	})
	for _, m := range []mixture{uniformMixture(tensor.F32, 6, 2, 48, 24), {op.Experts{}, 12, 4, 256, 32, tensor.Q4_K, tensor.Q4_K, tensor.Q8_0}} {
		s.add(label("Experts", "layer", m.gate), func(b *builder) {
			b.counts(40, 1, 0, 2, 9)
			x := b.varying(40, m.width)
			normed := b.do(op.RMSNorm{Epsilon: 1e-6}, x, b.weight(1, 0.1, m.width))
			best := b.node(op.TopK{K: m.k}, b.linear(normed, tensor.F32, m.experts)).Out
			b.apply(op.Add, x, b.mix(m, normed, best[1], b.do(op.Softmax{}, best[0])))
		})
	}
	s.routing()
	s.sharedExperts()
	s.weighedSharedExperts()
	for name, m := range map[string]mixture{
		"ragged": uniformMixture(tensor.F16, 5, 2, 43, 21),
		"wide":   uniformMixture(tensor.Q8_0, 4, 1, 9*1024, 32),
		"deep":   uniformMixture(tensor.Q8_0, 12, 12, 32, 11*128),
	} {
		s.addIf(name != "ragged", label("Experts", name), func(b *builder) { b.mixRandomly(m, m.experts, 9, 1, 2) })
	}
}

// routing has routers that a backend may fuse with their experts.
func (s *suite) routing() {
	routed := func(b *builder, experts, k int, router func(x *op.Value) *op.Value) (chosen, shares *op.Value) {
		b.counts(19, 1, 0, 3)
		x := b.varying(19, 64)
		best := b.node(op.TopK{K: k}, router(x)).Out
		chosen, shares = best[1], b.do(op.Softmax{}, best[0])
		b.apply(op.Add, x, b.mix(uniformMixture(tensor.Q8_0, experts, k, 64, 32), x, chosen, shares))
		return chosen, shares
	}
	s.add("Experts/routed/many", func(b *builder) {
		routed(b, 300, 10, func(x *op.Value) *op.Value { return b.linear(x, tensor.F32, 300) })
	})
	s.add("Experts/routed/biased", func(b *builder) {
		chosen, shares := routed(b, 40, 4, func(x *op.Value) *op.Value { return b.apply(op.Add, b.linear(x, tensor.F32, 40), b.weight(0, 1, 40)) })
		b.keep(chosen)
		b.keep(shares)
	})
	s.add("Experts/routed/apart", func(b *builder) {
		routed(b, 20, 3, func(x *op.Value) *op.Value {
			scores := b.linear(b.do(op.RMSNorm{Epsilon: 1e-6}, x, b.weight(1, 0.1, 64)), tensor.F32, 20)
			return b.apply(op.Add, scores, b.weight(0, 1, 20))
		})
	})
	s.add("Experts/routed/ties", func(b *builder) {
		chosen, _ := routed(b, 70, 5, func(x *op.Value) *op.Value {
			levels := b.use(b.source(tensor.F32, func(i int) float64 { return float64(i % 30 / 28) }, 70))
			return b.apply(op.Add, b.do(op.Linear{}, x, b.weight(0, 0, 70, 64)), levels)
		})
		b.keep(chosen)
	})
}

// sharedExperts has a network for every token beside the routed ones, which a backend may fuse with them.
func (s *suite) sharedExperts() {
	for _, c := range []struct {
		name string
		mixture
		shared int
		t      tensor.Type
	}{
		{"alike", uniformMixture(tensor.Q8_0, 8, 3, 64, 96), 96, tensor.Q8_0},
		{"wider", mixture{op.Experts{}, 8, 2, 256, 96, tensor.Q4_K, tensor.Q4_K, tensor.Q8_0}, 256, tensor.Q6_K},
		{"odd", uniformMixture(tensor.F16, 4, 2, 32, 16), 21, tensor.F16},
	} {
		s.add(label("Experts", "shared", c.name), func(b *builder) {
			b.counts(9, 1, 0, 2)
			x, scale := b.varying(9, c.width), b.weight(1, 0.1, c.width)
			normed := func() *op.Value { return b.do(op.RMSNorm{Epsilon: 1e-6}, x, b.use(scale.Source)) }
			own, h := normed(), normed()
			choices := b.node(op.Route{K: c.k, Scale: 2, Groups: 1, ChosenGroups: 1}, b.linear(h, tensor.F32, c.experts)).Out
			routed := b.mix(c.mixture, h, choices[1], choices[0])
			shared := b.linear(b.apply(op.Mul, b.apply(op.SiLU, b.linear(own, c.t, c.shared)), b.linear(own, c.t, c.shared)), c.t, c.width)
			if b.tolerance = 2 * weightTolerance(c.t); c.name == "alike" {
				b.apply(op.Add, routed, shared)
			} else {
				b.apply(op.Add, b.apply(op.Add, x, routed), shared)
			}
		})
	}
}

// weighedSharedExperts is like sharedExperts for Qwen's, which have a share for each token.
func (s *suite) weighedSharedExperts() {
	for _, t := range []tensor.Type{tensor.Q4_K, tensor.F16} {
		s.add(label("Experts", "shared", "weighed", t), func(b *builder) {
			m, normed := uniformMixture(tensor.Q4_K, 12, 3, 512, 256), t == tensor.F16
			b.counts(9, 1, 0, 2)
			residual := b.varying(9, m.width)
			x := residual
			if normed {
				x = b.rmsNorm(x)
			}
			best := b.node(op.TopK{K: m.k}, b.linear(x, tensor.F32, m.experts)).Out
			sum := b.mix(m, x, best[1], b.do(op.Softmax{}, best[0]))
			if normed {
				sum = b.apply(op.Add, residual, sum)
			}
			y := b.linear(b.apply(op.Mul, b.apply(op.SiLU, b.linear(x, t, m.hidden)), b.linear(x, t, m.hidden)), t, m.width)
			b.apply(op.Add, sum, b.apply(op.Mul, y, b.apply(op.Sigmoid, b.linear(x, tensor.F32, 1))))
		})
	}
}
