package matrix_test

import (
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// An expert's bucket is in the order in which blocks happen to run, so a token's
// result must not depend on its place there, nor on the size of its M tile.
func TestExpertsDoNotDependOnTheOrderOfTokens(t *testing.T) {
	const experts, width, hidden = 16, 64, 32
	g := graph.New()
	stack := func(rows, columns int) graph.Value {
		return g.Weight(must(tensor.FromBytes(tensor.Q8_0, newWeight(tensor.Q8_0, experts*rows, columns, 0.1).Bytes(), experts, rows, columns)))
	}
	x := g.Input(tensor.F32, g.Dim(150), width)

	// Nearly every token chooses the first expert, which so has several M tiles.
	favour := make([]float32, experts)
	favour[0] = 3
	best, chosen := x.Linear(g.Weight(newWeight(tensor.F32, experts, width, 0.1).Tensor)).Add(graph.Const(g, favour, experts)).TopK(2)
	run := compile[float32](t, open(t, 4), g, x, x.Experts(chosen, best.Softmax(), stack(hidden, width), stack(hidden, width), stack(width, hidden), nil))

	backward := func(data []float32) []float32 {
		rows := slices.Collect(slices.Chunk(data, width))
		slices.Reverse(rows)
		return slices.Concat(rows...)
	}
	for _, count := range []int{3, 40, 150} {
		tokens := normal(count, width, 1)
		want := run(tokens)
		if !slices.Equal(backward(run(backward(tokens))), want) {
			t.Errorf("%d tokens: the results change with their order", count)
		}

		// A token that is not a number spoils no other.
		tokens[0] = float32(math.NaN())
		if got := run(tokens); !math.IsNaN(float64(got[0])) || !slices.Equal(got[width:], want[width:]) {
			t.Errorf("%d tokens: with NaN in the first, the results begin with %g or the others change", count, got[0])
		}
	}
}
