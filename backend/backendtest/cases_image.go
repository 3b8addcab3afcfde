package backendtest

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

func square(n int) [2]int { return [2]int{n, n} }

func conv(stride, padding, dilation, groups int) op.Conv {
	return op.Conv{Stride: square(stride), Padding: square(padding), Dilation: square(dilation), Groups: groups}
}

func (b *builder) filters(shape ...int) *op.Value {
	return b.weight(0, 1/math.Sqrt(float64(tensor.Shape(shape[1:]).Elements())), shape...)
}

func (s *suite) images() {
	s.convolutions()
	s.convolutionBlocks()
	for _, pool := range []op.Pool{
		{Size: square(1), Stride: square(1)},
		{Size: square(2), Stride: square(2)},
		{Size: square(3), Stride: square(2), Padding: square(1)},
		{Size: [2]int{1, 4}, Stride: [2]int{1, 3}, Padding: [2]int{0, 2}},
		{Size: [2]int{11, 21}, Stride: square(1)},
	} {
		s.add(label("Pool", pool.Size, pool.Stride, pool.Padding), func(b *builder) {
			mean, x := pool, b.varying(2, 19, 11, 21)
			mean.Mean = true
			for _, x := range []*op.Value{x, b.sprinkle(b.floats(nil, 1, 3, 11, 21), 50)} {
				b.do(pool, x)
				b.do(mean, x)
			}
		})
	}
	for _, size := range [][2]int{{1, 1}, {7, 10}, {14, 20}, {3, 23}, {16, 4}} {
		s.add(label("Interpolate", size), func(b *builder) {
			x := b.varying(2, 3, 7, 10)
			b.do(op.Interpolate{Size: size}, x)
			b.do(op.Interpolate{Size: size, Bilinear: true}, x)
		})
	}
}

func (s *suite) convolutions() {
	for _, c := range []struct {
		name            string
		images, filters []int
		op.Conv
	}{
		{"one", []int{1, 1, 1, 1}, []int{1, 1, 1, 1}, conv(1, 0, 1, 1)},
		{"pointwise", []int{2, 19, 5, 7}, []int{35, 19, 1, 1}, conv(1, 0, 1, 1)},
		{"pointwise-strided", []int{1, 16, 9, 8}, []int{32, 16, 1, 1}, conv(2, 0, 1, 1)},
		{"same", []int{2, 5, 9, 13}, []int{7, 5, 3, 3}, conv(1, 1, 1, 1)},
		{"deep", []int{1, 64, 7, 7}, []int{48, 64, 3, 3}, conv(1, 1, 1, 1)},
		{"valid", []int{2, 32, 14, 17}, []int{32, 32, 3, 3}, conv(1, 0, 1, 1)},
		{"stem", []int{1, 3, 23, 30}, []int{16, 3, 7, 7}, conv(2, 3, 1, 1)},
		{"dilated", []int{2, 4, 11, 12}, []int{6, 4, 3, 2}, conv(1, 2, 3, 1)},
		{"grouped", []int{2, 6, 8, 9}, []int{15, 2, 3, 3}, conv(2, 1, 1, 3)},
		{"depthwise", []int{2, 21, 10, 9}, []int{21, 1, 3, 3}, conv(1, 1, 1, 21)},
		{"multiplied", []int{1, 5, 6, 6}, []int{10, 1, 5, 5}, conv(2, 2, 1, 5)},
		{"mostly-padding", []int{1, 2, 2, 3}, []int{3, 2, 2, 2}, conv(1, 4, 1, 1)},
		{"signal", []int{3, 8, 1, 101}, []int{9, 8, 1, 5}, op.Conv{Stride: [2]int{1, 3}, Padding: [2]int{0, 4}, Dilation: [2]int{1, 2}, Groups: 1}},
	} {
		s.add(label("Conv", c.name), func(b *builder) {
			b.tolerance = productTolerance
			b.do(c.Conv, b.varying(c.images...), b.filters(c.filters...))
		})
		s.add(label("ConvTranspose", c.name), func(b *builder) {
			b.tolerance = productTolerance
			narrow := must(op.NewNode(c.Conv, &op.Value{Shape: c.images}, &op.Value{Shape: c.filters})).Out[0]
			o := op.ConvTranspose{Conv: c.Conv, OutputPadding: [2]int{0, c.Stride[1] - 1}}
			b.do(o, b.varying(narrow.Shape...), b.filters(c.filters...))
		})
	}
	s.add("Conv/computed-filters", func(b *builder) {
		b.tolerance, b.typical = productTolerance, 5
		x, filters := b.varying(2, 4, 6, 7), b.floats(nil, 4, 2, 3, 3)
		b.do(conv(1, 1, 1, 2), x, filters)
		b.do(op.ConvTranspose{Conv: conv(2, 0, 1, 2)}, x, filters)
	})
}

// convolutionBlocks has intermediates for a backend to fuse and to lay out in its own way.
func (s *suite) convolutionBlocks() {
	for _, channels := range []int{5, 32} {
		s.add(label("ConvBlock", "residual", channels), func(b *builder) {
			b.tolerance = 3 * productTolerance
			layer := func(x *op.Value) *op.Value {
				y := b.do(conv(1, 1, 1, 1), x, b.filters(channels, x.Shape[1], 3, 3))
				return b.apply(op.Add, b.apply(op.Mul, y, b.weight(1, 0.2, channels, 1, 1)), b.weight(0, 0.5, channels, 1, 1))
			}
			x := b.do(op.Pool{Size: square(3), Stride: square(2), Padding: square(1)}, b.apply(op.ReLU, layer(b.varying(2, 3, 13, 18))))
			y := b.apply(op.ReLU, b.apply(op.Add, layer(b.apply(op.SiLU, layer(x))), x))
			b.do(op.Reduce{Kind: op.ReduceMean, Axis: 2}, b.do(op.Reshape{Shape: []int{2, channels, 63}}, y))
		})
		s.add(label("ConvBlock", "mixed-uses", channels), func(b *builder) {
			b.tolerance = 2 * productTolerance
			x := b.varying(2, channels, 6, 5)
			y := b.apply(op.Add, b.do(conv(1, 0, 1, 1), x, b.filters(channels, channels, 1, 1)), x)
			z := b.keep(b.apply(op.Sigmoid, b.do(conv(1, 1, 1, 1), y, b.filters(channels, channels, 3, 3))))
			b.do(conv(2, 0, 1, 1), b.do(op.Concat{Axis: 1}, y, b.apply(op.Mul, z, y)), b.filters(3, 2*channels, 2, 2))
		})
	}
}
