package ops

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Equal terms all round the same way, so one running sum of these in float32 would be off by 0.25%.
func TestLongSumsDoNotDrift(t *testing.T) {
	const n, side = 1 << 18, 1 << 9
	filled := func(r *rig, x float32, shape ...int) *op.Value {
		return r.input(tensor.F32, slices.Repeat([]float64{float64(x)}, tensor.Shape(shape).Elements()), shape)
	}
	tenths := func(r *rig, shape ...int) *op.Value { return filled(r, 0.1, shape...) }
	ones := func(r *rig, shape ...int) *op.Value { return filled(r, 1, shape...) }
	for name, c := range map[string]struct {
		tolerance float64
		build     func(r *rig)
	}{
		"sum of a row":  {1e-6, func(r *rig) { r.apply(op.Reduce{Kind: op.ReduceSum}, tenths(r, n)) }},
		"mean of lines": {1e-6, func(r *rig) { r.apply(op.Reduce{Kind: op.ReduceMean}, tenths(r, n, 3)) }},
		"running sums":  {1e-6, func(r *rig) { r.apply(op.CumSum{}, tenths(r, n, 2)) }},
		"softmax":       {1e-6, func(r *rig) { r.apply(op.Softmax{}, r.apply(op.Pad{Before: 1, Fill: 2}, tenths(r, n))) }},
		"RMSNorm":       {1e-6, func(r *rig) { r.apply(op.RMSNorm{}, tenths(r, n), ones(r, n)) }},
		"average pool": {1e-6, func(r *rig) {
			r.apply(op.Pool{Mean: true, Size: [2]int{side, side}, Stride: [2]int{1, 1}}, tenths(r, 1, 1, side, side))
		}},
		"MatMul":          {5e-5, func(r *rig) { r.apply(op.MatMul{}, tenths(r, 2, n), ones(r, n, 2)) }},
		"convolution":     {5e-5, func(r *rig) { r.apply(signal(0, 1), tenths(r, 1, side, 1, side), ones(r, 2, side, 1, side)) }},
		"a single filter": {5e-5, func(r *rig) { r.apply(signal(0, 1), tenths(r, 1, side, 1, 2*side), ones(r, 1, side, 1, 2*side)) }},
		"a long window":   {5e-5, func(r *rig) { r.apply(signal(0, 1), tenths(r, 1, 1, 1, n+1), ones(r, 1, 1, 1, n)) }},
		"a tall window":   {5e-5, func(r *rig) { r.apply(signal(0, 1), tenths(r, 1, 1, side, side), ones(r, 1, 1, side, side)) }},
		"attention": {5e-5, func(r *rig) {
			r.apply(op.Attention{Scale: 1}, tenths(r, 1, 1, 1), tenths(r, n/4, 1, 1), tenths(r, n/4, 1, 1))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c.build(r)
			r.check(c.tolerance)
		})
	}
}
