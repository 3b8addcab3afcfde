package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// fixedOn returns an input whose leading axis varies, unless that is the given axis.
func (b *builder) fixedOn(axis int, shape []int) *op.Value {
	if axis == 0 {
		return b.floats(nil, shape...)
	}
	return b.varying(shape...)
}

// resized returns an input like x, with another size along an axis that is fixed.
func (b *builder) resized(x *op.Value, axis, size int) *op.Value {
	shape := slices.Clone(x.Shape)
	if shape[axis] = size; x.Dim != nil {
		shape = shape[1:]
	}
	return b.floats(x.Dim, shape...)
}

// alongEachAxis adds an exact case for each axis of each awkward shape.
func (s *suite) alongEachAxis(name string, build func(b *builder, x *op.Value, axis, size int)) {
	for _, shape := range awkwardShapes {
		for axis, size := range shape {
			s.add(label(name, shape, axis), func(b *builder) {
				b.tolerance = exact
				build(b, b.fixedOn(axis, shape), axis, size)
			})
		}
	}
}

func (s *suite) moves() {
	s.add("Reshape/bound", func(b *builder) {
		b.tolerance = exact
		flat := b.keep(b.do(op.Reshape{Shape: []int{5, 12}}, b.varying(5, 3, 4)))
		b.do(op.Reshape{Shape: []int{5, 2, 6}}, flat)
		b.do(op.Reshape{Shape: []int{6}}, b.weight(0, 1, 2, 3))
		b.do(op.Reshape{}, b.below(99, nil, 1, 1))
	})
	s.add("Reshape/between", func(b *builder) {
		y := b.apply(op.Neg, b.do(op.Reshape{Shape: []int{5, 12}}, b.varying(5, 3, 4)))
		b.do(op.Reshape{Shape: []int{5, 2, 6}}, y)
		b.do(op.Reshape{Shape: []int{5, 6, 2}}, y)
		b.do(op.Softmax{}, b.do(op.Reshape{Shape: []int{5, 4, 3}}, y))
	})
	for _, c := range [][2][]int{
		{{1, 1}, {1, 0}}, {{33, 70}, {1, 0}}, {{3, 17, 35}, {0, 2, 1}}, {{4, 5, 6}, {2, 0, 1}}, {{3, 4}, {0, 1}},
		{{2, 9, 3, 16}, {0, 2, 1, 3}}, {{2, 3, 5, 7}, {0, 2, 3, 1}}, {{2, 3, 1, 2, 3, 2}, {5, 3, 1, 4, 2, 0}},
	} {
		s.add(label("Transpose", c[0], c[1]), func(b *builder) {
			b.tolerance = exact
			if c[1][0] == 0 {
				b.do(op.Transpose{Order: c[1]}, b.varying(c[0]...))
			}
			b.do(op.Transpose{Order: c[1]}, b.floats(nil, c[0]...))
		})
	}
	s.alongEachAxis("Slice", func(b *builder, x *op.Value, axis, size int) {
		b.do(op.Slice{Axis: axis, Start: size / 3, End: size - size/4}, x)
	})
	s.alongEachAxis("Concat", func(b *builder, x *op.Value, axis, _ int) {
		b.do(op.Concat{Axis: axis}, x, b.resized(x, axis, 2), x)
	})
	s.add("Concat/many", func(b *builder) {
		b.do(op.Concat{}, slices.Repeat([]*op.Value{b.below(99, nil, 3), b.below(99, nil, 1)}, 20)...)
	})
	s.alongEachAxis("Pad", func(b *builder, x *op.Value, axis, _ int) {
		b.do(op.Pad{Axis: axis, Before: 2, After: 1, Fill: float32(math.Inf(-1))}, x)
		b.do(op.Pad{Axis: axis, After: 3}, x)
	})
}

func (s *suite) indexing() {
	s.alongEachAxis("Gather", func(b *builder, x *op.Value, axis, size int) {
		b.do(op.Gather{Axis: axis}, x, b.below(size, nil, 2, 3))
		b.do(op.Gather{Axis: axis}, x, b.below(size, nil))
	})
	s.alongEachAxis("Scatter", func(b *builder, x *op.Value, axis, size int) {
		b.do(op.Scatter{Axis: axis}, x, b.below(size, nil, 6), b.resized(x, axis, 6))
	})
	s.add("Gather/I32", func(b *builder) {
		b.do(op.Gather{}, b.use(must(tensor.New([]int32{1<<30 + 1, -2, 3, 4, 5, 6}, 3, 2))), b.below(3, b.dim(9)))
	})
	for _, t := range quant.Types() {
		s.add(label("Gather", t), func(b *builder) {
			b.typical = 0
			b.do(op.Gather{}, b.use(b.matrix(t, 77, columnsFor(t, 3))), b.below(77, b.dim(40)))
		})
	}

	// The indices stay below 8, so they are out of range when fewer rows are left.
	s.add("Gather/varying", func(b *builder) {
		b.runs = [][]int{{9, 30}, {2, 30}, {0, 0}, {0, 1}, {8, 5}}
		b.do(op.Gather{}, b.apply(op.Neg, b.varying(9, 35)), b.below(8, b.dim(30)))
	})
	s.add("Scatter/varying", func(b *builder) {
		b.runs = [][]int{{9, 30}, {2, 30}, {0, 0}, {9, 0}, {8, 5}}
		x, picks := b.varying(9, 35), b.dim(30)
		b.do(op.Scatter{}, x, b.below(8, picks), b.floats(picks, 35))
	})
	outside := func(b *builder) *op.Value {
		indices := []float64{5, 4, -1, 0, math.MaxInt32, math.MinInt32, 2}
		b.runs = make([][]int, len(indices))
		return b.input(tensor.I32, func(run int, a op.Array) { a.Data[1] = indices[run] }, nil, 3)
	}
	s.add("Gather/out-of-range", func(b *builder) { b.do(op.Gather{Axis: 1}, b.floats(nil, 2, 5), outside(b)) })
	s.add("Gather/out-of-range/Q8_0", func(b *builder) { b.do(op.Gather{}, b.use(b.matrix(tensor.Q8_0, 5, 64)), outside(b)) })
	s.add("Scatter/out-of-range", func(b *builder) { b.do(op.Scatter{}, b.floats(nil, 5, 2), outside(b), b.floats(nil, 3, 2)) })
}

