package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// samplers holds temperature, top-k, top-p and min-p.
var samplers = [][op.SampleDraw]float64{
	{0, 0, 0, 0}, {1, 0, 0, 0}, {0.7, 40, 0, 0}, {1, 1, 1, 0}, {1.3, 0, 0.9, 0}, {1, 0, 0, 0.05}, {0.8, 5, 0.8, 0.1},
	{2, 1e9, 1e-6, 0}, {1e-6, 0, 0, 0}, {1, 0, 0, 2}, {3, 600, 0.99, 0},
}

func (s *suite) sampling() {
	for _, vocabulary := range []int{1, 7, 1000, 50257} {
		s.addIf(vocabulary > 1000, label("Sample", vocabulary), func(b *builder) {
			b.sample(vocabulary, func() float64 { return 4 * b.NormFloat64() })
		})
	}
	s.add("Sample/ties", func(b *builder) { b.sample(67, b.among(0, 1, 2.5, -3, math.Inf(-1))) })
	s.add("Sample/infinite", func(b *builder) {
		b.sample(3, b.among(1, 1, 1, 2, 2, math.Inf(1), math.Inf(-1), math.Inf(-1), math.NaN()))
	})
	s.add("Sample/masked", func(b *builder) { b.sample(2, b.among(1, math.Inf(-1))) })
	for _, fault := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		s.add(label("Sample", "one", fault), func(b *builder) {
			b.sample(3001, func() float64 { return []float64{fault, b.NormFloat64()}[min(b.IntN(3001), 1)] })
		})
	}
}

func (b *builder) sample(vocabulary int, logit func() float64) {
	rows := b.dim(len(samplers))
	var logits op.Array
	var node *op.Node
	first := b.input(tensor.F32, func(run int, a op.Array) {
		each(logit)(run, a)
		logits = a
	}, rows, vocabulary)
	second := b.input(tensor.F32, func(run int, a op.Array) {
		for r := range a.Shape[0] {
			settings := a.Data[r*op.SampleSettings:][:op.SampleSettings]
			copy(settings, samplers[(run+r)%len(samplers)][:])
			settings[op.SampleFinite] = float64(b.IntN(3) / 2)
			for settings[op.SampleDraw] = b.Float64(); !isSteady(node, logits.Data[r*vocabulary:][:vocabulary], settings); {
				settings[op.SampleDraw] = b.Float64()
			}
		}
	}, rows, op.SampleSettings)
	node = b.node(op.Sample{}, first, second)
}

// isSteady reports whether a draw is so far inside its token that rounding cannot move it out.
func isSteady(node *op.Node, logits, settings []float64) bool {
	pick := func(nudge float64) float64 {
		nudged := slices.Clone(settings)
		nudged[op.SampleDraw] += nudge
		in := []op.Array{{Shape: []int{1, len(logits)}, Data: logits}, {Shape: []int{1, len(nudged)}, Data: nudged}}
		return must(op.Eval(node, []int{1}, in))[0].Data[0]
	}
	return pick(-productTolerance) == pick(productTolerance)
}
