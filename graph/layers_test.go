package graph_test

import (
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// Added one after another in F32, these terms would come to 52,643.85.
func TestDeepProductsDoNotDrift(t *testing.T) {
	const depth = 1<<19 + 2
	g := graph.New()
	fixed, varying, y := g.Input(tensor.F32, 2, 1, depth), g.Input(tensor.F32, g.Dim(2), depth), g.Input(tensor.F32, depth, 3)
	results := []graph.Value{fixed.MatMul(y).Squeeze(1), varying.MatMul(y), varying.Linear(g.Weight(filled(1, 3, depth)))}
	r := newRunner(t, g, openCPU(t), nil, results...)
	run(t, r, fixed, filled(0.1, 2, depth), varying, filled(0.1, 2, depth), y, filled(1, depth, 3))
	for _, result := range results {
		wantClose(t, must(r.Tensor(result)), filled(52429, 2, 3), 5e-5)
	}
}

func TestOnlyAnOptionLetsTheBatchChangeARow(t *testing.T) {
	g, rows := graph.New(), random(1, 1, 40, 64)
	x := g.Input(tensor.F32, g.Dim(40), 64)
	y := x.Linear(g.Weight(quantized(tensor.Q8_0, random(2, 0.125, 48, 64))))
	for dependent, tolerance := range map[bool]float64{false: 0, true: 0.03} {
		r := newRunner(t, g, openCPU(t), &graph.Options{BatchDependent: dependent}, y)
		run(t, r, x, rows)
		together := must(tensor.New(must(graph.Get[float32](r, y, nil))[:48], 1, 48))
		run(t, r, x, must(tensor.Data[float32](rows))[:64])
		wantClose(t, together, must(r.Tensor(y)), tolerance)
	}
}
