// Package ops turns every op but the products with weights into launches of the
// kernels under kernels/ops. Each params struct here mirrors the one of the same
// name there.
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

var patterns = fuse.Patterns{Activations: Activations}

// LayerRules take the parts of a layer that lie between its products with weights.
// They come after the rule for [fuse.QKV] and before the products' other rules.
var LayerRules = []fuse.Rule{fuse.Placements, fuse.Deltas, patterns.PostNorm}

// Family takes what is left once the products with weights have had their share.
var Family = launch.Family{
	Rules:    []fuse.Rule{patterns.ConvBlock, fuse.Chains(walkOperands, maxChainSteps)},
	Supports: supports,
	Lower:    lower,
}

// Kernels index with 32 bits, so only a cache or a recurrent state may have 2³¹ elements or more.
func supports(n *op.Node) bool {
	switch n.Op.(type) {
	case op.Map, fuse.Chain, op.Reduce, op.CumSum, op.TopK, op.Sample, op.Softmax, op.RMSNorm, op.LayerNorm, op.GroupNorm,
		op.Reshape, op.Transpose, op.Slice, op.Concat, op.Pad, op.Scatter, op.Store,
		op.MatMul, op.Conv, fuse.ConvBlock, op.ConvTranspose, op.Pool, op.Interpolate,
		op.RoPE, op.CacheWrite, op.Attention, op.PagedAttention, op.ShortConv, fuse.Placement, fuse.PostNorm, fuse.Delta:
	case op.GatedDelta:
		if n.In[0].Shape[2] > maxKeySize {
			return false
		}
	case op.Gather:
		if t := n.In[0].Type; t != tensor.F32 && t != tensor.I32 {
			return false
		}
	default:
		return false
	}
	return !slices.ContainsFunc(slices.Concat(n.In, n.Out), func(v *op.Value) bool {
		return !op.IsOpaque(v) && v.Shape.Elements() > math.MaxInt32
	})
}

func lower(b launch.Builder, n *op.Node) error {
	l := lowering{b, n}
	switch o := n.Op.(type) {
	case fuse.Chain:
		l.chain(o)
	case op.Reduce:
		l.reduce(o)
	case op.CumSum:
		l.cumSum(o)
	case op.TopK:
		l.topK(o)
	case op.Sample:
		l.sample()
	case op.Softmax:
		l.softmax()
	case op.RMSNorm:
		l.rowNorm(nil, o.Epsilon)
	case op.LayerNorm:
		l.rowNorm(n.In[2], o.Epsilon)
	case op.GroupNorm:
		l.groupNorm(o)
	case op.Reshape:
		l.copyAll(n.In[0])
	case op.Transpose:
		l.transpose(o)
	case op.Slice:
		l.slice(o)
	case op.Concat:
		l.concat(o)
	case op.Pad:
		l.pad(o)
	case op.Gather:
		l.gather(o)
	case op.Scatter:
		l.copyAll(n.In[0])
		l.scatter(o.Axis)
	case op.Store:
		l.store(o)
	case op.MatMul:
		l.matMul()
	case fuse.ConvBlock:
		l.conv(o, false)
	case op.ConvTranspose:
		l.conv(fuse.ConvBlock{Conv: o.Conv, Input: n.In[0], Filters: n.In[1], Output: n.Out[0]}, true)
	case op.Pool:
		l.resample("pool", o.Mean, o)
	case op.Interpolate:
		l.resample("interpolate", o.Bilinear, op.Pool{})
	case op.RoPE:
		l.rope(o)
	case op.CacheWrite:
		l.cacheWrite()
	case op.Attention:
		l.attention(o)
	case op.PagedAttention:
		l.pagedAttention(o)
	case op.ShortConv:
		l.shortConv(o)
	case op.GatedDelta:
		l.gatedDelta(fuse.Delta{GatedDelta: o, State: n.In[0], Rows: n.In[1], Steps: n.In[2], Rates: n.In[3], From: n.In[4], To: n.In[5], Output: n.Out[0]})
	case fuse.Delta:
		l.gatedDelta(o)
	case fuse.Placement:
		FinishQKV(b, o.Heads, address(b, o.Q), address(b, o.K), address(b, o.V))
	case fuse.PostNorm:
		l.postNorm(o)
	default:
		return fmt.Errorf("no GPU kernel does %v", n)
	}
	return nil
}
