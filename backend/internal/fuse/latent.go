package fuse

import (
	"slices"

	"github.com/heddle/heddle/internal/op"
)

// LatentPlacement is a LatentWrite of Norm(Latents) and Rotation(Keys). It also rotates the
// Queries of those keys, for the attention that follows. Neighbours are rotated, and all of them.
type LatentPlacement struct {
	Latents, Keys, Queries *op.Value
	Norm                   *Norm     // optional
	Rotation               *Rotation // optional; without one there are no Queries

	Cache                       *op.Value // the version that is written over
	Sequences, Positions, Table *op.Value
	Output                      *op.Value // the rotated Queries
}

// BareLatentPlacement returns the LatentPlacement that is a LatentWrite and no more.
func BareLatentPlacement(n *op.Node) LatentPlacement {
	return LatentPlacement{Cache: n.In[0], Latents: n.In[1], Keys: n.In[2], Sequences: n.In[3], Positions: n.In[4], Table: n.In[5]}
}

// LatentPlacements is the rule for [LatentPlacement].
func LatentPlacements(m *Match, write *op.Node) (op.Op, []*op.Value) {
	if _, ok := write.Op.(op.LatentWrite); !ok {
		return nil, nil
	}
	attention, _ := Consumer[op.LatentAttention](m, write.Out[0])
	if attention == nil {
		return nil, nil
	}
	m.Take(write)
	f := BareLatentPlacement(write)
	f.Output = attention.In[2]
	f.Latents, f.Norm = Patterns{RMSNorm: true}.takeNorm(m, f.Latents)
	var keyNorm, queryNorm *Norm
	var rotation *Rotation
	f.Keys, keyNorm, f.Rotation = takeHeads(m, f.Keys)
	f.Queries, queryNorm, rotation = takeHeads(m, f.Output)
	if r := f.Rotation; r == nil || !sameRotation(r, rotation) || r.Halves || 2*r.Frequencies.Shape[0] != f.Output.Shape[2] || keyNorm != nil || queryNorm != nil {
		return nil, nil
	}
	return f, []*op.Value{f.Output, write.Out[0]}
}

// LatentInputs is all that comes between a latent attention's projections and itself: the
// placement, and the HeadLinear that gives the queries of the latents.
type LatentInputs struct {
	LatentPlacement
	Product *op.Node
}

// AllLatentInputs is the rule for [LatentInputs]. List it after LatentPlacements.
func AllLatentInputs(m *Match, n *op.Node) (op.Op, []*op.Value) {
	f, ok := n.Op.(LatentPlacement)
	if !ok {
		return nil, nil
	}
	attention, _ := Consumer[op.LatentAttention](m, n.Out[1])
	product, _ := Producer[op.HeadLinear](m, attention.In[0])
	if product == nil || slices.Contains(n.In, product.Out[0]) || slices.Contains(n.Out, product.In[0]) {
		return nil, nil
	}
	m.Take(n, product)
	return LatentInputs{f, product}, slices.Concat(n.Out, product.Out)
}
