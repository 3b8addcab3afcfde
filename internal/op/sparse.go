package op

import (
	"cmp"
	"math"
	"slices"

	"github.com/heddle/heddle/tensor"
)

const (
	// GroupSize is the number of consecutive positions that sparse attention sees or skips together.
	GroupSize = 4

	// PageGroups is the number of those groups in a page.
	PageGroups = PageSize / GroupSize

	// The heads of an index and of sparse attention have a multiple of SparseUnit elements,
	// and at most MaxSparseSize, so that kernels keep them in registers.
	SparseUnit, MaxSparseSize = 16, 256
)

// NewIndex returns a paged index: an F32 state [pages, PageGroups, size] with a key for each
// group of positions. It goes by the page table of a cache. A key holds any bits until it is written.
func NewIndex(pages, size int) *Value {
	v := &Value{Type: tensor.F32, Shape: tensor.Shape{pages, PageGroups, size}, Opaque: true}
	v.State = v
	return v
}

// WholeGroups returns the number of groups that end at a position or before it.
func WholeGroups(position int) int { return (position + 1) / GroupSize }

func needSparseSize(size int) {
	need(size%SparseUnit == 0 && size <= MaxSparseSize, "a head of %d is not a multiple of %d up to %d", size, SparseUnit, MaxSparseSize)
}

// needIndex checks an index, heads [tokens, any, size] that meet it, and the operands that place those.
func needIndex(index, heads *Value, paging []*Value) {
	need(IsOpaque(index) && len(index.Shape) == 3 && index.Shape[1] == PageGroups, "%v is not an index", index)
	needSparseSize(index.Shape[2])
	needRank(3, heads)
	needShape(heads, tensor.F32, heads.Dim, heads.Shape[0], heads.Shape[1], index.Shape[2])
	needShape(paging[0], tensor.I32, heads.Dim, heads.Shape[0])
	needShape(paging[1], tensor.I32, heads.Dim, heads.Shape[0])
	needType(tensor.I32, paging[2])
	needRank(2, paging[2])
}

// groupKey returns an index's key for a group of a sequence.
func (a Array) groupKey(table Array, sequence float64, group int) []float64 {
	page := checkIndex(table.row(checkIndex(sequence, table.Shape[0]))[group/PageGroups], a.Shape[0])
	return a.row(page*PageGroups + group%PageGroups)
}

// IndexWrite gives an index's next version. Its operands are the index, keys [tokens, 1, size],
// sequences, positions and the page table. A token that ends a group gives that group its key.
type IndexWrite struct{}

func (IndexWrite) infer(in []*Value) []*Value {
	needIndex(in[0], in[1], in[2:])
	need(in[1].Shape[1] == 1, "%v must have one head", in[1])
	return nextVersion(in[0])
}

func (IndexWrite) eval(in, out []Array) {
	copy(out[0].Data, in[0].Data)
	for t, sequence := range in[2].Data {
		position := checkIndex(in[3].Data[t], in[4].Shape[1]*PageSize)
		if key := out[0].groupKey(in[4], sequence, position/GroupSize); position%GroupSize == GroupSize-1 {
			copy(key, in[1].row(t))
		}
	}
}

// TopGroups chooses for each token the K best of its sequence's whole groups, up to its own
// position. Its operands are queries [tokens, heads, size], an index, sequences, positions and
// the page table. A group's score is the sum over the heads of max(query · key, 0). NaN is the
// best score, and of equals the earlier group wins.
//
// It gives I32 [tokens, K]: the groups in rising order, and then -1 if there are fewer than K.
type TopGroups struct{ K int }

func (o TopGroups) infer(in []*Value) []*Value {
	needIndex(in[1], in[0], in[2:])
	needRange("the number of groups", 1, o.K)
	return result(tensor.I32, in[0].Dim, in[0].Shape[0], o.K)
}

func (o TopGroups) eval(in, out []Array) {
	q, heads := in[0], in[0].Shape[1]
	for t, sequence := range in[2].Data {
		checkIndex(sequence, in[4].Shape[0])
		scores := make([]float64, WholeGroups(checkIndex(in[3].Data[t], in[4].Shape[1]*PageSize)))
		groups := make([]int, len(scores))
		for g := range groups {
			groups[g] = g
			for h := range heads {
				scores[g] += max(dot(q.row(t*heads+h), in[1].groupKey(in[4], sequence, g)), 0)
			}
		}
		slices.SortStableFunc(groups, func(a, b int) int { return cmp.Compare(-scores[a], -scores[b]) })
		groups = groups[:min(o.K, len(groups))]
		slices.Sort(groups)
		for i := range o.K {
			if out[0].row(t)[i] = -1; i < len(groups) {
				out[0].row(t)[i] = float64(groups[i])
			}
		}
	}
}

// SparseAttention is [PagedAttention] in which a token sees only some groups of its sequence,
// and the positions after its last whole group. Its last operand, I32 [tokens, k], lists the
// groups as [TopGroups] does. A token with fewer than k whole groups reads only so many entries.
type SparseAttention struct{ Scale float32 }

func (o SparseAttention) infer(in []*Value) []*Value {
	kvHeads, size := needPaging(in[0], in[1], in[2:])
	needHeads(in[0], kvHeads, size)
	needSparseSize(size)
	need(math.Abs(float64(o.Scale)) <= math.MaxFloat32, "the scale %v must be finite", o.Scale)
	needRank(2, in[5])
	needShape(in[5], tensor.I32, in[0].Dim, in[0].Shape[0], in[5].Shape[1])
	return like(in[0])
}

func (SparseAttention) splits(n *Node) []Split { return PagedAttention{}.splits(n) }

func (o SparseAttention) eval(in, out []Array) {
	q, cache, table := in[0], in[1], in[4]
	heads, kvHeads := q.Shape[1], cache.Shape[cacheHeads]
	for r := range q.rows() {
		var mix mixture
		see := func(first, end int) {
			for p := first; p < end; p++ {
				key, value := cache.slot(table, in[2].Data[r/heads], float64(p), r%heads/(heads/kvHeads))
				mix.add(float64(o.Scale)*dot(q.row(r), key), value)
			}
		}
		last := checkIndex(in[3].Data[r/heads], table.Shape[1]*PageSize)
		whole, listed := WholeGroups(last), in[5].row(r/heads)
		for _, g := range listed[:min(whole, len(listed))] {
			first := checkIndex(g, whole) * GroupSize
			see(first, first+GroupSize)
		}
		see(whole*GroupSize, last+1)
		mix.sum(out[0].row(r))
	}
}
