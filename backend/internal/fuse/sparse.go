package fuse

import "github.com/heddle/heddle/internal/op"

// IndexPlacement is like [Placement] for an index, which takes the place of the Cache. It has
// no values, and its keys turn by positions of their own.
type IndexPlacement struct {
	Placement
	KeyRotation *Rotation
}

// BareIndexPlacement returns the IndexPlacement that is an IndexWrite node and no more.
func BareIndexPlacement(write *op.Node) IndexPlacement {
	in := write.In
	return IndexPlacement{Placement: Placement{K: in[1], Heads: Heads{Cache: in[0], Sequences: in[2], Positions: in[3], Table: in[4]}}}
}

// IndexPlacements is the rule for [IndexPlacement].
func IndexPlacements(m *Match, write *op.Node) (op.Op, []*op.Value) {
	if _, ok := write.Op.(op.IndexWrite); !ok || len(m.consumers[write.Out[0]]) != 1 {
		return nil, nil
	}
	top, _ := as[op.TopGroups](m.consumers[write.Out[0]][0])
	if top == nil || top.In[0].Dim != write.In[1].Dim || top.In[0].Shape[0] != write.In[1].Shape[0] {
		return nil, nil
	}
	m.Take(write)
	f := BareIndexPlacement(write)
	f.Queries = top.In[0]
	f.Q, f.QNorm, f.Rotation = takeHeads(m, f.Queries)
	f.K, f.KNorm, f.KeyRotation = takeHeads(m, f.K)
	if q, k := f.Rotation, f.KeyRotation; q == nil || k == nil || q.RoPE != k.RoPE || q.Frequencies.Source != k.Frequencies.Source {
		return nil, nil
	}
	return f, []*op.Value{f.Queries, write.Out[0]}
}

// GatedSparse computes Output = Attention × sigmoid(Gate), where the last two may have their heads on one axis.
type GatedSparse struct {
	Attention    *op.Node // a SparseAttention
	Gate, Output *op.Value
}

// GatedSparses is the rule for [GatedSparse]. List it after Placements.
func GatedSparses(m *Match, n *op.Node) (op.Op, []*op.Value) {
	if _, o := as[op.Map](n); o.Func != op.Mul || !sameShape(n.In[0], n.In[1]) {
		return nil, nil
	}
	t, f := &trail{Match: m}, GatedSparse{Output: n.Out[0]}
	m.Take(n)
	heads := t.operand(n.In[0], op.Reshape{})
	f.Attention, f.Gate = m.producer[heads], t.operand(n.In[1], op.Map{Func: op.Sigmoid})
	if t.operand(heads, op.SparseAttention{}); t.lost || isState(f.Gate) {
		return nil, nil
	}
	return f, n.Out
}
