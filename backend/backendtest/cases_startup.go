package backendtest

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// startup holds one tiny case for each kernel that a language model leans on, for
// a backend to run whenever it opens.
func (s *suite) startup() {
	for _, t := range []tensor.Type{tensor.Q4_K, tensor.Q6_K, tensor.Q8_0, tensor.F16} {
		for _, product := range []struct {
			kernel string
			rows   int
		}{{"matrix-vector", 1}, {"matrix-matrix", 33}} {
			s.add(label("Startup", product.kernel, t), func(b *builder) {
				b.tolerance = weightTolerance(t)
				b.counts(product.rows)
				b.linear(b.varying(product.rows, 256), t, 37)
			})
		}
	}
	s.add("Startup/embedding", func(b *builder) {
		b.do(op.Gather{}, b.use(b.matrix(tensor.Q4_K, 5, 256)), b.below(5, nil, 3))
	})
	s.add("Startup/norm", func(b *builder) {
		b.do(op.RMSNorm{Epsilon: 1e-5}, b.floats(nil, 2, 300), b.weight(1, 0.5, 300))
	})
	s.add("Startup/element-wise", func(b *builder) {
		b.apply(op.Mul, b.apply(op.SiLU, b.floats(nil, 3, 99)), b.floats(nil, 99))
	})
	s.add("Startup/rope", func(b *builder) {
		b.tolerance = productTolerance
		b.do(op.RoPE{Scale: 1}, b.floats(nil, 3, 2, 64), b.below(131072, nil, 3), b.use(b.frequencies(32)))
	})
	s.add("Startup/attention", func(b *builder) {
		b.attendRandomly(schedule{{{0, 35}}, {{0, 1}}}, headShape{2, 1, 64}, 0)
	})
	s.add("Startup/sample", func(b *builder) {
		b.counts(len(samplers))
		b.sample(300, func() float64 { return 4 * b.NormFloat64() })
	})
}
