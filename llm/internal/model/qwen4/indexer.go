package qwen4

import (
	"slices"

	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/derive"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/hf"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/tensor"
)

// An indexer chooses the groups of positions that a token attends to.
type indexer struct {
	heads, size, groups int
	mean                tensor.Source // the taps that average a group's keys
}

func readIndexer(k *model.Keys) indexer {
	const sizeKey, budgetKey = "attention.indexer.key_length", "attention.indexer.top_k"
	x := indexer{heads: k.Count("attention.indexer.head_count", 0, limit.HeadSize), size: k.Count(sizeKey, 0, op.MaxSparseSize)}
	budget := k.Between(budgetKey, 0, graph.GroupSize, maxBudget)
	if x.groups = budget / graph.GroupSize; budget%graph.GroupSize != 0 {
		k.Fail(budgetKey, "is no multiple of %d", graph.GroupSize)
	}
	size := k.Attentions[0].HeadSize
	if size%op.SparseUnit != 0 || size > op.MaxSparseSize {
		k.Fail("attention.key_length", "must be a multiple of %d up to %d", op.SparseUnit, op.MaxSparseSize)
	}
	if x.size%op.SparseUnit != 0 || x.size < model.Get(k, "rope.dimension_count", size) {
		k.Fail(sizeKey, "must be a multiple of %d, and at least rope.dimension_count", op.SparseUnit)
	}
	taps := slices.Repeat([]float32{1.0 / graph.GroupSize}, x.size*graph.GroupSize)
	x.mean = derive.Reshape(derive.Vector(taps), tensor.Shape{x.size, graph.GroupSize})
	return x
}

// maxBudget is far above the tokens that a real model attends to.
const maxBudget = 1 << 16

// A checkpoint has one matrix for the queries and the key.
func (x indexer) tensors(l model.Schema) {
	const from = "self_attn.indexer."
	queries := x.heads * x.size
	rows := func(first int) hf.Transform {
		return func(_ *hf.Weights, name string, shape tensor.Shape, read hf.Reader) tensor.Source {
			return model.Span(0, first, shape[0])(read(name, append(tensor.Shape{queries + x.size}, shape[1:]...)))
		}
	}
	l.Linear("indexer.q_proj", from+"index_qk_proj", queries, l.Width, rows(0))
	l.Linear("indexer.k_proj", from+"index_qk_proj", x.size, l.Width, rows(queries))
	l.RMSNorm("indexer.q_norm", from+"q_layernorm", x.size, hf.PlusOne)
	l.RMSNorm("indexer.k_norm", from+"k_layernorm", x.size, hf.PlusOne)
}

// topGroups gives each group the mean of its tokens' keys. Its last token writes that.
func (x indexer) topGroups(l model.Builder, h graph.Value) graph.Value {
	q, k := l.Linear("indexer.q_proj", h), l.Linear("indexer.k_proj", h)
	recent, slots := l.Recurrence("group", graph.GroupSize-1, x.size)
	k = k.ShortConv(l.Graph.Weight(x.mean), recent, slots, nil)
	k = l.RotateGroups(l.RMSNorm("indexer.k_norm", k.Reshape(-1, 1, x.size)))
	q = l.Rotate(l.RMSNorm("indexer.q_norm", q.Reshape(-1, x.heads, x.size)))
	return l.TopGroups(q, k, x.groups)
}
