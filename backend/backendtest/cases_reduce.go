package backendtest

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// awkwardShapes have axes of 1, odd sizes, and sizes on both sides of a vector or a block.
var awkwardShapes = [][]int{{1}, {1, 1, 1}, {3, 1, 5}, {17, 33}, {5, 7, 65}, {2, 3, 4, 5}, {3, 5003}, {1030, 3}}

// rowShapes are for the ops that work along the last axis.
var rowShapes = [][]int{{1, 1}, {4, 7}, {3, 2, 64}, {70, 129}, {3, 4099}}

func (s *suite) reductions() {
	along := func(shape []int, axis int, o op.Op) {
		s.add(label(op.Name(o), shape, axis), func(b *builder) {
			b.typical = math.Sqrt(float64(shape[axis]))
			b.do(o, b.varying(shape...))
		})
	}
	for _, shape := range awkwardShapes {
		for axis := range shape {
			along(shape, axis, op.CumSum{Axis: axis})
			for kind := op.ReduceSum; kind <= op.ReduceArgMax; kind++ {
				along(shape, axis, op.Reduce{Kind: kind, Axis: axis})
			}
		}
	}
	for axis := range 2 {
		s.add(label("Reduce", "edges", axis), func(b *builder) {
			x := b.sprinkle(b.varying(45, 51), 60)
			b.do(op.CumSum{Axis: axis}, x)
			for kind := op.ReduceSum; kind <= op.ReduceArgMax; kind++ {
				b.do(op.Reduce{Kind: kind, Axis: axis}, x)
			}
		})
	}

	for _, shape := range rowShapes {
		n := shape[len(shape)-1]
		s.add(label("TopK", shape), func(b *builder) {
			b.tolerance = exact
			b.node(op.TopK{K: 1}, b.varying(shape...))
			b.node(op.TopK{K: min(n, 150)}, b.sprinkle(b.floats(b.program.Dims[0], shape[1:]...), 50))
		})
		s.add(label("Softmax", shape), func(b *builder) {
			b.typical = 0
			b.do(op.Softmax{}, b.input(tensor.F32, each(func() float64 { return 1000 + 3*b.NormFloat64() }), b.dim(shape[0]), shape[1:]...))
		})
	}
	s.add("Softmax/edges", func(b *builder) {
		b.do(op.Softmax{}, b.sprinkle(b.varying(60, 19), 20))
		b.do(op.Softmax{}, b.input(tensor.F32, each(b.among(math.Inf(-1), -1e30, 0)), nil, 40, 2))
	})
}

func (s *suite) norms() {
	for _, shape := range rowShapes {
		n := shape[len(shape)-1]
		s.add(label("RMSNorm", shape), func(b *builder) {
			b.do(op.RMSNorm{Epsilon: 1e-2}, b.varying(shape...), b.weight(1, 0.5, n))
		})
		s.add(label("LayerNorm", shape), func(b *builder) {
			b.do(op.LayerNorm{Epsilon: 1e-2}, b.varying(shape...), b.weight(1, 0.5, n), b.floats(nil, n))
		})
	}
	s.add("LayerNorm/offset", func(b *builder) {
		// A variance from the mean of the squares would cancel to noise.
		b.tolerance = 10 * productTolerance
		x := b.input(tensor.F32, each(func() float64 { return 300 + b.NormFloat64() }), b.dim(3), 768)
		b.do(op.LayerNorm{Epsilon: 1e-5}, x, b.weight(1, 0, 768), b.weight(0, 0, 768))
	})
	for _, c := range []struct {
		groups int
		shape  []int
	}{{1, []int{2, 1}}, {2, []int{3, 6}}, {3, []int{2, 6, 7}}, {8, []int{3, 8, 5, 9}}, {4, []int{2, 32, 17, 16}}} {
		s.add(label("GroupNorm", c.shape, c.groups), func(b *builder) {
			b.do(op.GroupNorm{Groups: c.groups, Epsilon: 1e-2}, b.varying(c.shape...), b.weight(1, 0.5, c.shape[1]), b.weight(0, 1, c.shape[1]))
		})
	}
}

func (s *suite) folds() {
	for _, shape := range awkwardShapes {
		for axis := range shape {
			s.add(label("Fold", shape, axis), func(b *builder) {
				rows := b.dim(shape[0])
				odd := b.input(tensor.I32, each(func() float64 { return float64(b.Int32()<<1 | 1) }), rows, shape[1:]...)
				near1 := b.input(tensor.F32, each(b.among(1, 1, 1, -1, 1.25, 0.8)), rows, shape[1:]...)
				b.tolerance = productTolerance
				for _, running := range []bool{false, true} {
					b.do(op.Fold{Func: op.Mul, Axis: axis, Running: running}, near1)
					for _, f := range []op.Func{op.Add, op.Mul, op.Min, op.Max} {
						b.do(op.Fold{Func: f, Axis: axis, Running: running}, odd)
					}
				}
			})
		}
	}
}

// drift adds one number many times. Each step of a plain F32 sum then rounds the
// same way, and the result is off by up to 0.4%.
func (s *suite) drift() {
	const n = 1 << 19
	add := func(name string, build func(b *builder, tenths func(shape ...int) *op.Value)) {
		s.add("Drift/"+name, func(b *builder) {
			b.runs, b.typical = [][]int{nil}, 0
			build(b, func(shape ...int) *op.Value { return b.input(tensor.F32, each(b.among(0.1)), nil, shape...) })
		})
	}
	for _, shape := range [][]int{{n}, {n, 2}} {
		for _, o := range []op.Op{op.CumSum{}, op.Reduce{Kind: op.ReduceSum}, op.Reduce{Kind: op.ReduceMean}} {
			add(label(op.Name(o), shape), func(b *builder, tenths func(...int) *op.Value) { b.do(o, tenths(shape...)) })
		}
	}
	add("Softmax", func(b *builder, _ func(...int) *op.Value) {
		b.do(op.Softmax{}, b.input(tensor.F32, func(_ int, a op.Array) { a.Data[0] = math.Ln10 }, nil, n))
	})
	add("RMSNorm", func(b *builder, tenths func(...int) *op.Value) { b.do(op.RMSNorm{}, tenths(n), tenths(n)) })
	add("GroupNorm", func(b *builder, tenths func(...int) *op.Value) {
		b.do(op.GroupNorm{Groups: 1, Epsilon: 0.01}, tenths(1, 1, n), tenths(1), tenths(1))
	})
	for _, size := range [][2]int{{1, n}, {512, n / 512}} {
		add(label("AvgPool", size), func(b *builder, tenths func(...int) *op.Value) {
			b.do(op.Pool{Mean: true, Size: size, Stride: size}, tenths(1, 1, size[0], size[1]))
		})
	}
	add("ScatterElements", func(b *builder, tenths func(...int) *op.Value) {
		b.do(op.ScatterElements{Func: op.Add}, tenths(2), b.below(1, nil, n), tenths(n))
	})
	add("Attention", func(b *builder, tenths func(...int) *op.Value) {
		b.tolerance = productTolerance
		values := tenths(n/4, 1, 1)
		b.do(op.Attention{Scale: 1}, b.input(tensor.F32, each(b.among(0)), nil, 1, 1, 1), values, values)
	})
}
