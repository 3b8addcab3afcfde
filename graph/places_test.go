package graph_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func TestLayersThatAlternateBetweenDevicesShareTheirMemory(t *testing.T) {
	a, b := openCPU(t), openCPU(t)
	in := make([]float32, 64*64)
	for i := range in {
		in[i] = float32(i%97) / 50
	}
	run := func(layers int, second backend.Device) (out []float32, scratch int64) {
		g := graph.New()
		x := g.Input(tensor.F32, 64, 64)
		y, skip := x, x.Sin() // which must outlive every layer
		for range layers {
			g.Place(second)
			inner := y.Softmax().MatMul(y)
			g.Place(a)
			y = y.Add(inner.Softmax())
		}
		g.Place(second)
		y = y.Mul(skip)
		for _, m := range must(g.Plan(a, nil, y)) {
			scratch += m.Scratch
		}
		r := newRunner(t, g, a, nil, y)
		check(t, graph.Set(r, x, in))
		check(t, r.Run(t.Context()))
		return must(graph.Get[float32](r, y, nil)), scratch
	}
	_, few := run(4, b)
	got, many := run(20, b)
	if want, _ := run(20, a); !slices.Equal(got, want) || many != few {
		t.Errorf("4 layers take %d bytes and 20 take %d; the results are those of one device: %v", few, many, slices.Equal(got, want))
	}
}
