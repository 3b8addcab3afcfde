package model

import (
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm/internal/step"
)

// RotateGroups is like [Builder.Rotate], but turns each token as the first of its group. It knows no LongRoPE.
func (b Builder) RotateGroups(heads graph.Value) graph.Value {
	if b.groups == nil {
		first := *b.pass
		first.positions, b.groups = b.Input(step.Positions.OfGroup()), &first
		if b.times != (graph.Value{}) { // even a step without an image may end a group that began in one
			first.times = first.positions.Sub(b.Input(step.Lag.OfGroup()))
			first.row, first.column = b.Input(step.Row.OfGroup()), b.Input(step.Column.OfGroup())
		}
	}
	return Builder{b.groups, b.Attention, b.Index, b.prefix}.Rotate(heads)
}

// TopGroups writes keys [tokens, 1, size] to the layer's index, and gives the k groups
// that are best for each token's queries.
func (b Builder) TopGroups(queries, keys graph.Value, k int) graph.Value {
	_, batch := b.cache()
	index := b.state("index", func() *graph.State { return graph.NewIndex(b.Memory.Pages, keys.Size(-1)) })
	return queries.TopGroups(index.WriteIndex(keys, batch), batch, k)
}

// AttendSparsely is like [Builder.Attend], over the given groups.
func (b Builder) AttendSparsely(q, k, v, groups graph.Value) graph.Value {
	cache, batch := b.cache()
	return q.SparseAttention(cache.WriteCache(k, v, batch), batch, groups, 0).Reshape(-1, q.Size(1)*q.Size(2))
}
