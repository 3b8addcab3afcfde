package graph_test

import (
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

func TestLenIsTheSizeInEachRun(t *testing.T) {
	g := graph.New()
	rows := g.Dim(8)
	x := g.Input(tensor.F32, rows, 2)
	n, width, places := x.Neg().Len(0), x.Len(1), g.Range(rows)
	mean := x.Sum(0).Div(n.Cast(tensor.F32))
	r := newRunner(t, g, openCPU(t), nil, n, width, places, mean)
	run(t, r, x, []float32{1, 10, 2, 20, 6, float32(math.Inf(1))})
	wantValues[int32](t, r, n, 3)
	wantValues[int32](t, r, width, 2)
	wantValues[int32](t, r, places, 0, 1, 2)
	wantValues(t, r, mean, 3, float32(math.Inf(1)))
	run(t, r, x, []float32{})
	wantValues[int32](t, r, n, 0)
}

func TestRandomNumbersHaveTheirDistributions(t *testing.T) {
	const n = 20_000
	g := graph.New()
	seed := g.Input(tensor.I32)
	uniform, normal := g.Uniform(seed, n), g.Normal(seed, n/4, 4)
	r := newRunner(t, g, openCPU(t), nil, uniform, normal)
	for x, below := range map[graph.Value]func(float64) float64{
		uniform: func(x float64) float64 { return x },
		normal:  func(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 },
	} {
		draw := func(s int32) []float32 {
			run(t, r, seed, []int32{s})
			return must(graph.Get[float32](r, x, nil))
		}
		first, next, together := draw(1), draw(2), 0.0
		for i := range first {
			together += 12 * (below(float64(first[i])) - 0.5) * (below(float64(next[i])) - 0.5) / n
		}
		if math.Abs(together) > 4/math.Sqrt(n) || !slices.Equal(first, draw(1)) {
			t.Errorf("a seed must repeat its numbers, and the next one's correlate by %.3f", together)
		}
		// Kolmogorov and Smirnov's test, at a level of 0.1%.
		for i, e := range slices.Sorted(slices.Values(first)) {
			if gap := math.Abs(below(float64(e)) - float64(i)/n); !(gap < 1.95/math.Sqrt(n)) {
				t.Fatalf("%d of %d numbers are below %v", i, n, e)
			}
		}
	}
}
