package ops_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/refdevice"
	"github.com/heddle/heddle/tensor"
)

func openCard(t testing.TB) backend.Device {
	t.Helper()
	d, err := cuda.Open(nil)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { d.Close() })
	return d
}

// onEachDevice runs a test on the stand-in, with enough multiprocessors that
// kernels split their work, and on a real card if there is one.
func onEachDevice(t *testing.T, test func(*testing.T, backend.Device)) {
	t.Run("standin", func(t *testing.T) { test(t, standin.NewCard(t, standin.Options{Multiprocessors: 40}).Open(t)) })
	t.Run("card", func(t *testing.T) { test(t, openCard(t)) })
}

// A trial is a graph under construction, with the data for its inputs.
type trial struct {
	testing.TB
	*graph.Graph
	random *rand.Rand
	feeds  []func(*graph.Runner) error
}

func newTrial(t testing.TB) *trial {
	return &trial{TB: t, Graph: graph.New(), random: rand.New(rand.NewPCG(1, 2))}
}

func (t *trial) check(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func input[E tensor.Element](t *trial, data []E, shape ...int) graph.Value {
	v := t.Input(tensor.TypeOf[E](), shape...)
	t.feeds = append(t.feeds, func(r *graph.Runner) error { return graph.Set(r, v, data) })
	return v
}

func (t *trial) normal(deviation float64, n int) []float32 {
	data := make([]float32, n)
	for i := range data {
		data[i] = float32(deviation * t.random.NormFloat64())
	}
	return data
}

// run returns a runner that has run once.
func (t *trial) run(d backend.Device, outputs []graph.Value, share ...*graph.Runner) *graph.Runner {
	t.Helper()
	p, err := t.Compile(t.Context(), d, nil, outputs...)
	t.check(err)
	t.Cleanup(func() { p.Close() })
	r, err := p.NewRunner(share...)
	t.check(err)
	t.Cleanup(func() { r.Close() })
	for _, feed := range t.feeds {
		t.check(feed(r))
	}
	t.check(r.Run(t.Context()))
	return r
}

// compare fails unless each element is within the tolerance of the reference's,
// as a share of the output's root mean square.
func (t *trial) compare(d backend.Device, tolerance float64, outputs ...graph.Value) {
	t.Helper()
	for i, v := range outputs {
		if v.Type() == tensor.I32 {
			outputs[i] = v.Cast(tensor.F32)
		}
	}
	device, reference := t.run(d, outputs), t.run(&refdevice.Device{}, outputs)
	for _, v := range outputs {
		got, err := graph.Get[float32](device, v, nil)
		t.check(err)
		want, err := graph.Get[float32](reference, v, nil)
		t.check(err)
		squares := 0.0
		for _, x := range want {
			squares += float64(x) * float64(x)
		}
		allowed := tolerance * math.Sqrt(squares/float64(len(want)))
		for i := range want {
			if !(math.Abs(float64(got[i]-want[i])) <= allowed) {
				t.Fatalf("element %d of %v is %v, want %v ± %.2g", i, v, got[i], want[i], allowed)
			}
		}
	}
}

// The runtime's tests run the quick suite on a small card. These are the ops
// whose division of work changes on a larger one.
func TestConformance(t *testing.T) {
	divided := func(name string) bool {
		return strings.HasPrefix(name, "PagedAttention/long") || name == "PagedAttention/streams" || name == "PagedAttention/window/200"
	}
	onEachDevice(t, func(t *testing.T, d backend.Device) {
		if err := backendtest.TestDevice(t.Context(), d, &backendtest.Options{Match: divided}); err != nil {
			t.Fatal(err)
		}
	})
}

func TestLongLines(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		t := newTrial(test)
		x := input(t, t.normal(1, 3*70001), 3, 70001)
		columns := x.Reshape(70001, 3)
		t.compare(d, 1e-5, x.Abs().Sum(1), columns.Abs().Mean(0), columns.CumSum(0))

		t = newTrial(test)
		coarse := input(t, t.normal(20, 2*70001), 2, 70001).Cast(tensor.I32).Cast(tensor.F32) // with many ties
		values, indices := coarse.TopK(1500)
		t.compare(d, 0, values, indices, coarse.ArgMax(1), coarse.Reshape(70001, 2).ArgMax(0), coarse.Min(1))
	})
}
