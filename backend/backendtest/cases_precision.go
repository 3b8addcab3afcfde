package backendtest

import (
	"math"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// precisions has the products that a backend may round to 16 bits, with the intermediates that
// it may keep so, and F32 ones that are large enough for it to split their operands.
func (s *suite) precisions() {
	s.halfConvolutions()
	s.halfImageChains()
	s.halfLayers()
	for _, c := range [][2][]int{{{70, 200}, {200, 90}}, {{3, 65, 77}, {3, 77, 67}}, {{2, 1, 40, 64}, {3, 64, 72}}, {{500, 520}, {520, 400}}} {
		large := c[0][0] > 100
		s.addHalf(large, label("MatMul", c[0], c[1]), func(b *builder) {
			b.typical = 0
			b.do(op.MatMul{}, b.ranged(c[0][len(c[0])-1], nil, c[0]...), b.floats(nil, c[1]...))
		})
	}
	s.addHalf(false, "MatMul/varying", func(b *builder) {
		n := b.dim(5)
		b.typical = 8
		b.do(op.MatMul{}, b.floats(n, 48, 64), b.floats(n, 64, 80))
	})

	// A card splits only what is large.
	for _, size := range []int{96, 416} {
		large := size > 100
		s.addIf(large, label("Full", "MatMul", size), func(b *builder) {
			b.typical = 0
			b.do(op.MatMul{}, b.ranged(size, nil, 3*size/2, size), b.floats(nil, size, size+3))
		})
		s.addIf(large, label("Full", "Linear", size), func(b *builder) {
			b.typical = 0
			b.linear(b.ranged(size+1, b.dim(2*size), size+1), tensor.F32, size)
		})
		s.addIf(large, label("Full", "Conv", size), func(b *builder) {
			x, c := b.varying(2, size/4, 12, 13), conv(1, 1, 1, 2)
			y := b.apply(op.GELU, b.apply(op.Add, b.do(c, x, b.filters(size/4, size/8, 3, 3)), x))
			b.do(op.ConvTranspose{Conv: conv(2, 1, 1, 1)}, y, b.filters(size/4, size/4, 4, 4))
		})
	}
}

// addHalf adds a case whose products may all have 16-bit operands.
func (s *suite) addHalf(large bool, name string, build func(*builder)) {
	s.addIf(large, "Half/"+name, func(b *builder) {
		b.program.Precision, b.tolerance = op.PrecisionHalf, halfTolerance
		build(b)
	})
}

// ranged is like floats, but runs of so many elements differ by many orders of magnitude.
func (b *builder) ranged(run int, dim *op.Dim, shape ...int) *op.Value {
	return b.input(tensor.F32, func(turn int, a op.Array) {
		for i := range a.Data {
			a.Data[i] = b.NormFloat64() * []float64{1e6, 1e-9, 1, 1e15}[(turn+i/run)%4]
		}
	}, dim, shape...)
}

func (b *builder) perChannel(f op.Func, x *op.Value, mean, deviation float64) *op.Value {
	return b.apply(f, x, b.weight(mean, deviation, []int{x.Shape[1], 1, 1}[:len(x.Shape)-1]...))
}

func (s *suite) halfConvolutions() {
	for _, c := range []struct {
		name            string
		images, filters []int
		op.Conv
	}{
		{"pointwise", []int{2, 19, 5, 7}, []int{70, 19, 1, 1}, conv(1, 0, 1, 1)},
		{"one-pixel", []int{3, 24, 1, 1}, []int{20, 24, 1, 1}, conv(1, 0, 1, 1)},
		{"deep", []int{1, 72, 5, 5}, []int{24, 72, 3, 3}, conv(1, 1, 1, 1)},
		{"stem", []int{2, 3, 23, 14}, []int{16, 3, 7, 7}, conv(2, 3, 1, 1)},
		{"dilated", []int{2, 8, 11, 12}, []int{10, 8, 3, 2}, conv(1, 2, 3, 1)},
		{"strided-dilated", []int{1, 16, 13, 12}, []int{16, 16, 3, 3}, conv(2, 3, 2, 1)},
		{"sparse", []int{1, 16, 10, 10}, []int{16, 16, 2, 2}, conv(3, 0, 1, 1)},
		{"grouped", []int{2, 32, 5, 6}, []int{144, 16, 2, 2}, conv(1, 1, 1, 2)},
		{"small-groups", []int{1, 128, 4, 5}, []int{128, 4, 3, 3}, conv(1, 1, 1, 32)},
		{"odd-groups", []int{2, 15, 8, 9}, []int{21, 5, 3, 3}, conv(2, 1, 1, 3)},
		{"depthwise", []int{2, 75, 10, 9}, []int{75, 1, 3, 3}, conv(1, 1, 1, 75)},
		{"depthwise-wide", []int{1, 16, 15, 9}, []int{16, 1, 7, 5}, conv(2, 3, 1, 16)},
		{"signal", []int{3, 16, 1, 101}, []int{9, 16, 1, 16}, op.Conv{Stride: [2]int{1, 8}, Padding: [2]int{0, 11}, Dilation: square(1), Groups: 1}},
		{"large", []int{3, 40, 29, 31}, []int{264, 40, 1, 3}, conv(1, 1, 1, 1)},
	} {
		s.addHalf(c.name == "large", label("Conv", c.name), func(b *builder) {
			b.do(c.Conv, b.varying(c.images...), b.filters(c.filters...))
		})
		s.addHalf(c.name == "large", label("ConvTranspose", c.name), func(b *builder) {
			narrow := must(op.NewNode(c.Conv, &op.Value{Shape: c.images}, &op.Value{Shape: c.filters})).Out[0]
			b.typical = math.Sqrt(float64(c.filters[0]) / float64(c.images[1]))
			b.do(op.ConvTranspose{Conv: c.Conv, OutputPadding: [2]int{0, c.Stride[1] - 1}}, b.varying(narrow.Shape...), b.filters(c.filters...))
		})
	}
	s.addHalf(false, "Conv/computed-filters", func(b *builder) {
		b.typical = 12
		b.do(conv(1, 1, 1, 1), b.varying(2, 16, 6, 7), b.floats(nil, 20, 16, 3, 3))
	})
}

func (s *suite) halfImageChains() {
	layer := func(b *builder, x *op.Value, channels, size int) *op.Value {
		return b.do(conv(1, size/2, 1, 1), x, b.filters(channels, x.Shape[1], size, size))
	}
	for _, channels := range []int{13, 32, 272} {
		s.addHalf(channels > 100, label("ConvBlock", "residual", channels), func(b *builder) {
			b.tolerance *= 2
			normed := func(x *op.Value, size int) *op.Value {
				return b.perChannel(op.Add, b.perChannel(op.Mul, b.perChannel(op.Add, layer(b, x, channels, size), 0, 0.5), 1, 0.2), 0, 0.5)
			}
			x := b.do(op.Pool{Size: square(3), Stride: square(2), Padding: square(1)}, b.apply(op.ReLU, normed(b.varying(3, 3, 13, 10), 3)))
			y := b.apply(op.ReLU, b.apply(op.Add, normed(b.apply(op.SiLU, normed(x, 1)), 3), x))
			z := b.keep(b.apply(op.Tanh, b.do(conv(1, 1, 1, channels), y, b.filters(channels, 1, 3, 3))))
			b.do(op.Pool{Mean: true, Size: square(2), Stride: square(2)}, b.apply(op.Sigmoid, b.apply(op.Add, layer(b, z, channels, 1), b.apply(op.Neg, y))))
		})
	}
	// Each image has its own magnitude, and sums pass the range of F16.
	s.addHalf(false, "ConvBlock/range", func(b *builder) {
		b.tolerance, b.typical = 2*b.tolerance, 0
		x := b.ranged(16*3*40, b.dim(4), 16, 3, 40)
		for range 3 {
			x = b.apply(op.Add, layer(b, b.apply(op.ReLU, layer(b, x, 16, 1)), 16, 1), layer(b, x, 16, 1))
		}
	})
	// A bound on each layer's results must not rest on the bound of the layer before.
	s.addHalf(false, "ConvBlock/many-layers", func(b *builder) {
		b.tolerance, b.typical = 3*b.tolerance, 0
		x := b.floats(nil, 1, 64, 1, 24)
		for range 20 {
			x = layer(b, x, 64, 1)
		}
	})
	s.addHalf(false, "ConvBlock/group-norm", func(b *builder) {
		b.tolerance *= 2
		normed := func(x *op.Value, groups int) *op.Value {
			return b.do(op.GroupNorm{Groups: groups, Epsilon: 1e-5}, x, b.weight(1, 0.2, x.Shape[1]), b.weight(0, 0.2, x.Shape[1]))
		}
		x := normed(layer(b, b.apply(op.SiLU, normed(b.varying(2, 20, 7, 9), 4)), 24, 3), 2)
		b.apply(op.Add, layer(b, x, 24, 1), x)
	})
	clamped := func(b *builder) {
		limit := func(f op.Func, x *op.Value, at float64) *op.Value { return b.apply(f, x, b.weight(at, 0, 1)) }
		x := limit(op.Min, limit(op.Max, layer(b, b.varying(2, 8, 5, 6), 24, 1), 0), 1)
		x = limit(op.Min, b.apply(op.ReLU, b.do(conv(1, 1, 1, 24), x, b.filters(24, 1, 3, 3))), 0.5)
		b.keep(layer(b, x, 16, 1))
		b.typical = 0
		layer(b, limit(op.Max, layer(b, x, 8, 1), 1e6), 8, 1)
	}
	s.add("ConvBlock/clamped", clamped)
	s.addHalf(false, "ConvBlock/clamped", clamped)
	s.addHalf(false, "ConvBlock/signal", func(b *builder) {
		b.tolerance *= 2
		c := op.Conv{Stride: [2]int{1, 2}, Padding: [2]int{0, 1}, Dilation: square(1), Groups: 1}
		signal := func(x *op.Value) *op.Value { return b.do(op.Reshape{Shape: []int{2, 16, x.Shape[3]}}, x) }
		x := signal(b.perChannel(op.Add, b.do(c, b.varying(2, 8, 1, 90), b.filters(16, 8, 1, 3)), 0, 0.5))
		x = b.do(op.Reshape{Shape: []int{2, 16, 1, 45}}, b.apply(op.GELU, b.perChannel(op.Mul, x, 1, 0.2)))
		y := b.apply(op.GELUTanh, b.perChannel(op.Add, b.do(op.ConvTranspose{Conv: c}, x, b.filters(16, 16, 1, 4)), 0, 0.5))
		layer(b, y, 9, 1)
	})
}

func (s *suite) halfLayers() {
	for _, c := range []struct {
		tensor.Type
		tokens, heads, size int
	}{{tensor.F16, 19, 2, 16}, {tensor.F16, 11, 3, 6}, {tensor.Q8_0, 35, 2, 16}, {tensor.BF16, 200, 5, 64}, {tensor.F16, 200, 5, 64}} {
		width := c.heads * c.size
		for _, normsFirst := range []bool{true, false} {
			s.addHalf(c.tokens > 100, label("Encoder", c.Type, width, map[bool]string{true: "pre-norm", false: "post-norm"}[normsFirst]), func(b *builder) {
				b.tolerance = 3 * weightTolerance(c.Type)
				dense := func(x *op.Value, outputs int) *op.Value {
					return b.apply(op.Add, b.linear(x, c.Type, outputs), b.weight(0, 0.3, outputs))
				}
				norm := func(x *op.Value) *op.Value {
					return b.do(op.LayerNorm{Epsilon: 1e-5}, x, b.weight(1, 0.2, width), b.weight(0, 0.2, width))
				}
				attend := func(x *op.Value) *op.Value {
					heads := func() *op.Value { return b.do(op.Reshape{Shape: []int{2, c.tokens, c.heads, c.size}}, dense(x, width)) }
					mixed := b.do(op.Attention{Scale: float32(1 / math.Sqrt(float64(c.size)))}, heads(), heads(), heads())
					return dense(b.do(op.Reshape{Shape: x.Shape}, mixed), width)
				}
				feedForward := func(x *op.Value) *op.Value { return dense(b.apply(op.GELU, dense(x, 3*width)), width) }
				x := norm(b.varying(2, c.tokens, width))
				for _, block := range []func(*op.Value) *op.Value{attend, feedForward} {
					if normsFirst {
						x = b.apply(op.Add, block(norm(x)), x)
					} else {
						x = norm(b.apply(op.Add, block(x), x))
					}
				}
			})
		}
	}
	// Each row has its own magnitude, through products that write each other's operands.
	s.addHalf(false, "Linear/range", func(b *builder) {
		b.tolerance, b.typical = 2*b.tolerance, 0
		b.counts(70, 1, 9, 33, 0)
		x := b.ranged(45, b.dim(70), 45)
		for _, outputs := range []int{130, 27, 64} {
			x = b.apply(op.ReLU, b.linear(x, tensor.F16, outputs))
		}
		b.linear(b.keep(x), tensor.F16, 50)
	})
	s.addHalf(false, "Linear/attention-read-twice", func(b *builder) {
		b.tolerance *= 2
		x := b.do(op.RMSNorm{Epsilon: 1e-5}, b.floats(nil, 20, 32), b.weight(1, 0.2, 32))
		heads := func() *op.Value { return b.do(op.Reshape{Shape: []int{20, 2, 16}}, b.linear(x, tensor.F16, 32)) }
		y := b.do(op.Reshape{Shape: x.Shape}, b.do(op.Attention{Scale: 0.25, Causal: true}, heads(), b.apply(op.Neg, heads()), heads()))
		b.apply(op.Add, b.linear(y, tensor.F16, 32), y)
	})
}
