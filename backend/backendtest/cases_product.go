package backendtest

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// columnsFor returns a row of n blocks, or an odd one of a like length for a plain type.
func columnsFor(t tensor.Type, n int) int {
	if t.BlockSize() == 1 {
		return 43 * n
	}
	return t.BlockSize() * n
}

// switchingCounts lie on both sides of the sizes at which backends change kernels.
var switchingCounts = []int{1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 129, 0}

func (s *suite) products() {
	for _, t := range quant.Types() {
		s.linears(t)
	}
	s.add("Linear/axes", func(b *builder) {
		b.tolerance = quantizedTolerance
		b.linear(b.varying(3, 5, 64), tensor.Q8_0, 20)
		b.linear(b.floats(nil, 64), tensor.Q8_0, 20)
	})
	for _, c := range [][2][]int{
		{{1, 1}, {1, 1}}, {{5, 1}, {1, 7}}, {{1, 33}, {33, 1}}, {{37, 50}, {50, 19}}, {{130, 300}, {300, 70}},
		{{3, 9, 17}, {3, 17, 35}}, {{4, 6, 5}, {5, 3}}, {{2, 1, 4, 5}, {3, 5, 6}}, {{1, 7, 8}, {3, 2, 8, 9}},
	} {
		s.add(label("MatMul", c[0], c[1]), func(b *builder) {
			b.tolerance, b.typical = productTolerance, math.Sqrt(float64(tensor.Shape(c[0]).RowLength()))
			b.do(op.MatMul{}, b.floats(nil, c[0]...), b.floats(nil, c[1]...))
		})
	}
	s.add("MatMul/varying", func(b *builder) {
		b.tolerance, b.typical = productTolerance, 3
		n := b.dim(21)
		b.do(op.MatMul{}, b.floats(n, 9), b.floats(nil, 9, 20))
		b.do(op.MatMul{}, b.floats(n, 4, 9), b.floats(n, 9, 5))
		b.do(op.MatMul{}, b.weight(0, 1, 4, 9), b.floats(n, 9, 5))
	})
	s.add("MatMul/edges", func(b *builder) {
		b.do(op.MatMul{}, b.sprinkle(b.floats(nil, 19, 9), 40), b.sprinkle(b.floats(nil, 9, 21), 40))
	})
}

func (s *suite) linears(t tensor.Type) {
	sized := func(large bool, outputs, columns int, counts ...int) {
		s.addIf(large, label("Linear", t, []int{outputs, columns}), func(b *builder) {
			b.tolerance = weightTolerance(t)
			b.counts(counts...)
			b.linear(b.varying(counts[0], columns), t, outputs)
		})
	}
	sized(false, 37, columnsFor(t, 3), 70, 1, 0, 2, 7, 19)
	if !quant.Writable(t) { // these share all but their unpacking with the other types
		sized(true, 150, 1024, 130, 1, 4, 9, 33)
		return
	}
	sized(false, 1, t.BlockSize(), 3, 1)
	sized(true, 150, 512, append([]int{300}, switchingCounts...)...)
	sized(true, 1100, max(columnsFor(t, 9), 1056), 12, 1)
	sized(true, 48, 14336, 66, 1, 8)

	// Rows differ by many orders of magnitude, and sums pass the range of F16.
	ranged := func(name string, element func(b *builder, row, column int) float64) {
		s.add(label("Linear", t, name), func(b *builder) {
			b.tolerance, b.typical = weightTolerance(t), 0
			b.counts(1, 2, 5, 9, 17, 33, 65, 129)
			b.linear(b.input(tensor.F32, func(run int, a op.Array) {
				for i := range a.Data {
					a.Data[i] = element(b, run+i/256, i%256)
				}
			}, b.dim(129), 256), t, 48)
		})
	}
	ranged("range", func(b *builder, row, _ int) float64 {
		return b.NormFloat64() * []float64{1e6, 1e-9, 0, 1, 1e15}[row%5]
	})
	ranged("large-block", func(b *builder, row, column int) float64 {
		if column/32 == row%8 {
			return 3000
		}
		return b.NormFloat64()
	})

	s.add(label("Linear", t, "tied"), func(b *builder) {
		b.tolerance, b.typical = weightTolerance(t), 0
		table := b.matrix(t, 50, columnsFor(t, 2))
		b.do(op.Linear{}, b.do(op.Gather{}, b.use(table), b.below(50, b.dim(5))), b.use(table))
	})
}
