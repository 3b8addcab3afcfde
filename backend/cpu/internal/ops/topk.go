package ops

import (
	"math"
	"slices"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

const (
	// fewRanks is the greatest K for which inserting each candidate in its place beats
	// sorting many at once. Routers choose no more experts than that.
	fewRanks = 16

	// From manyRanks on, sorting by bytes beats sorting by comparisons.
	manyRanks = 96
)

// outranks reports whether x comes before y, with NaN first and then numbers from the greatest down.
func outranks(x, y float32) bool { return !(x <= y) && y == y }

// A rank orders elements in that way, and equal ones by their indices, which are its low half.
type rank uint64

func rankOf(x float32, index int) rank {
	bits := math.Float32bits(x + 0) // which is never -0
	order := bits ^ uint32(^(int32(bits)>>31))>>1
	if x != x {
		order = 0
	}
	return rank(order)<<32 | rank(index)
}

func (r rank) index() int32 { return int32(r) }

// topK keeps candidates, and with them a bar that most spans of a long row fail at a glance.
func (b builder) topK(o op.TopK) {
	x, values, indices, n := b.floats(b.In[0]), b.floats(b.Out[0]), b.ints(b.Out[1]), b.In[0].Shape.RowLength()
	room := min(n, 2*o.K+16)
	scratch := step.WorkerScratch[rank](b.Builder, 2*room)
	b.eachRow(b.In[0].Rows, n, func(worker, r int) {
		row, best := rowOf(x, r, n), scratch[worker][:o.K]
		if o.K <= fewRanks {
			b.topFew(best, row)
		} else {
			b.topMany(o.K, scratch[worker][:room], scratch[worker][room:], row)
		}
		for i, one := range best {
			values[r*o.K+i], indices[r*o.K+i] = row[one.index()], one.index()
		}
	})
}

// topFew keeps the best so far in order. The first few elements mostly get in, so they are not tested.
func (b builder) topFew(best []rank, row []float32) {
	insert := func(r rank) {
		for i, other := range best {
			best[i], r = min(other, r), max(other, r)
		}
	}
	for i := range best {
		best[i] = math.MaxUint64
	}
	first := min(len(row), 4*len(best))
	for i, e := range row[:first] {
		insert(rankOf(e, i))
	}
	bar := row[best[len(best)-1].index()]
	for lo := first; lo < len(row); lo += searchSpan {
		if span := row[lo:min(lo+searchSpan, len(row))]; outranks(b.k.Max(span), bar) {
			for i, e := range span {
				if outranks(e, bar) {
					insert(rankOf(e, lo+i))
					bar = row[best[len(best)-1].index()]
				}
			}
		}
	}
}

// topMany collects candidates until kept is full, and then goes on with the best k.
func (b builder) topMany(k int, kept, spare []rank, row []float32) {
	room := len(kept)
	for i := range kept {
		kept[i] = rankOf(row[i], i)
	}
	prune := func() float32 {
		sortRanks(kept, spare)
		kept = kept[:k]
		return row[kept[k-1].index()]
	}
	bar := prune()
	for lo := room; lo < len(row); lo += searchSpan {
		if span := row[lo:min(lo+searchSpan, len(row))]; outranks(b.k.Max(span), bar) {
			for i, e := range span {
				if outranks(e, bar) {
					if kept = append(kept, rankOf(e, lo+i)); len(kept) == room {
						bar = prune()
					}
				}
			}
		}
	}
	if len(kept) > k {
		prune()
	}
}

// sortRanks sorts ranks among which equal elements are in the order of their indices already.
func sortRanks(ranks, spare []rank) {
	if len(ranks) < manyRanks {
		slices.Sort(ranks)
		return
	}
	for shift := 32; shift < 64; shift += 8 {
		var next [256]uint32
		for _, r := range ranks {
			next[uint8(r>>shift)]++
		}
		place := uint32(0)
		for i, count := range next {
			next[i], place = place, place+count
		}
		for _, r := range ranks {
			spare[next[uint8(r>>shift)]] = r
			next[uint8(r>>shift)]++
		}
		ranks, spare = spare[:len(ranks)], ranks
	}
}
