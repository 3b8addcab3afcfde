package fuse

import "github.com/heddle/heddle/internal/op"

// QKV is the first half of an attention layer. It projects Norm(Input), which is
// [tokens, width], three ways; normalizes and rotates the heads of the queries
// and keys; writes the keys and values to the cache; and leaves the queries.
type QKV struct {
	Input   *op.Value
	Norm    *Norm   // optional
	Q, K, V Product // the weights may have different types

	QNorm, KNorm *Norm     // optional RMSNorms of each head, both or neither
	Rotation     *Rotation // optional; it turns by Positions

	Cache                       *op.Value // the version that is written over
	Sequences, Positions, Table *op.Value
	Queries                     *op.Value // the result, [tokens, heads, size]
}

// A Rotation is a RoPE with its frequencies, which are a weight.
type Rotation struct {
	op.RoPE
	Frequencies *op.Value
}

// QKV is the rule for [QKV].
func (p Patterns) QKV(m *Match, write *op.Node) (op.Op, []*op.Value) {
	if _, ok := write.Op.(op.CacheWrite); !ok {
		return nil, nil
	}
	attention, _ := Consumer[op.PagedAttention](m, write.Out[0])
	if attention == nil {
		return nil, nil
	}
	m.Take(write)
	f := QKV{Cache: write.In[0], Sequences: write.In[3], Positions: write.In[4], Table: write.In[5], Queries: attention.In[0]}
	q, k, v := takeHeads(m, f.Queries, f.Positions), takeHeads(m, write.In[1], f.Positions), takeHeads(m, write.In[2], f.Positions)

	oneInput := q.input != nil && len(q.input.Shape) == 2 && q.input == k.input && q.input == v.input
	distinct := q.Weight != k.Weight && q.Weight != v.Weight && k.Weight != v.Weight
	alike := (q.norm == nil) == (k.norm == nil) && sameRotation(q.rotation, k.rotation)
	if !oneInput || !distinct || !alike || v.norm != nil || v.rotation != nil {
		return nil, nil
	}
	f.Q, f.K, f.V = q.Product, k.Product, v.Product
	f.QNorm, f.KNorm, f.Rotation = q.norm, k.norm, q.rotation
	f.Input, f.Norm = p.takeNorm(m, q.input)
	return f, []*op.Value{f.Queries, write.Out[0]}
}

// heads describes Rotation(Norm(Reshape(Product(input)))).
type heads struct {
	input *op.Value // nil if there is no match
	Product
	norm     *Norm
	rotation *Rotation
}

func takeHeads(m *Match, y, positions *op.Value) (h heads) {
	if n, o := Producer[op.RoPE](m, y); n != nil && n.In[1] == positions && n.In[2].Source != nil {
		m.Take(n)
		y, h.rotation = n.In[0], &Rotation{o, n.In[2]}
	}
	y, h.norm = Patterns{RMSNorm: true}.takeNorm(m, y)
	if n, _ := Producer[op.Reshape](m, y); n != nil && len(n.In[0].Shape) == 2 && n.In[0].Shape[0] == y.Shape[0] {
		m.Take(n)
		h.input, h.Product = takeProduct(m, n.In[0])
	}
	return h
}

func sameRotation(a, b *Rotation) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.RoPE == b.RoPE && a.Frequencies.Source == b.Frequencies.Source
}
