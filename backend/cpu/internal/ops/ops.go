// Package ops makes the steps of every op but those that use a weight in panels,
// which are package linear's. The arithmetic is all in package vec.
//
// No result depends on the number of workers, and a row's result does not depend
// on the rows that share its batch.
package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/internal/op"
)

// A chain's inputs each take a block of the L1 cache.
const maxChainInputs, maxChainSteps = 6, 32

// Rules returns the fusions that Lower relies on: it supports a Map only as part
// of a chain, and a Conv as part of a block.
func Rules(p fuse.Patterns) []fuse.Rule {
	return []fuse.Rule{p.ConvBlock, fuse.Chains(maxChainInputs, maxChainSteps)}
}

// Rewrite prepares a program's fused nodes for lowering.
func Rewrite(p *op.Program, nodes []*op.Node) []*op.Node {
	return shareCosSin(channelsLast(p, nodes))
}

// Lower returns the function that makes the steps of a node from [Rewrite], or nil
// if the op is not supported.
func Lower(n *op.Node) func(*step.Builder) {
	for i, v := range n.In {
		if op.KeepsFileType(n.Op, i, v) {
			return nil
		}
	}
	lower := lowering(n.Op)
	if lower == nil {
		return nil
	}
	return func(b *step.Builder) { lower(newBuilder(b, n)) }
}

func lowering(o op.Op) func(builder) {
	switch o := o.(type) {
	case fuse.Chain, op.Map:
		return builder.chain
	case op.Reduce:
		return with(o, builder.reduce)
	case op.CumSum:
		return with(o, builder.cumSum)
	case op.Fold:
		return with(o, builder.fold)
	case op.TopK:
		return with(o, builder.topK)
	case op.Softmax:
		return builder.softmax
	case op.RMSNorm:
		return with(o, builder.rmsNorm)
	case op.LayerNorm:
		return with(o, builder.layerNorm)
	case op.GroupNorm:
		return with(o, builder.groupNorm)
	case op.Reshape:
		return func(b builder) { b.copy(b.Out[0], b.In[0]) }
	case op.Transpose:
		return with(o, builder.transpose)
	case op.Slice:
		return with(o, builder.slice)
	case op.Concat:
		return with(o, builder.concat)
	case op.Pad:
		return with(o, builder.pad)
	case op.Gather:
		return with(o, builder.gather)
	case op.Scatter:
		return with(o, builder.scatter)
	case op.GatherElements:
		return with(o, builder.gatherElements)
	case op.ScatterElements:
		return with(o, builder.scatterElements)
	case op.Store:
		return with(o, builder.store)
	case op.MatMul:
		return builder.matMul
	case fuse.ConvBlock, op.Conv:
		return builder.conv
	case overlapAdd, op.ConvTranspose:
		return builder.overlapAdd
	case op.Pool:
		return with(o, builder.pool)
	case op.Interpolate:
		return with(o, builder.interpolate)
	case cosSin:
		return with(o, builder.cosSin)
	case op.RoPE:
		return with(o, builder.rope)
	case op.Attention:
		return func(b builder) { b.attention(o, op.LocalAttention{}) }
	case op.LocalAttention:
		return func(b builder) { b.attention(o.Ragged(), o) }
	case op.CacheWrite:
		return builder.cacheWrite
	case op.PagedAttention, op.LookaheadAttention:
		return builder.pagedAttention
	case op.IndexWrite:
		return builder.indexWrite
	case op.TopGroups:
		return with(o, builder.topGroups)
	case op.SparseAttention:
		return with(o, builder.sparseAttention)
	case op.ShortConv:
		return with(o, builder.shortConv)
	case op.GatedDelta:
		return with(o, builder.gatedDelta)
	case op.SelectiveScan:
		return with(o, builder.selectiveScan)
	case op.LatentWrite:
		return builder.latentWrite
	case op.LatentAttention:
		return with(o, builder.latentAttention)
	case op.Route:
		return with(o, builder.route)
	case op.RNN:
		return with(o, builder.rnn)
	case op.Adjust:
		return builder.adjust
	case op.Sample:
		return builder.sample
	}
	return nil
}

func with[O op.Op](o O, lower func(builder, O)) func(builder) {
	return func(b builder) { lower(b, o) }
}
