package ops_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/tensor"
)

// These reach each kernel among which an op chooses by its shape.

func TestTopKAtEachShape(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		for _, c := range []struct{ rows, length, k int }{{9, 13, 4}, {3, 999, 7}, {2, 700, 100}, {2, 3000, 40}, {2, 20011, 9}, {1, 1100, 1100}} {
			test.Run(fmt.Sprint(c), func(test *testing.T) {
				t, shape := newTrial(test), []int{c.rows, c.length}
				rising := make([]float32, c.rows*c.length)
				for i := range rising {
					rising[i] = float32(i / 3)
				}
				x := input(t, t.normal(2, len(rising)), shape...)
				var results []graph.Value
				for _, rows := range []graph.Value{x, x.Floor(), input(t, rising, shape...), x.Scale(0)} {
					values, indices := rows.TopK(c.k)
					results = append(results, values, indices)
				}
				_, amongNaNs := x.Maximum(t.Scalar(-4.5)).Add(t.Scalar(4)).Floor().Sqrt().TopK(c.k)
				t.compare(d, 0, append(results, amongNaNs)...)
			})
		}
	})
}

func TestSoftmaxAtEachLength(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		for _, length := range []int{2, 9, 128, 129, 513, 16384, 16385} {
			t := newTrial(test)
			data := t.normal(0.3, 3*length)
			for i := range length - 1 {
				data[i] = float32(math.Inf(-1))
			}
			t.compare(d, 1e-5, input(t, data, 3, length).Softmax())
		}
	})
}

func TestTransposesInTiles(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		t := newTrial(test)
		x := input(t, t.normal(1, 2*3*70*36), 2, 3, 70, 36)
		t.compare(d, 0, x.Transpose(), x.Transpose(0, 2, 3, 1), x.Transpose(3, 1, 0, 2), x.Transpose(2, 1, 0, 3), x.Reshape(-1, 2).Transpose())
	})
}

func TestManyIndices(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		const picks = 9000
		t := newTrial(test)
		table, indices := input(t, t.normal(1, 50*4), 50, 4), input(t, t.normal(9, picks), picks).Abs().Cast(tensor.I32)
		t.compare(d, 0, table.Scatter(0, indices, input(t, t.normal(1, picks*4), picks, 4)), table.Gather(0, indices))
	})
}

func TestWideWindows(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		t := newTrial(test)
		x, o := input(t, t.normal(1, 3*5*301), 1, 3, 5, 301), graph.PoolOptions{Size: [2]int{2, 37}, Padding: [2]int{1, 5}}
		whole := graph.PoolOptions{Size: [2]int{5, 301}}
		t.compare(d, 1e-5, x.AvgPool(o), x.MaxPool(o), x.AvgPool(whole), x.MaxPool(whole))
	})
}

func TestProductsThatFillNoTile(t *testing.T) {
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		for _, c := range []struct{ batch, m, k, n int }{{50, 4, 4, 4}, {1, 70, 300, 3}, {2, 17, 1001, 70}} {
			t := newTrial(test)
			x := input(t, t.normal(1, c.batch*c.m*c.k), c.batch, c.m, c.k)
			w := t.normal(1/math.Sqrt(float64(c.k)), c.k*c.n)
			t.compare(d, 1e-5, x.MatMul(input(t, w, c.k, c.n)), x.Linear(graph.Const(t.Graph, w, c.n, c.k)))
		}
	})
}

// Added one by one in F32, these tenths would be 0.1% off.
func TestLongSumsDoNotDrift(t *testing.T) {
	const n = 1 << 17
	onEachDevice(t, func(test *testing.T, d backend.Device) {
		t := newTrial(test)
		ones := slices.Repeat([]float32{1}, n)
		tenths := input(t, slices.Repeat([]float32{0.1}, n), 1, n)
		t.compare(d, 1e-5, tenths.Sum(1), tenths.CumSum(1), tenths.Softmax().Scale(n), tenths.RMSNorm(graph.Const(t.Graph, ones, n), 0),
			tenths.MatMul(input(t, ones, n, 1)), tenths.Linear(graph.Const(t.Graph, ones, 1, n)),
			tenths.Reshape(1, 512, 16, 16).Conv2D(graph.Const(t.Graph, ones, 1, 512, 16, 16), nil))
	})
}
