package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// edges are the values at which element-wise kernels tend to go wrong.
var edges = []float64{
	0, math.Copysign(0, -1), 1, -1, 0.5, 1.5, -2.5, -2, 3, -3, 1e-30, 20, -20, 88, -88, 100, -110, 12345, 3e9, -3e9, 1e30, -1e30,
	math.Inf(1), math.Inf(-1), math.NaN(),
}

func (s *suite) elementwise() {
	for f := op.Add; f < op.NumFuncs; f++ {
		operands := func(b *builder, t tensor.Type, next func() float64) (in []*op.Value) {
			rows := b.dim(37)
			for range f.Arity() {
				in = append(in, b.input(t, each(next), rows, 67))
			}
			if f == op.Where {
				in[0] = b.below(3, rows, 67)
			}
			return in
		}
		takes := func(t tensor.Type) bool {
			_, err := op.NewNode(op.Map{Func: f}, slices.Repeat([]*op.Value{{Type: t}}, f.Arity())...)
			return err == nil
		}
		if takes(tensor.F32) || f == op.Where {
			s.add(label("Map", f, "F32"), func(b *builder) {
				b.apply(f, operands(b, tensor.F32, func() float64 { return 3 * b.NormFloat64() })...)
			})
			s.add(label("Map", f, "edges"), func(b *builder) { b.apply(f, operands(b, tensor.F32, b.among(edges...))...) })
		}
		if takes(tensor.I32) {
			s.add(label("Map", f, "I32"), func(b *builder) {
				b.apply(f, operands(b, tensor.I32, b.among(0, 1, -1, 7, -300, 1<<24+1, 1<<24, math.MaxInt32, math.MinInt32))...)
			})
		}
	}
	s.broadcasts()
	s.chains()
}

func (s *suite) broadcasts() {
	for _, shapes := range [][2][]int{
		{{}, {}}, {{1}, {1}}, {{5}, {}}, {{}, {3, 9}}, {{7, 33}, {33}}, {{7, 33}, {7, 1}}, {{7, 1}, {1, 33}},
		{{2, 3, 5, 7}, {3, 1, 1}}, {{2, 1, 5, 1}, {3, 1, 17}}, {{2, 1, 3, 1, 2, 3}, {1, 3, 1, 2, 2, 1}}, {{70001}, {1}},
	} {
		s.add(label("Broadcast", shapes[0], shapes[1]), func(b *builder) {
			b.apply(op.Sub, b.floats(nil, shapes[0]...), b.floats(nil, shapes[1]...))
		})
	}
	s.add("Broadcast/varying", func(b *builder) {
		rows := b.dim(9)
		b.apply(op.Where, b.below(2, rows, 1, 1), b.floats(rows, 1, 19), b.weight(0, 1, 1, 5, 1))
		b.apply(op.Exp, b.floats(rows))
	})
	s.add("Broadcast/one-row", func(b *builder) { b.apply(op.Add, b.varying(1, 1), b.floats(nil, 6)) })
}

func (s *suite) chains() {
	s.add("Chain/shared", func(b *builder) {
		x := b.varying(21, 45)
		y := b.apply(op.Tanh, b.apply(op.Mul, x, b.weight(1, 1)))
		z := b.keep(b.apply(op.Add, b.apply(op.Mul, y, y), b.weight(0, 1, 45)))
		b.apply(op.Where, b.apply(op.Less, x, b.weight(0, 0)), b.apply(op.Sqrt, b.apply(op.Abs, z)), y)
	})
	s.add("Chain/types", func(b *builder) {
		rows := b.dim(50)
		whole := b.apply(op.Add, b.apply(op.ToI32, b.floats(rows, 3)), b.below(9, rows, 1))
		b.apply(op.Div, b.apply(op.ToF32, b.apply(op.Mul, whole, whole)), b.weight(3, 0))
	})
	s.add("Chain/long", func(b *builder) {
		rows := b.dim(5)
		y := b.floats(rows, 130)
		for i := range 40 {
			y = b.apply(op.Sigmoid, b.apply([]op.Func{op.Add, op.Mul, op.Max}[i%3], y, b.floats(rows, 130)))
		}
	})
	s.add("Chain/wide", func(b *builder) {
		x := b.varying(5, 130)
		var terms []*op.Value
		for f := op.Sin; f <= op.Softplus; f++ {
			terms = append(terms, b.apply(f, x))
		}
		for _, term := range terms {
			x = b.apply(op.Add, x, term)
		}
	})
}