func (s *suite) states() {
	s.add("Store/recurrent", func(b *builder) {
		b.tolerance, b.runs = productTolerance, make([][]int, 4)
		h := b.state(&op.Value{Shape: []int{3, 40}})
		// These read the old version, and must not be delayed past the write.
		before, flat, product := b.apply(op.Neg, h), b.do(op.Reshape{Shape: []int{120}}, h), b.linear(h, tensor.F32, 40)
		next := b.do(op.Store{}, h, b.apply(op.Tanh, b.apply(op.Add, h, b.floats(nil, 3, 40))))
		b.apply(op.Add, before, next)
		b.apply(op.Add, product, next)
		b.apply(op.Abs, flat)
	})
	s.add("Store/rows", func(b *builder) {
		rows := b.dim(7)
		slots, picks := b.state(&op.Value{Type: tensor.I32, Shape: []int{5, 9}}), b.below(5, rows)
		sums := b.apply(op.Add, b.do(op.Gather{}, slots, picks), b.below(99, rows, 9))
		b.do(op.Reshape{Shape: []int{45}}, b.do(op.Store{Rows: true}, slots, picks, sums))
	})
}

func (s *suite) elements() {
	combinations := []op.Func{op.Identity, op.Add, op.Mul, op.Min, op.Max}
	s.alongEachAxis("GatherElements", func(b *builder, x *op.Value, axis, size int) {
		b.do(op.GatherElements{Axis: axis}, x, b.indicesFor(b.resized(x, axis, 6), size))
	})
	s.alongEachAxis("ScatterElements", func(b *builder, x *op.Value, axis, size int) {
		b.tolerance = roundingTolerance
		updates := b.resized(x, axis, 6)
		picks := b.indicesFor(updates, size)
		for _, f := range combinations {
			b.do(op.ScatterElements{Axis: axis, Func: f}, x, picks, updates)
		}
	})
	s.add("ScatterElements/edges", func(b *builder) {
		picks := b.below(9, nil, 30, 7)
		for _, f := range combinations {
			b.do(op.ScatterElements{Func: f}, b.below(math.MaxInt32, nil, 9, 7), picks, b.below(math.MaxInt32, nil, 30, 7))
			b.do(op.ScatterElements{Func: f}, b.sprinkle(b.floats(nil, 9, 7), 9), picks, b.sprinkle(b.floats(nil, 30, 7), 9))
		}
	})
	// The indices stay below 8, so they are out of range when fewer rows are left.
	for _, o := range []op.Op{op.GatherElements{}, op.ScatterElements{Func: op.Add}} {
		s.add(label(op.Name(o), "varying"), func(b *builder) {
			b.runs = [][]int{{9, 30}, {2, 30}, {0, 0}, {9, 0}, {0, 1}, {8, 5}}
			x, picks := b.varying(9, 35), b.dim(30)
			in := []*op.Value{x, b.below(8, picks, 35)}
			if _, scatters := o.(op.ScatterElements); scatters {
				in = append(in, b.floats(picks, 35))
			}
			b.do(o, in...)
		})
	}
}

// indicesFor returns an input of x's shape, with integers from 0 up to limit.
func (b *builder) indicesFor(x *op.Value, limit int) *op.Value {
	if x.Dim != nil {
		return b.below(limit, x.Dim, x.Shape[1:]...)
	}
	return b.below(limit, nil, x.Shape...)
}

func (s *suite) matrices() {
	for _, t := range op.MatrixTypes {
		for _, queries := range []int{1, 37} {
			s.add(label("Matrix", t, queries), func(b *builder) {
				b.tolerance, b.runs = weightTolerance(t), [][]int{{0}, {50}, {1}, {50}}
				rows, columns := b.dim(50), columnsFor(t, 3)
				b.typical = math.Sqrt(float64(columns))
				matrix := b.do(op.MatrixWrite{}, b.state(op.NewMatrix(t, 77, columns)), b.below(77, rows), b.floats(rows, columns))
				b.do(op.MatrixProduct{}, b.floats(nil, queries, columns), matrix)
			})
		}
	}
	s.add("Matrix/out-of-range", func(b *builder) {
		b.do(op.MatrixWrite{}, b.state(op.NewMatrix(tensor.F16, 5, 32)), b.input(tensor.I32, each(b.among(5, -1)), nil, 1), b.floats(nil, 1, 32))
	})
}
