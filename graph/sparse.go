package graph

import "github.com/heddle/heddle/internal/op"

// GroupSize is the number of consecutive positions that sparse attention sees or skips together.
const GroupSize = op.GroupSize

// NewIndex describes a paged index, for [Value.WriteIndex] and [Value.TopGroups]. It has an
// F32 key for each [GroupSize] positions, and goes by the page table of a cache with as many
// pages. The size is a multiple of 16, up to 256.
func NewIndex(pages, size int) *State {
	v := op.NewIndex(pages, size)
	return &State{v, v.Validate()}
}

// WriteIndex returns the next version of the index x. Each token that ends a group gives
// it its key, from keys [tokens, 1, size]. Those of the other tokens are dropped.
func (x Value) WriteIndex(keys Value, batch Batch) Value {
	return x.apply(op.IndexWrite{}, keys, batch.Sequences, batch.Positions, batch.Pages)
}

// TopGroups chooses the k best groups for each of the queries x [tokens, heads, size], among
// those of its sequence that end at its position or before. A group's score is the sum over
// the heads of max(query · key, 0), and of equals the earlier wins. A GPU may round both to 11 bits.
//
// It gives I32 [tokens, k]: the groups in rising order, and then -1 if there are fewer.
func (x Value) TopGroups(index Value, batch Batch, k int) Value {
	return x.apply(op.TopGroups{K: k}, index, batch.Sequences, batch.Positions, batch.Pages)
}

// SparseAttention is [Value.PagedAttention] in which a token sees only the groups that
// [Value.TopGroups] listed for it, and the positions after its last whole group. A scale of
// zero means 1/√size, and the size is a multiple of 16, up to 256.
func (x Value) SparseAttention(cache Value, batch Batch, groups Value, scale float32) Value {
	return x.apply(op.SparseAttention{Scale: x.scoreScale(scale)}, cache, batch.Sequences, batch.Positions, batch.Pages, groups)
}
