package ops

import (
	"cmp"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
)

// fewRanks is the greatest K for which inserting each candidate in its place beats
// sorting many at once. Routers choose no more experts than that.
const fewRanks = 16

// descending orders NaN first, and then numbers from the greatest down.
func descending(a, b float32) int { return cmp.Compare(-a, -b) }

// outranks reports whether x comes before y in that order.
func outranks(x, y float32) bool { return !(x <= y) && y == y }

// topK collects candidates until it has twice K, and then keeps the better half.
// The worst of those is a bar that most spans of a long row fail at a glance.
func (b builder) topK(o op.TopK) {
	x, values, indices, n := b.floats(b.In[0]), b.floats(b.Out[0]), b.ints(b.Out[1]), b.In[0].Shape.RowLength()
	if o.K <= fewRanks {
		b.eachRow(b.In[0].Rows, n, func(_, r int) { b.topFew(rowOf(values, r, o.K), rowOf(indices, r, o.K), rowOf(x, r, n)) })
		return
	}
	room := min(n, 2*o.K+16)
	candidates := b.workerScratch(room)
	b.eachRow(b.In[0].Rows, n, func(worker, r int) {
		row, kept := rowOf(x, r, n), view.As[int32](view.Bytes(candidates[worker]))[:0]
		prune := func() float32 {
			slices.SortFunc(kept, func(i, j int32) int { return cmp.Or(descending(row[i], row[j]), cmp.Compare(i, j)) })
			kept = kept[:o.K]
			return row[kept[o.K-1]]
		}
		for i := range room {
			kept = append(kept, int32(i))
		}
		bar := prune()
		for lo := room; lo < n; lo += searchSpan {
			span := row[lo:min(lo+searchSpan, n)]
			if !outranks(b.k.Max(span), bar) {
				continue
			}
			for i, e := range span {
				if outranks(e, bar) {
					if kept = append(kept, int32(lo+i)); len(kept) == room {
						bar = prune()
					}
				}
			}
		}
		if len(kept) > o.K {
			prune()
		}
		for rank, i := range kept {
			values[r*o.K+rank], indices[r*o.K+rank] = row[i], i
		}
	})
}

// topFew keeps the best so far in order, in its results.
func (b builder) topFew(values []float32, indices []int32, row []float32) {
	last := len(values) - 1
	insert := func(rank, i int) {
		for ; rank > 0 && outranks(row[i], values[rank-1]); rank-- {
			values[rank], indices[rank] = values[rank-1], indices[rank-1]
		}
		values[rank], indices[rank] = row[i], int32(i)
	}
	for i := range values {
		insert(i, i)
	}
	for lo := len(values); lo < len(row); lo += searchSpan {
		span := row[lo:min(lo+searchSpan, len(row))]
		if !outranks(b.k.Max(span), values[last]) {
			continue
		}
		for i, e := range span {
			if outranks(e, values[last]) {
				insert(last, lo+i)
			}
		}
	}
}
