package backendtest

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/heddle/heddle/internal/block"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

// The tolerances, as the package's documentation lists them.
const (
	exact              = 0
	roundingTolerance  = 1e-5
	productTolerance   = 1e-4
	halfTolerance      = 5e-3
	brainTolerance     = 2e-2
	quantizedTolerance = 4e-2
)

func weightTolerance(t tensor.Type) float64 {
	switch t {
	case tensor.F32:
		return productTolerance
	case tensor.F16:
		return halfTolerance
	case tensor.BF16:
		return brainTolerance
	}
	return quantizedTolerance
}

// A builder makes one case. The cases are fixed, so a mistake in one panics.
type builder struct {
	*rand.Rand
	program op.Program
	fills   map[*op.Value]fill

	// runs holds each run's counts. By default the first dimension takes its
	// maximum, 0, 1 and an odd size between.
	runs [][]int

	cacheType tensor.Type // that attend makes

	tolerance float64
	typical   float64 // the size of the results, or 0 to measure it in each row
}

// A fill gives an input its elements for a run.
type fill func(run int, a op.Array)

func newBuilder(r *rand.Rand) *builder {
	return &builder{Rand: r, fills: map[*op.Value]fill{}, tolerance: roundingTolerance, typical: 1, cacheType: tensor.F16}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (b *builder) dim(max int) *op.Dim {
	b.program.Dims = append(b.program.Dims, &op.Dim{Index: len(b.program.Dims), Max: max})
	return b.program.Dims[len(b.program.Dims)-1]
}

// counts runs a program of one dimension at each of the sizes.
func (b *builder) counts(sizes ...int) {
	for _, size := range sizes {
		b.runs = append(b.runs, []int{size})
	}
}

func (b *builder) input(t tensor.Type, f fill, dim *op.Dim, shape ...int) *op.Value {
	if dim != nil {
		shape = slices.Concat([]int{dim.Max}, shape)
	}
	v := &op.Value{Type: t, Dim: dim, Shape: shape}
	b.program.Inputs, b.fills[v] = append(b.program.Inputs, v), f
	return v
}

// floats returns a normally distributed input. A dim that is not nil comes before the shape.
func (b *builder) floats(dim *op.Dim, shape ...int) *op.Value {
	return b.input(tensor.F32, each(b.NormFloat64), dim, shape...)
}

// varying is like floats, with the shape's first size as a new dimension's maximum.
func (b *builder) varying(shape ...int) *op.Value { return b.floats(b.dim(shape[0]), shape[1:]...) }

// below returns an input of integers from 0 up to limit.
func (b *builder) below(limit int, dim *op.Dim, shape ...int) *op.Value {
	return b.input(tensor.I32, each(func() float64 { return float64(b.IntN(limit)) }), dim, shape...)
}

func each(next func() float64) fill {
	return func(_ int, a op.Array) {
		for i := range a.Data {
			a.Data[i] = next()
		}
	}
}

func (b *builder) among(values ...float64) func() float64 {
	return func() float64 { return values[b.IntN(len(values))] }
}

// sprinkle replaces one in every few elements of an input with NaN or an infinity.
func (b *builder) sprinkle(v *op.Value, every int) *op.Value {
	special := b.among(math.NaN(), math.Inf(1), math.Inf(-1))
	b.fills[v] = each(func() float64 {
		if b.IntN(every) == 0 {
			return special()
		}
		return math.Round(4 * b.NormFloat64()) // coarse, so that there are ties
	})
	return v
}

func (b *builder) source(t tensor.Type, next func(i int) float64, shape ...int) tensor.Source {
	values := make([]float32, tensor.Shape(shape).Elements())
	for i := range values {
		values[i] = float32(next(i))
	}
	data := make([]byte, must(t.Size(shape)))
	if !quant.Writable(t) {
		b.imitate(block.Of(t), data, values)
	} else if err := quant.Quantize(t, data, values); err != nil {
		panic(err)
	}
	return must(tensor.FromBytes(t, data, shape...))
}

// imitate fills data with random blocks of the same magnitude as values.
func (b *builder) imitate(f *block.Format, data []byte, values []float32) {
	var squares float64
	for _, v := range values {
		squares += float64(v) * float64(v)
	}
	f.Random(data, math.Sqrt(squares/float64(len(values))), b.Rand)
}

// use makes a weight for one operand.
func (b *builder) use(src tensor.Source) *op.Value {
	v := &op.Value{Type: src.Type(), Shape: src.Shape(), Source: src}
	b.program.Weights = append(b.program.Weights, v)
	return v
}

// weight returns an F32 weight that is normally distributed around mean.
func (b *builder) weight(mean, deviation float64, shape ...int) *op.Value {
	return b.use(b.source(tensor.F32, func(int) float64 { return mean + deviation*b.NormFloat64() }, shape...))
}

// matrix returns weights that keep a product's size at about 1. Their size and
// mean change along a row, so that every block has its own scale and minimum.
func (b *builder) matrix(t tensor.Type, rows, columns int) tensor.Source {
	var deviation, mean float64
	return b.source(t, func(i int) float64 {
		if i%16 == 0 {
			deviation, mean = 0.4+b.Float64(), 0.3*b.NormFloat64()
		}
		return (mean + deviation*b.NormFloat64()) / math.Sqrt(float64(columns))
	}, rows, columns)
}

func (b *builder) linear(x *op.Value, t tensor.Type, outputs int) *op.Value {
	return b.do(op.Linear{}, x, b.use(b.matrix(t, outputs, x.Shape.RowLength())))
}

func (b *builder) state(v *op.Value) *op.Value {
	v.State = v
	b.program.States = append(b.program.States, v)
	return v
}

func (b *builder) node(o op.Op, in ...*op.Value) *op.Node {
	n := must(op.NewNode(o, in...))
	b.program.Nodes = append(b.program.Nodes, n)
	return n
}

func (b *builder) do(o op.Op, in ...*op.Value) *op.Value { return b.node(o, in...).Out[0] }

func (b *builder) apply(f op.Func, in ...*op.Value) *op.Value { return b.do(op.Map{Func: f}, in...) }

// keep makes a value an output although a later node reads it. Those that no
// node reads are outputs anyway.
func (b *builder) keep(v *op.Value) *op.Value {
	b.program.Outputs = append(b.program.Outputs, v)
	return v
}

// finish supplies the outputs and the runs that the case left unsaid.
func (b *builder) finish() {
	p := &b.program
	for i, n := range p.Nodes {
		for _, v := range n.Out {
			read := slices.ContainsFunc(p.Nodes[i:], func(n *op.Node) bool { return slices.Contains(n.In, v) })
			if !read && v.State == nil && !slices.Contains(p.Outputs, v) {
				b.keep(v)
			}
		}
	}
	switch {
	case b.runs != nil:
	case len(p.Dims) == 0:
		b.runs = [][]int{nil, nil}
	default:
		most := p.Dims[0].Max
		b.counts(slices.Compact([]int{most, 0, 1, min(most/2|1, most)})...)
	}
}
