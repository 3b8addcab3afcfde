package ops

import (
	"math"

	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

const (
	// stagedTokens pass through a worker's scratch together. Their rows lie far
	// apart, and a copy waits for many of them at once, where a kernel would for each.
	stagedTokens = 16

	// convChannels is the width of an item of a short convolution: a kilobyte of each row.
	convChannels = 256
)

// A recurrence is the state of a recurrent op, and the stretches of a run's tokens
// that each write one slot. Every part of a slot goes through its stretch's tokens
// one by one, so no result depends on how a sequence is cut into batches.
type recurrence struct {
	state           []float32
	slots, slotSize int
	from, to        []int32
	tokens          *op.Value
	stretches       []interval
}

func (b builder) recurrence() *recurrence {
	state, from, to := b.In[0], b.In[len(b.In)-2], b.In[len(b.In)-1]
	return &recurrence{
		state: b.floats(state), slots: state.Shape[0], slotSize: state.Shape[1:].Elements(),
		from: b.ints(from), to: b.ints(to), tokens: to, stretches: step.Scratch[interval](b.Builder, to.Shape[0]),
	}
}

// begin checks a run's slots and finds its stretches. It returns the number of tokens.
func (r *recurrence) begin(counts []int) int {
	r.stretches = r.stretches[:0]
	to := r.to[:r.tokens.Size(0, counts)]
	for token, slot := range to {
		if step.Index(slot, r.slots); r.from[token] != op.Fresh {
			step.Index(r.from[token], r.slots)
		}
		if token == 0 || slot != to[token-1] {
			r.stretches = append(r.stretches, interval{lo: token})
		}
		r.stretches[len(r.stretches)-1].hi = token + 1
	}
	return len(to)
}

// stateBytes returns what the run's stretches read and write of the state.
func (r *recurrence) stateBytes() int64 { return 2 * 4 * int64(len(r.stretches)) * int64(r.slotSize) }

// resume returns some elements of the slot that a stretch writes, having set them
// to those of the slot that it continues.
func (r *recurrence) resume(stretch, elements interval) []float32 {
	from, to := int(r.from[stretch.lo]), int(r.to[stretch.lo])
	own := rowOf(r.state, to, r.slotSize)[elements.lo:elements.hi]
	if from == op.Fresh {
		clear(own)
	} else if from != to {
		copy(own, r.state[from*r.slotSize+elements.lo:])
	}
	return own
}

// shortConv keeps a slot as [channels/convChannels][taps-1][convChannels], and an
// item is one such block for one stretch.
func (b builder) shortConv(o op.ShortConv) {
	r, weight := b.recurrence(), b.In[2]
	channels, earlier := weight.Shape[0], weight.Shape[1]-1
	filters := matrix(b.packedFilters(newFilters(b.k, shortFilters(weight.Shape), channels, 0), weight), channels)
	x, out := matrix(b.floats(b.In[1]), channels), matrix(b.floats(b.Out[0]), channels)
	blocks := step.Ceil(channels, convChannels)
	inputs, results := b.workerScratch((earlier+stagedTokens)*convChannels), b.workerScratch(stagedTokens*convChannels)
	b.Add(step.Step{
		Name: b.name,
		Begin: func(counts []int) step.Work {
			elements := int64(r.begin(counts) * channels)
			return step.Work{Items: len(r.stretches) * blocks, Bytes: r.stateBytes() + 2*4*elements, Operations: 2 * elements * int64(earlier+1)}
		},
		Task: func(worker, item int) {
			stretch, own := r.stretches[item/blocks], part(item%blocks, channels, convChannels)
			n := own.len()
			state, rows := r.resume(stretch, interval{own.lo * earlier, own.hi * earlier}), matrix(inputs[worker], n)
			window := vec.Window{
				Rows: earlier + 1, Columns: 1, Channels: n,
				Taps: vec.Pixels{Data: rows.Data, RowStep: n}, Step: n, Weights: filters.From(0, own.lo),
			}
			for token := stretch.lo; token < stretch.hi; token += stagedTokens {
				tokens := min(stagedTokens, stretch.hi-token)
				y := results[worker][:tokens*n]
				copy(rows.Data, state)
				b.k.Copy(rows.From(earlier, 0), x.From(token, own.lo), tokens, n)
				copy(state, rows.Data[len(y):])
				if b.k.Slide(y, tokens, &window); o.SiLU {
					b.k.Unary(op.SiLU, y, y)
				}
				b.k.Copy(out.From(token, own.lo), matrix(y, n), tokens, n)
			}
		},
	})
}

// gatedDelta keeps a head of a slot as [valueSize/width][keySize][width]. Columns
// are independent, so an item is one such panel for one stretch, and it stays in
// the first-level cache for all the stretch's tokens.
func (b builder) gatedDelta(o op.GatedDelta) {
	r, s := b.recurrence(), o.Sizes(b.In[0].Shape, b.In[1].Shape)
	probe := b.deltaProbes(s, o.Epsilon)
	x, out := matrix(b.floats(b.In[1]), b.In[1].Shape[1]), matrix(b.floats(b.Out[0]), s.Heads*s.ValueSize)
	decays, rates := b.floats(b.In[2]), b.floats(b.In[3])
	width := b.k.DeltaWidth()
	panels, staged := step.Ceil(s.ValueSize, width), b.workerScratch(stagedTokens*(width+1))
	b.Add(step.Step{
		Name: b.name,
		Begin: func(counts []int) step.Work {
			tokens := int64(r.begin(counts))
			return step.Work{
				Items: len(r.stretches) * s.Heads * panels,
				Bytes: r.stateBytes() + 2*4*tokens*int64(out.Stride), Operations: 7 * tokens * int64(r.slotSize),
			}
		},
		Task: func(worker, item int) {
			stretch, head, own := r.stretches[item/panels/s.Heads], item/panels%s.Heads, part(item%panels, s.ValueSize, width)
			column, n := head*s.ValueSize+own.lo, own.len()
			state := r.resume(stretch, interval{column * s.KeySize, (column + n) * s.KeySize})
			values := matrix(staged[worker][stagedTokens:], n)
			for first := stretch.lo; first < stretch.hi; first += stagedTokens {
				fades := staged[worker][:min(stagedTokens, stretch.hi-first)]
				for i := range fades {
					fades[i] = decays[(first+i)*s.Heads+head]
				}
				b.k.Unary(op.Exp, fades, fades)
				b.k.Copy(values, x.From(first, 2*s.KeyHeads*s.KeySize+column), len(fades), n)
				for i, fade := range fades {
					query, key, overlap := probe(first+i, head%s.KeyHeads)
					b.k.Delta(state, values.Row(i, n), query, key, fade, rates[(first+i)*s.Heads+head], *overlap)
				}
				b.k.Copy(out.From(first, column), values, len(fades), n)
			}
		},
	})
}

// deltaProbes adds the step that normalizes the queries and keys, and returns where
// it leaves each pair and their product. A key head's tokens lie in a row.
func (b builder) deltaProbes(s op.DeltaSizes, epsilon float32) func(token, keyHead int) (query, key []float32, overlap *float32) {
	rows, size := b.In[1], s.KeySize
	x, tokens := matrix(b.floats(rows), rows.Shape[1]), rows.Shape[0]
	pairs, overlaps := b.scratch(s.KeyHeads*tokens*2*size), b.scratch(s.KeyHeads*tokens)
	probe := func(token, keyHead int) (query, key []float32, overlap *float32) {
		i := keyHead*tokens + token
		return rowOf(pairs, 2*i, size), rowOf(pairs, 2*i+1, size), &overlaps[i]
	}
	// InverseSpread divides by the root of a mean, which is √size less than that of a sum.
	normalize := func(dst, x []float32, scale float32) {
		b.k.Scale(dst, x, scale*b.k.InverseSpread(x, 0, epsilon/float32(size)))
	}
	root := float32(math.Sqrt(float64(size)))
	b.name += " norms"
	b.eachRow(func(counts []int) int { return rows.Size(0, counts) * s.KeyHeads }, 2*size, func(_, row int) {
		token, head := row/s.KeyHeads, row%s.KeyHeads
		query, key, overlap := probe(token, head)
		normalize(query, x.From(token, head*size).Row(0, size), 1/float32(size))
		normalize(key, x.From(token, (s.KeyHeads+head)*size).Row(0, size), 1/root)
		*overlap = b.k.Dot(query, key)
	})
	return probe
}
