// Package matrix turns the products with weights, and the rows gathered from them,
// into launches of the kernels under kernels/matrix.
//
// Every weight but an F32 one is packed once, as layout.cuh describes. A few tokens
// then go through matvec, one launch with all that surrounds the product fused into
// it, and more through gemm.
package matrix

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/backend/internal/gpu/ops"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Kernels holds the kernels.
var Kernels = launch.KernelSet{Rules: rules, Supports: supports, Lower: lower}

var patterns = fuse.Patterns{RMSNorm: true, Activations: ops.Activations}

// Products with F32 weights are left bare, so that BLAS can take their place.
var rules = slices.Concat([]fuse.Rule{fuse.Only(patterns.QKV, gainsFromQKV)}, ops.LayerRules, []fuse.Rule{
	fuse.Only(patterns.Gated, func(f fuse.Gated) bool { return packed(f.Gate.Weight) && f.Gate.Weight.Type == f.Up.Weight.Type }),
	patterns.Projections(maxProducts, packed),
	fuse.Only(patterns.Dense, func(f fuse.Dense) bool { return packed(f.Weight) }),
	fuse.SharedExperts, fuse.Only(fuse.WeighedSharedExperts, weighable),
	fuse.Only(fuse.AllLatentInputs, func(f fuse.LatentInputs) bool { return supportsExperts(f.Product) }),
})

// Heads with norms need a launch of their own anyway. If the layer's norm is out of
// reach as well, another product shares it, and Projections can take them all.
func gainsFromQKV(f fuse.QKV) bool {
	return packed(f.Q.Weight) && packed(f.K.Weight) && packed(f.V.Weight) && (f.Norm != nil || f.QNorm == nil)
}

func packed(v *op.Value) bool { return kernels.FormatOf(v.Type) != nil }

// maxAxis leaves room in 32 bits to round an axis up and to step past its end.
const maxAxis = math.MaxInt32 / 2

func supports(n *op.Node) bool {
	switch n.Op.(type) {
	case fuse.QKV, fuse.Gated, fuse.Projections, fuse.Dense:
		return true
	case op.MatrixWrite:
		return packed(n.In[0]) && slices.Max(n.In[0].Shape) <= maxAxis
	case op.Linear, op.MatrixProduct:
		x, w := n.In[0], n.In[1]
		return (packed(w) || w.Type == tensor.F32) && slices.Max(w.Shape) <= maxAxis && x.Shape.Elements()/w.Shape[1] <= maxAxis
	case op.Gather:
		return packed(n.In[0]) && slices.Max(n.In[0].Shape) <= maxAxis && n.In[1].Shape.Elements() <= maxAxis
	}
	return false
}

func lower(b launch.Builder, n *op.Node) error {
	switch f := n.Op.(type) {
	case fuse.QKV:
		return lowerQKV(b, f)
	case fuse.Gated:
		j := newJob(b, f.Input, f.Norm, f.Gate, f.Up)
		j.Gated, j.Activation, j.Each[0].Out = 1, int32(f.Activation), launch.Address(b, f.Output)
		return j.multiply()
	case fuse.Projections:
		j := newJob(b, f.Input, f.Norm, f.Products...)
		for i, out := range f.Outputs {
			j.Each[i].Out = launch.Address(b, out)
		}
		return j.multiply()
	case fuse.Dense:
		return lowerDense(b, f)
	case op.MatrixWrite:
		lowerWrite(b, n)
	case op.Linear, op.MatrixProduct:
		if packed(n.In[1]) {
			return lowerDense(b, fuse.Dense{Input: n.In[0], Product: fuse.Product{Weight: n.In[1]}, Output: n.Out[0]})
		}
		lowerSingle(b, n)
	case op.Gather:
		lowerGather(b, n)
	}
	return nil
}

func lowerDense(b launch.Builder, f fuse.Dense) error {
	j := newJob(b, f.Input, f.Norm, f.Product)
	j.Activation, j.Residual, j.Each[0].Out = int32(f.Activation), launch.Address(b, f.Residual), launch.Address(b, f.Output)
	return j.multiply()
}

func lowerQKV(b launch.Builder, f fuse.QKV) error {
	j := newJob(b, f.Input, f.Norm, f.Q, f.K, f.V)
	j.Each[0].Out = launch.Address(b, f.Queries)

	// A thread of matvec ends with two neighbours of a head, and sees no others.
	// Only for the scale of a Q8_0 block do the threads of two tiles confer.
	neighbourly := f.QNorm == nil && (f.Rotation == nil || !f.Rotation.Halves) && f.Queries.Shape.RowLength()%max(2, f.Cache.Type.BlockSize()) == 0
	j.tilePairs = neighbourly && f.Cache.Type == tensor.Q8_0
	if m, ok := j.planMatvec(); ok && neighbourly && j.target.Wavefront == 0 {
		m.params.Heads = heads{Cache: ops.NewCache(b, f.Cache), Slots: ops.Slots(b, f.Cache, f.Sequences, f.Positions, f.Table)}
		if r := f.Rotation; r != nil {
			m.params.Heads.Turns, m.params.Heads.Pairs = ops.Turns(b, r), int32(r.Frequencies.Shape[0])
		}
		j.launchMatvec(m)
		return nil
	}

	for i := 1; i < 3; i++ {
		j.Each[i].Out = b.Scratch(j.tokens * j.layouts[i].rows * floatBytes)
	}
	if err := j.multiply(); err != nil {
		return err
	}
	ops.FinishQKV(b, f.Heads, j.Each[0].Out, j.Each[1].Out, j.Each[2].Out)
	return nil
}
