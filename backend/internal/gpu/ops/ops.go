// Package ops turns every op but the products with weights into launches of the
// kernels under kernels/ops.
package ops

import (
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Activations are the functions that activate, in functions.cuh, can apply.
var Activations = []op.Func{op.Tanh, op.Sigmoid, op.ReLU, op.SiLU, op.GELU, op.GELUTanh}

var patterns = fuse.Patterns{Activations: Activations, AnyConv: true}

// LayerRules take the parts of a layer that lie between its products with weights.
// They come after the rule for [fuse.QKV] and before the products' other rules.
var LayerRules = []fuse.Rule{
	fuse.Placements, fuse.LatentPlacements, fuse.IndexPlacements, fuse.GatedSparses,
	fuse.BiasedShortConvs, fuse.Only(patterns.DeltaLayer, usualDeltaLayer), fuse.Deltas, patterns.PostNorm,
}

// Kernels takes what is left once the products with weights have had their share.
var Kernels = launch.KernelSet{
	Rules:    []fuse.Rule{patterns.ConvBlock, fuse.Chains(walkOperands, maxChainSteps)},
	Supports: supports,
	Lower:    lower,
}

// Kernels index with 32 bits, so only a KV cache or a recurrent state may have 2³¹ elements or more.
func supports(n *op.Node) bool {
	_, isMap := n.Op.(op.Map) // which always becomes part of a chain
	return (isMap || lowering{Node: n}.emitter() != nil) && !slices.ContainsFunc(slices.Concat(n.In, n.Out), func(v *op.Value) bool {
		return !op.IsOpaque(v) && v.Shape.Elements() > math.MaxInt32
	})
}

func lower(b launch.Builder, n *op.Node) error {
	emit := lowering{b, n}.emitter()
	if emit == nil {
		return fmt.Errorf("no GPU kernel does %v", n)
	}
	emit()
	return nil
}

// emitter returns the function that adds the node's launches, or nil if no kernel computes it.
func (l lowering) emitter() func() {
	switch o := l.Op.(type) {
	case fuse.Chain:
		return func() { l.chain(o) }
	case op.Reduce:
		return func() { l.reduceAxis(reductions[o.Kind], o.Axis, false) }
	case op.CumSum:
		return func() { l.reduceAxis(reduceSum, o.Axis, true) }
	case op.Fold:
		return func() { l.fold(o) }
	case op.TopK:
		return func() { l.topK(o) }
	case op.Adjust:
		return l.adjust
	case op.Sample:
		return l.sample
	case op.Softmax:
		return l.softmax
	case op.RMSNorm:
		return func() { l.rowNorm(nil, o.Epsilon) }
	case op.LayerNorm:
		return func() { l.rowNorm(l.In[2], o.Epsilon) }
	case op.GroupNorm:
		return func() { l.groupNorm(o) }
	case op.Reshape:
		return func() { l.copyAll(l.In[0]) }
	case op.Transpose:
		return func() { l.transpose(o) }
	case op.Slice:
		return func() { l.slice(o) }
	case op.Concat:
		return func() { l.concat(o) }
	case op.Pad:
		return func() { l.pad(o) }
	case op.Gather:
		if t := l.In[0].Type; t != tensor.F32 && t != tensor.I32 {
			return nil
		}
		return func() { l.moveEntries("gather", l.Out[0], l.picking(l.In[0], l.Out[0], o.Axis)) }
	case op.GatherElements:
		return func() { l.moveEntries("gather", l.Out[0], l.pickingElements(l.In[0], l.Out[0], o.Axis)) }
	case op.ScatterElements:
		return func() { l.scatterElements(o) }
	case op.Scatter:
		return func() { l.copyAll(l.In[0]); l.scatter(o.Axis) }
	case op.Store:
		return func() { l.store(o) }
	case op.MatrixWrite:
		if l.In[0].Type != tensor.F32 {
			return nil
		}
		return func() { l.scatter(0) }
	case op.MatMul:
		return l.matMul
	case fuse.ConvBlock:
		return func() { l.conv(o) }
	case op.Conv, op.ConvTranspose:
		bare, _ := fuse.BareConv(l.Node)
		return func() { l.conv(bare) }
	case op.Pool:
		return func() { l.pool(o) }
	case op.Interpolate:
		return func() { l.resample("interpolate", o.Bilinear, op.Pool{}) }
	case op.RoPE:
		return func() { l.rope(o) }
	case op.CacheWrite:
		return l.cacheWrite
	case op.Attention, op.LocalAttention:
		return l.attention
	case op.PagedAttention, op.LookaheadAttention:
		return l.pagedAttention
	case op.IndexWrite:
		return func() { l.placeInIndex(fuse.BareIndexPlacement(l.Node)) }
	case fuse.IndexPlacement:
		return func() { l.placeInIndex(o) }
	case op.TopGroups:
		return func() { l.topGroups(o) }
	case op.SparseAttention:
		return func() { l.sparseAttention(nil) }
	case fuse.GatedSparse:
		return func() {
			lowering{l.Builder, &op.Node{Op: o.Attention.Op, In: o.Attention.In, Out: l.Out}}.sparseAttention(o.Gate)
		}
	case op.RNN:
		return func() { l.rnn(o) }
	case op.ShortConv:
		return func() { l.shortConv(o, nil) }
	case fuse.BiasedShortConv:
		return func() {
			lowering{l.Builder, &op.Node{In: o.Conv.In, Out: l.Out}}.shortConv(op.ShortConv{SiLU: true}, o.Bias)
		}
	case op.SelectiveScan:
		if s := o.Sizes(l.In); scannable(s) {
			return func() { l.selectiveScan(s) }
		}
	case op.LatentWrite:
		if fitsLatents(l.In[1], l.In[2]) {
			return func() { l.placeLatents(fuse.BareLatentPlacement(l.Node)) }
		}
	case fuse.LatentPlacement:
		return func() { l.placeLatents(o) }
	case op.LatentAttention:
		if fitsLatents(l.In[0], l.In[2]) {
			return func() { l.latentAttention(o) }
		}
	case op.GatedDelta:
		if l.In[0].Shape[2] > maxKeySize {
			return nil
		}
		return func() {
			l.gatedDelta(fuse.Delta{GatedDelta: o, State: l.In[0], Rows: l.In[1], Steps: l.In[2], Rates: l.In[3], From: l.In[4], To: l.In[5], Output: l.Out[0]})
		}
	case fuse.Delta:
		return func() { l.gatedDelta(o) }
	case fuse.DeltaLayer:
		return func() { l.deltaLayer(o) }
	case fuse.Placement:
		return func() { FinishQKV(l, o.Heads, launch.Address(l, o.Q), launch.Address(l, o.K), launch.Address(l, o.V)) }
	case fuse.PostNorm:
		return func() { l.postNorm(o) }
	}
	return nil
}
