package ops

import (
	"math"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

// stagedTokens pass through a worker's scratch together. Their values lie far apart,
// and a copy waits for many of them at once, where the kernel would for each.
const stagedTokens = 16

// gatedDelta keeps a head of a slot as [valueSize/width][keySize][width]. Columns
// are independent, so an item is one such panel for one segment, and it stays in
// the L1 cache for all the segment's tokens.
func (b builder) gatedDelta(o op.GatedDelta) {
	r, s := b.recurrence(), o.Sizes(b.In[0].Shape, b.In[1].Shape)
	pair := b.normalizeQK(s, o.Epsilon)
	x, out := matrix(b.floats(b.In[1]), b.In[1].Shape[1]), matrix(b.floats(b.Out[0]), s.Heads*s.ValueSize)
	decays, rates := b.floats(b.In[2]), b.floats(b.In[3])
	width := b.k.DeltaWidth()
	panels, staged := step.Ceil(s.ValueSize, width), b.workerScratch(stagedTokens*(width+1))
	b.Add(step.Step{
		Name: b.name, Begin: r.work(s.Heads*panels, 2*out.Stride, 7),
		Task: func(worker, item int) {
			segment, head, own := r.segments[item/panels/s.Heads], item/panels%s.Heads, part(item%panels, s.ValueSize, width)
			column, n := head*s.ValueSize+own.lo, own.len()
			state := r.resume(segment, interval{column * s.KeySize, (column + n) * s.KeySize})
			values := matrix(staged[worker][stagedTokens:], n)
			for first := segment.lo; first < segment.hi; first += stagedTokens {
				fades := staged[worker][:min(stagedTokens, segment.hi-first)]
				for i := range fades {
					fades[i] = decays[(first+i)*s.Heads+head]
				}
				b.k.Unary(op.Exp, fades, fades)
				b.k.Copy(values, x.From(first, 2*s.KeyHeads*s.KeySize+column), len(fades), n)
				for i, fade := range fades {
					query, key, overlap := pair(first+i, head%s.KeyHeads)
					b.k.Delta(state, values.Row(i, n), query, key, fade, rates[(first+i)*s.Heads+head], *overlap)
				}
				b.k.Copy(out.From(first, column), values, len(fades), n)
			}
		},
	})
}

// normalizeQK adds the step that normalizes the queries and keys, and returns where
// it leaves each pair and their product. A key head's tokens lie in a row.
func (b builder) normalizeQK(s op.DeltaSizes, epsilon float32) func(token, keyHead int) (query, key []float32, overlap *float32) {
	rows, size := b.In[1], s.KeySize
	x, tokens := matrix(b.floats(rows), rows.Shape[1]), rows.Shape[0]
	pairs, overlaps := b.scratch(s.KeyHeads*tokens*2*size), b.scratch(s.KeyHeads*tokens)
	pair := func(token, keyHead int) (query, key []float32, overlap *float32) {
		i := keyHead*tokens + token
		return rowOf(pairs, 2*i, size), rowOf(pairs, 2*i+1, size), &overlaps[i]
	}
	// InverseStdDev divides by the root of a mean, which is √size less than that of a sum.
	normalize := func(dst, x []float32, scale float32) {
		b.k.Scale(dst, x, scale*b.k.InverseStdDev(x, 0, epsilon/float32(size)))
	}
	root := float32(math.Sqrt(float64(size)))
	b.name += " norms"
	b.eachRow(func(counts []int) int { return rows.Size(0, counts) * s.KeyHeads }, 2*size, func(_, row int) {
		token, head := row/s.KeyHeads, row%s.KeyHeads
		query, key, overlap := pair(token, head)
		normalize(query, x.From(token, head*size).Row(0, size), 1/float32(size))
		normalize(key, x.From(token, (s.KeyHeads+head)*size).Row(0, size), 1/root)
		*overlap = b.k.Dot(query, key)
	})
	return pair
}
