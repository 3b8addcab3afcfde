package backendtest

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// randomPrograms wires ops together at random, so that fusion and the reuse of
// memory meet arrangements that nobody thought of.
func (s *suite) randomPrograms() {
	const width, steps = 24, 30
	for seed := range 24 {
		s.add(label("Random", seed), func(b *builder) {
			b.tolerance = productTolerance
			values := []*op.Value{b.varying(1+b.IntN(12), width)}
			rows := values[0].Shape[0]
			// Recent values are the likeliest, which makes chains.
			pick := func() *op.Value { return values[len(values)-1-b.IntN(1+b.IntN(len(values)))*b.IntN(2)] }
			moves := []func(x *op.Value) *op.Value{
				func(x *op.Value) *op.Value { return b.linear(x, tensor.F32, width) },
				func(x *op.Value) *op.Value { return b.apply(op.Add, x, b.weight(0, 1, width)) },
				func(x *op.Value) *op.Value { return b.apply(op.Add, x, pick()) },
				func(x *op.Value) *op.Value { return b.apply(op.Mul, b.apply(op.Sigmoid, x), pick()) },
				func(x *op.Value) *op.Value { return b.apply(op.SiLU, x) },
				func(x *op.Value) *op.Value { return b.do(op.RMSNorm{Epsilon: 0.1}, x, b.weight(1, 0.1, width)) },
				func(x *op.Value) *op.Value { return b.do(op.Softmax{}, x) },
				func(x *op.Value) *op.Value {
					mean := b.do(op.Reduce{Kind: op.ReduceMean, Axis: 1}, x)
					return b.apply(op.Sub, pick(), b.do(op.Reshape{Shape: []int{rows, 1}}, mean))
				},
				func(x *op.Value) *op.Value {
					turned := b.do(op.Transpose{Order: []int{0, 2, 1}}, b.do(op.Reshape{Shape: []int{rows, 4, width / 4}}, x))
					return b.do(op.Reshape{Shape: []int{rows, width}}, turned)
				},
				func(x *op.Value) *op.Value {
					return b.do(op.Slice{Axis: 1, Start: 5, End: 5 + width}, b.do(op.Concat{Axis: 1}, x, pick()))
				},
			}
			for range steps {
				y := moves[b.IntN(len(moves))](pick())
				if values = append(values, y); b.IntN(10) == 0 {
					b.keep(y)
				}
			}
		})
	}
}
