package ops

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/cpu/internal/guard"
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// A rig builds a program and runs it with every value between guard pages, and
// with NaN in all memory that should be written before it is read.
type rig struct {
	testing.TB
	op.Program
	random *rand.Rand
	arrays map[*op.Value]op.Array // the operands' contents
	counts []int
}

// levels returns the instruction sets to test: under -short, as on an emulator, only the best.
func levels() []isa.Level {
	all := isa.Available()
	if testing.Short() {
		all = all[len(all)-1:]
	}
	if slices.Contains(all, isa.AMX) && !slices.Contains(all, isa.AMXPrefill) {
		all = append(all, isa.AMXPrefill)
	}
	return all
}

// eachPrecision runs a test with F32 operands, and then with BF16 ones, whose error is
// their rounding. Only AMX has assembly for those, so the other sets try the twins.
func eachPrecision(t *testing.T, exact float64, test func(t *testing.T, precision op.Precision, tolerance float64)) {
	t.Run("F32", func(t *testing.T) { test(t, op.PrecisionFull, exact) })
	t.Run("BF16", func(t *testing.T) { test(t, op.PrecisionHalf, 1e-2) })
}

func newRig(t testing.TB) *rig {
	return &rig{TB: t, random: rand.New(rand.NewPCG(1, 2)), arrays: map[*op.Value]op.Array{}}
}

func (r *rig) input(t tensor.Type, data []float64, shape []int) *op.Value {
	v := &op.Value{Type: t, Shape: shape}
	r.Inputs, r.arrays[v] = append(r.Inputs, v), op.Array{Type: t, Shape: shape, Data: data}
	return v
}

// normal adds an input of random numbers.
func (r *rig) normal(shape ...int) *op.Value {
	data := make([]float64, tensor.Shape(shape).Elements())
	for i := range data {
		data[i] = float64(float32(r.random.NormFloat64()))
	}
	return r.input(tensor.F32, data, shape)
}

// weight is normal for a value that a backend may lay out.
func (r *rig) weight(shape ...int) *op.Value {
	v := r.normal(shape...)
	v.Source = must(tensor.FromBytes(tensor.F32, make([]byte, v.Bytes()), shape...))
	return v
}

func (r *rig) ints(data []int, shape ...int) *op.Value {
	wide := make([]float64, len(data))
	for i, x := range data {
		wide[i] = float64(x)
	}
	if shape == nil {
		shape = []int{len(data)}
	}
	return r.input(tensor.I32, wide, shape)
}

// vary makes the inputs' leading axis a dimension with room for spare more rows.
func (r *rig) vary(spare int, inputs ...*op.Value) {
	dim := &op.Dim{Index: len(r.Dims), Max: inputs[0].Shape[0] + spare}
	r.Dims, r.counts = append(r.Dims, dim), append(r.counts, inputs[0].Shape[0])
	for _, v := range inputs {
		v.Dim, v.Shape = dim, slices.Concat([]int{dim.Max}, v.Shape[1:])
	}
}

func (r *rig) cache(t tensor.Type, pages, kvHeads, size int) *op.Value {
	v := op.NewCache(t, pages, kvHeads, size)
	r.States, r.arrays[v] = append(r.States, v), op.NewArray(v.Type, v.Shape)
	return v
}

// apply adds a node, whose results become the program's.
func (r *rig) apply(o op.Op, in ...*op.Value) *op.Value {
	r.Helper()
	n, err := op.NewNode(o, in...)
	if err != nil {
		r.Fatal(err)
	}
	r.Nodes, r.Outputs = append(r.Nodes, n), n.Out
	return n.Out[0]
}

func poisoned(t testing.TB, bytes int) []byte {
	memory := guard.Make[byte](t, bytes)
	for i := range memory {
		memory[i] = 0xff
	}
	return memory
}

