package graph_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func openCPU(t tester) backend.Device {
	device, err := cpu.Open(nil)
	check(t, err)
	t.Cleanup(func() { check(t, device.Close()) })
	return device
}

func newRunner(t tester, g *graph.Graph, device backend.Device, options *graph.Options, outputs ...graph.Value) *graph.Runner {
	t.Helper()
	p, err := g.Compile(context.Background(), device, options, outputs...)
	check(t, err)
	defer p.Close()
	r, err := p.NewRunner()
	check(t, err)
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

// run sets pairs of an input and its tensor or slice, and runs.
func run(t tester, r *graph.Runner, pairs ...any) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		x, data := pairs[i].(graph.Value), pairs[i+1]
		if whole, ok := data.(*tensor.Tensor); ok && whole.Type() == tensor.I32 {
			data = must(tensor.Data[int32](whole))
		} else if ok {
			data = must(tensor.Data[float32](whole))
		}
		if integers, ok := data.([]int32); ok {
			check(t, graph.Set(r, x, integers))
		} else {
			check(t, graph.Set(r, x, data.([]float32)))
		}
	}
	check(t, r.Run(context.Background()))
}

func wantValues[E tensor.Element](t tester, r *graph.Runner, x graph.Value, want ...E) {
	t.Helper()
	if got, err := graph.Get[E](r, x, nil); err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
}

// wantClose allows an error of tolerance × (1 + |want|) in finite F32 elements.
func wantClose(t tester, got, want *tensor.Tensor, tolerance float64) {
	t.Helper()
	if got.Type() != want.Type() || !slices.Equal(got.Shape(), want.Shape()) {
		t.Fatalf("got %v%v, want %v%v", got.Type(), got.Shape(), want.Type(), want.Shape())
	}
	if want.Type() == tensor.I32 {
		tolerance = 0
	}
	expected := must(op.ReadArray(want)).Data
	for i, g := range must(op.ReadArray(got)).Data {
		w := expected[i]
		if g != w && !(math.IsNaN(g) && math.IsNaN(w)) && !(math.Abs(g-w)/(1+math.Abs(w)) <= tolerance) {
			t.Fatalf("element %d is %g, want %g", i, g, w)
		}
	}
}

func random(seed uint64, deviation float64, shape ...int) *tensor.Tensor {
	r := rand.New(rand.NewPCG(seed, 1))
	data := make([]float32, tensor.Shape(shape).Elements())
	for i := range data {
		data[i] = float32(deviation * r.NormFloat64())
	}
	return must(tensor.New(data, shape...))
}
