package fuse

import "github.com/heddle/heddle/internal/op"

// Heads is what follows an attention layer's projections. It normalizes the heads,
// rotates those of the queries and keys, writes the keys and values to the cache,
// and leaves the queries.
type Heads struct {
	QNorm, KNorm, VNorm *Norm     // optional RMSNorms of each head
	Rotation            *Rotation // optional

	Cache                       *op.Value // the version that is written over
	Sequences, Positions, Table *op.Value
	Queries                     *op.Value // the result, [tokens, heads, size]
}

// A Rotation is a RoPE with its frequencies, which are a weight. Its positions need
// not be those of the cache: after an image they fall behind.
type Rotation struct {
	op.RoPE
	Positions, Frequencies *op.Value
}

// Placement is [Heads] on its own. Q, K and V may have their heads on one axis.
type Placement struct {
	Q, K, V *op.Value
	Heads
}

// Placements is the rule for [Placement]. List it after QKV.
func Placements(m *Match, write *op.Node) (op.Op, []*op.Value) {
	f := takePlacement(m, write)
	if f == nil || f.Rotation == nil {
		return nil, nil
	}
	return *f, []*op.Value{f.Queries, write.Out[0]}
}

// takePlacement takes a cache write, with all that makes its heads and those of the
// attention that follows it. It returns nil if there is no such thing.
func takePlacement(m *Match, write *op.Node) *Placement {
	if _, ok := write.Op.(op.CacheWrite); !ok {
		return nil
	}
	var attention *op.Node
	for _, n := range m.consumers[write.Out[0]] {
		_, sparse := n.Op.(op.SparseAttention)
		if _, _, ok := op.AsPaged(n); (ok || sparse) && (attention == nil || m.position[n] < m.position[attention]) {
			attention = n
		}
	}
	if attention == nil {
		return nil
	}
	m.Take(write)
	f := &Placement{Heads: Heads{Cache: write.In[0], Sequences: write.In[3], Positions: write.In[4], Table: write.In[5], Queries: attention.In[0]}}
	var keys, values *Rotation
	f.Q, f.QNorm, f.Rotation = takeHeads(m, f.Queries)
	f.K, f.KNorm, keys = takeHeads(m, write.In[1])
	f.V, f.VNorm, values = takeHeads(m, write.In[2])
	if !sameRotation(f.Rotation, keys) || values != nil {
		return nil
	}
	return f
}

// takeHeads takes whichever steps of Rotation(Norm(Reshape(x))) compute y.
func takeHeads(m *Match, y *op.Value) (x *op.Value, norm *Norm, rotation *Rotation) {
	if n, o := Producer[op.RoPE](m, y); n != nil && n.In[2].Source != nil {
		m.Take(n)
		y, rotation = n.In[0], &Rotation{o, n.In[1], n.In[2]}
	}
	y, norm = Patterns{RMSNorm: true}.takeNorm(m, y)
	if n, _ := Producer[op.Reshape](m, y); n != nil && len(n.In[0].Shape) == 2 && n.In[0].Shape[0] == y.Shape[0] {
		m.Take(n)
		y = n.In[0]
	}
	return y, norm, rotation
}

func sameRotation(a, b *Rotation) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.RoPE == b.RoPE && a.Positions == b.Positions && a.Frequencies.Source == b.Frequencies.Source
}
