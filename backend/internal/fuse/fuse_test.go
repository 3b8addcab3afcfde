package fuse_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

type program struct{ op.Program }

func value(shape ...int) *op.Value { return &op.Value{Shape: shape} }

func weight(shape ...int) *op.Value {
	src, _ := tensor.New(make([]float32, tensor.Shape(shape).Elements()), shape...)
	return &op.Value{Shape: shape, Source: src}
}

func (p *program) do(o op.Op, in ...*op.Value) *op.Value {
	if f, ok := o.(op.Func); ok {
		o = op.Map{Func: f}
	}
	n, err := op.NewNode(o, in...)
	if err != nil {
		panic(err)
	}
	p.Nodes = append(p.Nodes, n)
	return n.Out[0]
}

func (p *program) wantFused(t *testing.T, want string, outputs ...*op.Value) {
	t.Helper()
	p.Outputs = outputs
	all := fuse.Patterns{RMSNorm: true, Activations: []op.Func{op.SiLU, op.ReLU}}
	projections := all.Projections(4, func(*op.Value) bool { return true })
	var names []string
	for _, n := range fuse.Apply(&p.Program, all.RoutedMixture, all.Routing, fuse.Mixtures, all.QKV, fuse.Placements, fuse.Deltas, all.PostNorm, all.Gated, projections, all.Dense, all.ConvBlock, fuse.Chains(3, 4)) {
		names = append(names, op.Name(n.Op))
	}
	if got := strings.Join(names, " "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDecoderLayerIsFiveKernels(t *testing.T) {
	var p program
	x, frequencies, cache := value(3, 8), weight(2), op.NewCache(tensor.F16, 1, 2, 4)
	batch := []*op.Value{{Type: tensor.I32, Shape: []int{3}}, {Type: tensor.I32, Shape: []int{3}}, {Type: tensor.I32, Shape: []int{1, 1}}}
	linear := func(x *op.Value) *op.Value { return p.do(op.Linear{}, x, weight(8, 8)) }
	h := p.do(op.RMSNorm{}, x, weight(8))
	heads := func() *op.Value { return p.do(op.Reshape{Shape: []int{3, 2, 4}}, p.do(op.Add, linear(h), weight(8))) }
	turned := func() *op.Value {
		return p.do(op.RoPE{}, p.do(op.RMSNorm{}, heads(), weight(4)), batch[1], frequencies)
	}
	cache = p.do(op.CacheWrite{}, append([]*op.Value{cache, turned(), heads()}, batch...)...)
	mixed := p.do(op.PagedAttention{}, append([]*op.Value{turned(), cache}, batch...)...)
	x = p.do(op.Add, x, linear(p.do(op.Reshape{Shape: []int{3, 8}}, mixed)))
	h = p.do(op.RMSNorm{}, x, weight(8))
	x = p.do(op.Add, x, linear(p.do(op.Mul, p.do(op.SiLU, linear(h)), linear(h))))

	p.wantFused(t, "QKV PagedAttention Reshape Dense Gated Dense", x)
	p.wantFused(t, "QKV PagedAttention Reshape Dense RMSNorm Gated Dense", x, h)
}

func TestRecurrentLayerIsFiveKernels(t *testing.T) {
	var p program
	x, slots := value(3, 8), &op.Value{Type: tensor.I32, Shape: []int{3}}
	h := p.do(op.RMSNorm{}, x, weight(8))
	linear := func(outputs int) *op.Value { return p.do(op.Linear{}, h, weight(outputs, 8)) }
	rows, gate, step, rate := linear(16), linear(8), linear(2), linear(2)
	decay := p.do(op.Mul, p.do(op.Softplus, p.do(op.Add, step, weight(2))), weight(2))
	rows = p.do(op.ShortConv{}, op.NewRecurrence(1, 3, 16), rows, weight(16, 4), slots, slots)
	y := p.do(op.GatedDelta{}, op.NewRecurrence(1, 2, 4, 4), rows, decay, p.do(op.Sigmoid, rate), slots, slots)
	y = p.do(op.Mul, p.do(op.Reshape{Shape: []int{3, 8}}, p.do(op.RMSNorm{}, y, weight(4))), p.do(op.SiLU, gate))
	x = p.do(op.Add, x, p.do(op.Linear{}, y, weight(8, 8)))

	p.wantFused(t, "Projections ShortConv Delta PostNorm Dense", x)
	p.wantFused(t, "Projections Softplus+Mul ShortConv Sigmoid GatedDelta PostNorm Dense", x, decay)
}

func TestValuesFromKeysArePlacedAtOnce(t *testing.T) {
	var p program
	x, frequencies := value(3, 8), weight(2)
	batch := []*op.Value{{Type: tensor.I32, Shape: []int{3}}, {Type: tensor.I32, Shape: []int{3}}, {Type: tensor.I32, Shape: []int{1, 1}}}
	heads := func() *op.Value { return p.do(op.Reshape{Shape: []int{3, 2, 4}}, p.do(op.Linear{}, x, weight(8, 8))) }
	norm := func(x *op.Value) *op.Value { return p.do(op.RMSNorm{}, x, weight(4)) }
	turn := func(x *op.Value) *op.Value { return p.do(op.RoPE{}, norm(x), batch[1], frequencies) }
	q, k := turn(heads()), heads()
	cache := p.do(op.CacheWrite{}, append([]*op.Value{op.NewCache(tensor.F16, 1, 2, 4), turn(k), norm(k)}, batch...)...)
	p.wantFused(t, "Projections Placement PagedAttention", p.do(op.PagedAttention{}, append([]*op.Value{q, cache}, batch...)...))
}

func TestMixturesTakeTheirRouting(t *testing.T) {
	var p program
	x := value(3, 8)
	mix := func(routed, h *op.Value) (y, chosen *op.Value) {
		best := p.do(op.TopK{K: 2}, p.do(op.Add, p.do(op.Linear{}, routed, weight(4, 8)), weight(4)))
		chosen = p.Nodes[len(p.Nodes)-1].Out[1]
		y = p.do(op.Experts{}, h, chosen, p.do(op.Softmax{}, best), weight(4, 6, 8), weight(4, 6, 8), weight(4, 8, 6))
		return p.do(op.Add, x, y), chosen
	}
	h := p.do(op.RMSNorm{}, x, weight(8))
	y, chosen := mix(h, h)
	p.wantFused(t, "Mixture", y)
	p.wantFused(t, "RMSNorm Mixture", y, h)
	p.wantFused(t, "Mixture Add", y, chosen)

	p = program{}
	y, _ = mix(p.do(op.RMSNorm{}, x, weight(8)), x)
	p.wantFused(t, "Routing Mixture", y)
}

func TestConvBlock(t *testing.T) {
	var p program
	x := value(1, 2, 3, 3)
	y := p.do(op.Conv{Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Groups: 1}, x, weight(2, 2, 1, 1))
	scaled := p.do(op.Mul, y, weight(2, 1, 1))
	y = p.do(op.ReLU, p.do(op.Add, x, p.do(op.Add, scaled, weight(2, 1, 1))))
	p.wantFused(t, "ConvBlock", y)
	p.wantFused(t, "ConvBlock Add+Add+ReLU", y, scaled)
}

func TestChainsStopAtLimitsAndWrites(t *testing.T) {
	var p program
	state := value(5)
	state.State = state
	y := p.do(op.Neg, state)
	p.do(op.Store{}, state, value(5))
	y = p.do(op.Mul, p.do(op.Abs, y), p.do(op.Exp, value(1)))
	p.wantFused(t, "Neg Store Exp Abs+Mul", y)
	for range 3 {
		y = p.do(op.Add, y, value(5))
	}
	p.wantFused(t, "Neg Store Exp Abs+Mul+Add Add+Add", y)
}

func TestWalkMergesAxes(t *testing.T) {
	c := fuse.Chain{Inputs: []*op.Value{value(2, 1, 3, 4, 5), value(3, 1, 1), value()}, Output: value(2, 1, 3, 4, 5)}
	sizes, strides := c.Walk()
	if !slices.Equal(sizes, []int{2, 3, 20}) || !reflect.DeepEqual(strides, [][]int{{60, 20, 1}, {0, 1, 0}, {0, 0, 0}}) {
		t.Errorf("got the sizes %v and the strides %v", sizes, strides)
	}
}

func TestProjectionsRunEarlyIfOneIsNeededEarly(t *testing.T) {
	var p program
	x := value(3, 8)
	heads := func() *op.Value { return p.do(op.Reshape{Shape: []int{3, 2, 4}}, p.do(op.Linear{}, x, weight(8, 8))) }
	p.wantFused(t, "Projections Reshape Reshape Reshape Attention", p.do(op.Attention{}, heads(), heads(), heads()))
}
