package cpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// encode runs an encoder's layer over some copies of one text, and returns the last one's result.
func encode(t *testing.T, threads, texts int, typ tensor.Type, options graph.Options) []float32 {
	const tokens, width = 37, 64
	g := graph.New()
	linear := func(x graph.Value, outputs int) graph.Value {
		return x.Linear(g.Weight(weight(typ, outputs, x.Size(-1)))).Add(graph.Const(g, normal(outputs), outputs))
	}
	x := g.Input(tensor.F32, texts, tokens, width)
	heads := func() graph.Value { return linear(x, width).Reshape(texts, tokens, 2, width/2) }
	y := linear(heads().Attention(heads(), heads(), nil).Reshape(texts, tokens, width), width).Add(x)
	y = linear(linear(y, 3*width).GELU(), width).Add(y)
	r := closeLater(t, must(closeLater(t, must(g.Compile(t.Context(), open(t, cpu.Options{Threads: threads}), &options, y))).NewRunner()))
	if err := graph.Set(r, x, slices.Repeat(normal(tokens*width), texts)); err != nil {
		t.Fatal(err)
	}
	if err := r.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	return must(graph.Get[float32](r, y, nil))[(texts-1)*tokens*width:]
}

func TestPrecisionFollowsTheWeights(t *testing.T) {
	rounds := open(t, cpu.Options{}).Info().BFloat16
	for _, c := range []struct {
		tensor.Type
		asked backend.Precision
		may   bool
	}{
		{tensor.F32, backend.PrecisionOfWeights, false}, {tensor.F32, backend.PrecisionHalf, true},
		{tensor.F16, backend.PrecisionOfWeights, true}, {tensor.BF16, backend.PrecisionOfWeights, true},
	} {
		exact := encode(t, 1, 1, c.Type, graph.Options{Precision: backend.PrecisionFull})
		got, worst := encode(t, 1, 1, c.Type, graph.Options{Precision: c.asked}), 0.0
		for i, x := range exact {
			worst = max(worst, math.Abs(float64(got[i]-x)))
		}
		if (worst > 0) != (rounds && c.may) || !(worst < 1e-2) {
			t.Errorf("%v weights at precision %d are off by %.2g from full precision", c.Type, c.asked, worst)
		}
		if !slices.Equal(got, encode(t, 3, 9, c.Type, graph.Options{Precision: c.asked})) {
			t.Errorf("%v weights at precision %d give other bits in a batch", c.Type, c.asked)
		}
		if !slices.Equal(got, encode(t, 2, 1, c.Type, graph.Options{Precision: c.asked, KeepAll: true})) {
			t.Errorf("%v weights at precision %d give other bits without fusion", c.Type, c.asked)
		}
	}
}
