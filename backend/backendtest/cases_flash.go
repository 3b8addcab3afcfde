package backendtest

import (
	"math"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// flash has attention at the sizes where kernels cut it into tiles, in both precisions.
func (s *suite) flash() {
	for _, precision := range []string{"F32", "half"} {
		add := func(large bool, name string, h headShape, build func(a attender)) {
			s.addIf(large, label("Attention", precision, name, h), func(b *builder) {
				if b.tolerance = productTolerance; precision == "half" {
					b.tolerance, b.program.Precision = halfTolerance, op.PrecisionHalf
				}
				build(attender{b, h})
			})
		}
		for _, h := range []headShape{{3, 1, 7}, {2, 2, 32}, {1, 1, 64}, {2, 1, 80}, {1, 1, 128}, {1, 1, 256}} {
			large := precision == "F32" && h.size != 64 || h.size == 128
			add(large, "causal", h, func(a attender) {
				tokens := a.dim(150)
				a.attend(op.Attention{Causal: true}, tokens, nil, tokens, nil)
			})
			add(large, "cross", h, func(a attender) {
				a.runs = [][]int{{3, 600}, {1, 65}, {3, 0}, {0, 5}}
				a.attend(op.Attention{}, a.dim(3), nil, a.dim(600), nil)
			})
			add(large, "masked", h, func(a attender) {
				batch, hide := a.dim(2), each(a.among(math.Inf(-1), -math.MaxFloat32, 0, -1.5))
				a.counts(2, 1)
				a.attend(op.Attention{Masked: true}, nil, []int{40}, nil, []int{2}, a.input(tensor.F32, hide, nil, 40, 2))
				a.attend(op.Attention{Masked: true, Causal: true}, nil, []int{20}, nil, []int{20}, a.floats(nil, h.heads, 20, 20))
				a.attend(op.Attention{Masked: true}, batch, []int{4}, batch, []int{70}, a.input(tensor.F32, hide, batch, 1, 1, 70))
			})
			add(large, "ragged", h, func(a attender) {
				many := make([]float64, 40)
				for i := range many {
					many[i] = float64(min(i/4, 6))
				}
				// The last two sets of ends are wrong.
				ends := [][]float64{{1, 1, 70, 73, 110}, {}, many, {9, -3, 7}, {3, 900}}
				a.runs = [][]int{{110, 5}, {0, 0}, {6, 40}, {7, 3}, {7, 2}}
				tokens := a.dim(110)
				given := a.input(tensor.I32, func(run int, x op.Array) { copy(x.Data, ends[run]) }, a.dim(40))
				a.attend(op.Attention{Ragged: true, Causal: h.size < 64}, tokens, nil, tokens, nil, given)
			})
		}
		for _, h := range []headShape{{3, 1, 7}, {2, 2, 64}, {2, 1, 256}} {
			s.addIf(h.size == 256, label("LocalAttention", precision, h), func(b *builder) {
				if b.tolerance = productTolerance; precision == "half" {
					b.tolerance, b.program.Precision = halfTolerance, op.PrecisionHalf
				}
				// The long sequence spans two of the CPU's blocks of keys. The last set of ends is wrong.
				ends := [][]float64{{1, 1, 20, 310}, {}, {7}, {3, 900}}
				b.runs = [][]int{{310, 4}, {0, 0}, {7, 1}, {7, 2}}
				tokens := b.dim(310)
				q, k, v := b.floats(tokens, h.heads, h.size), b.floats(tokens, h.kvHeads, h.size), b.floats(tokens, h.kvHeads, h.size)
				given := b.input(tensor.I32, func(run int, x op.Array) { copy(x.Data, ends[run]) }, b.dim(4))
				b.do(op.LocalAttention{Scale: h.scale(), Radius: 3}, q, k, v, given)
				b.do(op.LocalAttention{Scale: h.scale(), Radius: 70, Biased: true}, q, k, v, given, b.floats(nil, h.heads, 141))
			})
		}
		for _, h := range []headShape{{12, 12, 32}, {12, 12, 64}, {8, 2, 128}} {
			add(true, "many-tiles", h, func(a attender) {
				batch := a.dim(12)
				a.counts(12, 1)
				a.attend(op.Attention{Causal: h.size == 128}, batch, []int{270}, batch, []int{270})
			})
		}
		add(false, "range", headShape{1, 1, 64}, func(a attender) {
			a.typical = 0
			scaled := func(x float64, rows int) *op.Value {
				return a.input(tensor.F32, each(func() float64 { return x * a.NormFloat64() }), nil, rows, 1, 64)
			}
			a.do(op.Attention{Scale: 0.125}, scaled(1e12, 5), scaled(1e-12, 70), scaled(1e30, 70))
			a.do(op.Attention{Scale: -0.125}, scaled(1e-6, 5), scaled(1e6, 70), scaled(1e-20, 70))
			constant := func(x float64, rows int) *op.Value { return a.input(tensor.F32, each(a.among(x)), nil, rows, 1, 64) }
			a.do(op.Attention{Scale: 0.125}, constant(3000, 1), constant(3000, 4096), constant(100, 4096))
			a.runs = [][]int{nil}
		})
	}
}

// An attender builds attention with heads of one shape.
type attender struct {
	*builder
	headShape
}

// attend makes queries, and keys and values, whose first axes are a dimension and some fixed sizes.
func (a attender) attend(o op.Attention, tokens *op.Dim, q []int, keys *op.Dim, k []int, extra ...*op.Value) {
	o.Scale, k = a.scale(), slices.Concat(k, []int{a.kvHeads, a.size})
	a.do(o, append([]*op.Value{a.floats(tokens, append(q, a.heads, a.size)...), a.floats(keys, k...), a.floats(keys, k...)}, extra...)...)
}
