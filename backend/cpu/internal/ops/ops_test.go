package ops

import (
	"math"
	"testing"

	"github.com/heddle/heddle/internal/op"
)

// These tests use sizes at which the steps cut their work into several items.
// The conformance suite covers the small and the odd.

// spoil scatters ties, infinities and NaN over an input.
func (r *rig) spoil(v *op.Value) *op.Value {
	data := r.arrays[v].Data
	for _, x := range []float64{9, 9, 9, 9, math.Inf(1), math.Inf(-1), math.NaN(), math.NaN()} {
		data[r.random.IntN(len(data))] = x
	}
	return v
}

// huge gives an input an element whose square is too large for float32.
func (r *rig) huge(v *op.Value) *op.Value {
	r.arrays[v].Data[r.random.IntN(len(r.arrays[v].Data))] = 0x1p80
	return v
}

func TestChain(t *testing.T) {
	for _, shapes := range [][2][]int{{{3, 70, 50}, {70, 1}}, {{2, 3000}, {3000}}, {{900, 1, 3}, {5, 3}}, {{2, 3000, 2}, {2}}, {{2, 700, 3}, {700, 1}}, {{9000}, {}}, {{}, {}}} {
		r := newRig(t)
		apply := func(f op.Func, in ...*op.Value) *op.Value { return r.apply(op.Map{Func: f}, in...) }
		x, y := r.normal(shapes[0]...), r.normal(shapes[1]...)
		sum := apply(op.Add, x, y)
		apply(op.Where, apply(op.Less, sum, y), apply(op.Mul, apply(op.Tanh, sum), x), apply(op.Sub, y, sum))
		r.check(1e-6)
	}
}

func TestReduce(t *testing.T) {
	for _, shape := range [][]int{{3, 70, 300}, {2, 9000, 1}, {2, 9001, 3}, {3000, 1, 5}, {0, 3, 5}} {
		for axis := range shape {
			for _, o := range []op.Op{
				op.Reduce{Kind: op.ReduceSum, Axis: axis}, op.Reduce{Kind: op.ReduceMean, Axis: axis},
				op.Reduce{Kind: op.ReduceMax, Axis: axis}, op.Reduce{Kind: op.ReduceMin, Axis: axis},
				op.Reduce{Kind: op.ReduceArgMax, Axis: axis}, op.CumSum{Axis: axis},
			} {
				r := newRig(t)
				x := r.normal(shape...)
				if shape[0] > 0 {
					r.spoil(x)
				}
				r.vary(1, x)
				r.apply(o, x)
				r.check(1e-6)
			}
		}
	}
}

func TestTopK(t *testing.T) {
	for _, k := range []int{1, 7, 20, 70, 1500, 2000} {
		r := newRig(t)
		r.apply(op.TopK{K: k}, r.spoil(r.normal(3, 2000)))
		r.check(0)
	}
}

func TestRows(t *testing.T) {
	for _, n := range []int{1, 2, 11, 70, 9000} {
		rows := max(9000/n, 20)
		for _, build := range []func(r *rig){
			func(r *rig) { r.apply(op.Softmax{}, r.spoil(r.normal(rows, n))) },
			func(r *rig) { r.apply(op.RMSNorm{Epsilon: 1e-5}, r.huge(r.normal(rows, n)), r.normal(n)) },
			func(r *rig) {
				r.apply(op.LayerNorm{Epsilon: 1e-5}, r.huge(r.normal(rows, n)), r.normal(n), r.normal(n))
			},
			func(r *rig) {
				r.apply(op.GroupNorm{Groups: 2, Epsilon: 1e-5}, r.normal(2, 6, n), r.normal(6), r.normal(6))
			},
		} {
			r := newRig(t)
			build(r)
			r.check(1e-6)
		}
	}
}

func TestLayersShareTheirAngles(t *testing.T) {
	for _, halves := range []bool{false, true} {
		r := newRig(t)
		x, positions, frequencies := r.normal(3, 4, 50), r.ints([]int{0, 9000, 131071}), r.normal(21)
		for range 3 {
			x = r.apply(op.RoPE{Halves: halves, Scale: 1.1}, x, positions, frequencies)
		}
		r.check(1e-6)
		if nodes := Rewrite(&r.Program, r.Nodes); len(nodes) != 4 {
			t.Errorf("three layers became %v", nodes)
		}
	}
}

func TestMoves(t *testing.T) {
	for _, o := range []op.Op{
		op.Transpose{Order: []int{0, 1, 2, 3}}, op.Transpose{Order: []int{0, 2, 1, 3}}, op.Transpose{Order: []int{0, 3, 1, 2}},
		op.Transpose{Order: []int{0, 3, 2, 1}}, op.Transpose{Order: []int{0, 1, 3, 2}},
		op.Slice{Axis: 1, Start: 1, End: 3}, op.Slice{Axis: 3, Start: 5, End: 66},
		op.Pad{Axis: 1, Before: 1, Fill: 2}, op.Pad{Axis: 3, Before: 2, After: 9, Fill: -1},
	} {
		r := newRig(t)
		x := r.normal(2, 3, 67, 75)
		r.vary(1, x)
		r.apply(o, x)
		r.check(0)
	}
	for axis := range 3 {
		r := newRig(t)
		x, picks := r.normal(4, 30, 300), r.ints([]int{3, 0, 3, 1})
		picked := r.apply(op.Gather{Axis: axis}, r.normal(4, 30, 300), r.ints([]int{1, 2, 3, 1}))
		r.apply(op.Concat{Axis: axis}, picked, r.apply(op.Scatter{Axis: axis}, x, picks, picked))
		r.check(0)
	}
}

func TestInterleavedMatMul(t *testing.T) {
	const rows, depth = productRows + 7, interleavedDepth + 1
	for _, c := range []struct {
		left, right []int
		spare       int
	}{
		{[]int{2, rows, depth}, []int{depth, interleavedColumns + 1}, 1},
		{[]int{rows, depth}, []int{2, depth, interleavedColumns}, 0},
		{[]int{5, depth}, []int{depth, interleavedColumns}, rows},
	} {
		r := newRig(t)
		left := r.normal(c.left...)
		if c.spare > 0 {
			r.vary(c.spare, left)
		}
		r.apply(op.MatMul{}, left, r.normal(c.right...))
		r.check(2e-6)
	}
}

func TestMatMul(t *testing.T) { eachPrecision(t, 2e-6, testMatMul) }

func testMatMul(t *testing.T, precision op.Precision, tolerance float64) {
	for _, shapes := range [][2][]int{{{100, 300}, {300, 70}}, {{2, 1, 5, 33}, {3, 33, 17}}, {{1, 600}, {2, 600, 130}}} {
		r := newRig(t)
		r.Precision = precision
		r.apply(op.MatMul{}, r.normal(shapes[0]...), r.normal(shapes[1]...))
		r.check(tolerance)
	}
}
