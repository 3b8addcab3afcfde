package backendtest

import (
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

const modelWidth = 256

func (b *builder) rmsNorm(x *op.Value) *op.Value {
	return b.do(op.RMSNorm{Epsilon: 1e-6}, x, b.weight(1, 0.2, x.Shape.RowLength()))
}

func (b *builder) reshape(x *op.Value, inner ...int) *op.Value {
	return b.do(op.Reshape{Shape: append([]int{x.Shape[0]}, inner...)}, x)
}

// deltaLayer is Qwen 3.5's recurrent layer. Its small gates may have a type of their own.
func (b *builder) deltaLayer(t, gates tensor.Type, heads, size int) {
	b.tolerance, b.typical = 3*weightTolerance(t)+halfTolerance, 0
	values := heads * size
	recent, from, to := b.slots(shortHistory, 3, 2*size+values)
	x := b.floats(to.Dim, modelWidth)
	h := b.rmsNorm(x)
	rows, gate := b.linear(h, t, 2*size+values), b.linear(h, t, values)
	step, rate := b.linear(h, gates, heads), b.linear(h, gates, heads)
	decay := b.apply(op.Mul, b.apply(op.Softplus, b.apply(op.Add, step, b.weight(-1, 1, heads))), b.weight(-0.5, 0.1, heads))
	rows = b.do(op.ShortConv{SiLU: true}, recent, rows, b.weight(0.5, 0.2, 2*size+values, 4), from, to)
	state := b.state(op.NewRecurrence(recent.Shape[0], heads, size, size))
	y := b.do(op.GatedDelta{Epsilon: 1e-6}, state, rows, decay, b.apply(op.Sigmoid, rate), from, to)
	y = b.rmsNorm(y)
	b.apply(op.Add, x, b.linear(b.apply(op.Mul, b.reshape(y, values), b.apply(op.SiLU, gate)), t, modelWidth))
}

// normedAttention has a norm for each head. It is Qwen 3.5's if gated, and
// otherwise Gemma 4's, whose values start out as the keys.
func (b *builder) normedAttention(t tensor.Type, gated bool) {
	const heads, size = 4, 64
	b.tolerance, b.typical = 3*weightTolerance(t)+halfTolerance, 0
	p, frequencies := b.paging(shortSchedule), b.frequencies(size/8)
	h := b.rmsNorm(b.floats(p.tokens, modelWidth))
	project := func(heads int) *op.Value { return b.reshape(b.linear(h, t, heads*size), heads, size) }
	attend := func(q, k, v *op.Value) *op.Value {
		turn := func(x *op.Value) *op.Value {
			return b.do(op.RoPE{Scale: 1, Halves: true}, b.rmsNorm(x), p.inputs[1], b.use(frequencies))
		}
		return b.reshape(b.attend(p, op.PagedAttention{Scale: 0.125}, turn(q), turn(k), v), heads*size)
	}
	q, k := project(heads), project(2)
	if gated {
		v, gate := project(2), b.linear(h, t, heads*size)
		b.apply(op.Mul, attend(q, k, v), b.apply(op.Sigmoid, gate))
	} else {
		attend(q, k, b.rmsNorm(k))
	}
}

// hybridLayers holds the ways in which hybrid models and Gemma combine ops.
func (s *suite) hybridLayers() {
	s.add("DeltaLayer/F32", func(b *builder) { b.deltaLayer(tensor.F32, tensor.F32, 3, 16) })
	s.add("DeltaLayer/F32-gates", func(b *builder) { b.deltaLayer(tensor.Q8_0, tensor.F32, 2, 16) })
	s.add("DeltaLayer/Q4_K", func(b *builder) { b.deltaLayer(tensor.Q4_K, tensor.Q8_0, 2, 128) })
	for _, t := range []tensor.Type{tensor.F32, tensor.Q8_0} {
		s.add(label("AttentionLayer", "qwen35", t), func(b *builder) { b.normedAttention(t, true) })
		s.add(label("AttentionLayer", "gemma4", t), func(b *builder) { b.normedAttention(t, false) })
	}
	for _, width := range []int{21, 7000} {
		s.add(label("PostNorm", width), func(b *builder) {
			x := b.varying(3, width)
			other := func() *op.Value { return b.floats(x.Dim, width) }
			b.apply(op.Mul, b.apply(op.Add, other(), b.rmsNorm(x)), b.weight(2, 0.2, 1))
			b.apply(op.Add, b.apply(op.Mul, other(), b.rmsNorm(x)), x)
			b.apply(op.Mul, b.rmsNorm(x), b.apply(op.GELUTanh, x))
		})
	}
}