// compile returns the program's steps and the memory of its values.
func (r *rig) compile(level isa.Level, workers int) (steps []step.Step, memory func(*op.Value) []byte) {
	nodes := Rewrite(&r.Program, fuse.Apply(&r.Program, Rules(fuse.Patterns{Activations: []op.Func{op.ReLU}})...))
	homes := map[*op.Value][]byte{}
	memory = func(v *op.Value) []byte {
		if v.State != nil {
			v = v.State
		}
		if homes[v] == nil {
			homes[v] = r.allocate(v, level)
		}
		return homes[v]
	}
	for _, n := range nodes {
		measure := &step.Builder{ISA: level, Workers: workers, Precision: r.Precision}
		if v, layout := FilterLayout(measure, n); v != nil {
			homes[v] = r.load(NewFilters(layout, v.Type, v.Shape, level), memory(v))
		}
		Lower(n)(measure)
		b := &step.Builder{ISA: level, Workers: workers, Precision: r.Precision, Memory: memory, Arena: poisoned(r, measure.Used)}
		Lower(n)(b)
		steps = append(steps, b.Steps...)
	}
	return steps, memory
}

func (r *rig) allocate(v *op.Value, level isa.Level) []byte {
	if op.IsCache(v) {
		return poisoned(r, int(CacheBytes(v, level)))
	}
	memory := poisoned(r, int(v.Bytes()))
	for i, x := range r.arrays[v].Data {
		if v.Type == tensor.I32 {
			view.As[int32](memory)[i] = int32(x)
		} else {
			view.As[float32](memory)[i] = float32(x)
		}
	}
	return memory
}

func (r *rig) load(f *Filters, source []byte) []byte {
	units, in, out := f.Units()
	packed := guard.Make[byte](r, units*out)
	for i := range units {
		f.Packer()(rowOf(packed, i, out), source[i*in:min((i+1)*in, len(source))])
	}
	return packed
}

// run gives the items to the workers in a random order, and returns the results.
func (r *rig) run(level isa.Level, workers int) (results []float64) {
	steps, memory := r.compile(level, workers)
	for _, s := range steps {
		for _, item := range r.random.Perm(s.Begin(r.counts).Items) {
			s.Task(r.random.IntN(workers), item)
		}
	}
	for _, v := range r.Outputs {
		for i := range v.Elements(r.counts) {
			if v.Type == tensor.I32 {
				results = append(results, float64(view.As[int32](memory(v))[i]))
			} else {
				results = append(results, float64(view.As[float32](memory(v))[i]))
			}
		}
	}
	return results
}

func (r *rig) reference() (results []float64) {
	for _, n := range r.Nodes {
		var in []op.Array
		for _, v := range n.In {
			in = append(in, r.arrays[v])
		}
		out, err := op.Eval(n, r.counts, in)
		if err != nil {
			r.Fatal(err)
		}
		for i, v := range n.Out {
			r.arrays[v] = out[i]
		}
	}
	for _, v := range r.Outputs {
		results = append(results, r.arrays[v].Data...)
	}
	return results
}

func sameBits(a, b []float64) bool {
	return slices.EqualFunc(a, b, func(x, y float64) bool { return math.Float64bits(x) == math.Float64bits(y) })
}

// check compares each instruction set with the reference, to a tolerance that is
// relative to the greatest result, and sees that more workers change no bit.
func (r *rig) check(tolerance float64) {
	r.Helper()
	want, scale := r.reference(), 0.0
	for _, x := range want {
		if math.Abs(x) < math.Inf(1) {
			scale = max(scale, math.Abs(x))
		}
	}
	for _, level := range levels() {
		got := r.run(level, 1)
		for i, x := range want {
			if got[i] != x && !(math.Abs(got[i]-x) <= tolerance*scale) && !(math.IsNaN(x) && math.IsNaN(got[i])) {
				r.Fatalf("%v on %v: element %d is %v, want %v", r.Nodes, level, i, got[i], x)
			}
		}
		if !sameBits(got, r.run(level, 5)) {
			r.Fatalf("%v on %v: five workers give other bits than one", r.Nodes, level)
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
