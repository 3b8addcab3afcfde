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
