package graph_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func profile(t *testing.T, g *graph.Graph, x, y graph.Value) []backend.Timing {
	r := newRunner(t, g, openCPU(t), nil, y)
	run(t, r, x, random(1, 1, x.Shape()...))
	return must(r.Profile(t.Context()))
}

func TestAProfileHasShapesAndLines(t *testing.T) {
	g := graph.New()
	x := g.Input(tensor.F32, 3, 5).Named("scores")
	y, line := x.Softmax(), here()
	if got := profile(t, g, x, y); len(got) != 1 || got[0].Shapes != "scores F32[3 5] → F32[3 5]" || got[0].Source+": " != line {
		t.Errorf("got %+v, want a row for %s", got, line)
	}
}

func TestSignalsKeepTheirLayoutBetweenConvolutions(t *testing.T) {
	g := graph.New()
	x := g.Input(tensor.F32, 2, 8, 20)
	w, options := g.Weight(random(2, 0.2, 8, 8, 3)), &graph.ConvOptions{Padding: [2]int{1}}
	block := func(x graph.Value, between func(graph.Value) graph.Value) graph.Value {
		y := between(x.Conv1D(w, options))
		return between(y.LeakyReLU(0.1).Mul(g.Weight(random(3, 1, 8, 1))).Conv1D(w, options)).Add(y)
	}
	y := block(x, func(x graph.Value) graph.Value { return x })
	steps := profile(t, g, x, y)
	if len(slices.DeleteFunc(slices.Clone(steps), func(s backend.Timing) bool { return !strings.HasPrefix(s.Name, "Transpose") })) != 2 {
		t.Errorf("want one transposition in and one out: %+v", steps)
	}
	plain := block(x, func(x graph.Value) graph.Value { return x.Concat(0) })
	r := newRunner(t, g, openCPU(t), nil, y, plain)
	run(t, r, x, random(1, 1, 2, 8, 20))
	wantClose(t, must(r.Tensor(y)), must(r.Tensor(plain)), 1e-6)
}
