package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/backend/cpu/internal/vec"
	"github.com/heddle/heddle/internal/op"
)

const (
	// convChannels is the width of an item of a short convolution: enough of each
	// row to prefetch, and few enough that the taps stay in the L1 cache.
	convChannels = 1024

	// convTokens is its height. Only a segment's first item then meets the state.
	convTokens = 4 * op.MaxTaps
)

// A shortConv keeps a slot as [channels/convChannels][earlier][convChannels].
type shortConv struct {
	*recurrence
	k               *vec.Kernels
	silu            bool
	earlier         int // taps before a token's own
	x, filters, out vec.Matrix
	joined          [][]float32 // for each worker: the state, followed by the first tokens
}

func (b builder) shortConv(o op.ShortConv) {
	weight := b.In[2]
	channels, earlier := weight.Shape[0], weight.Shape[1]-1
	filters := b.packedFilters(newFilters(b.k, shortFilters(weight.Shape), channels), weight)
	c := &shortConv{
		b.recurrence(), b.k, o.SiLU, earlier,
		matrix(b.floats(b.In[1]), channels), matrix(filters, channels), matrix(b.floats(b.Out[0]), channels),
		b.workerScratch(2 * earlier * min(channels, convChannels)),
	}
	type piece struct{ segment, tokens interval }
	pieces, blocks := step.Scratch[piece](b.Builder, b.In[1].Shape[0]), step.Ceil(channels, convChannels)
	b.Add(step.Step{
		Name: b.name,
		Begin: func(counts []int) step.Work {
			elements := int64(c.begin(counts) * channels)
			pieces = pieces[:0]
			for _, s := range c.segments {
				for first := s.lo; first < s.hi; first += convTokens {
					pieces = append(pieces, piece{s, interval{first, first + convTokens}.within(s)})
				}
			}
			return step.Work{Items: len(pieces) * blocks, Bytes: c.stateBytes() + 2*4*elements, Operations: 2 * elements * int64(earlier+1)}
		},
		Task: func(worker, item int) {
			p, own := pieces[item/blocks], part(item%blocks, channels, convChannels)
			if p.tokens.lo == p.segment.lo {
				p.tokens.lo = c.join(c.joined[worker], p.segment, own)
			}
			for token := p.tokens.lo; token < p.tokens.hi; token++ {
				c.convolve(token, c.x.From(token-earlier, own.lo), own)
			}
		},
	})
}

// join computes those of a segment's tokens that reach into the state, and leaves
// the segment's last rows there. It returns the next token.
func (c *shortConv) join(scratch []float32, segment, channels interval) int {
	n, first := channels.len(), min(c.earlier, segment.len())
	state, seam := c.resume(segment, interval{channels.lo * c.earlier, channels.hi * c.earlier}), matrix(scratch, n)
	copy(seam.Data, state)
	c.k.Copy(seam.From(c.earlier, 0), c.x.From(segment.lo, channels.lo), first, n)
	for i := range first {
		c.convolve(segment.lo+i, seam.From(i, 0), channels)
	}
	last := seam.From(first, 0)
	if first < segment.len() {
		last = c.x.From(segment.hi-c.earlier, channels.lo)
	}
	c.k.Copy(matrix(state, n), last, c.earlier, n)
	return segment.lo + first
}

// convolve computes some channels of a token from the rows under its taps.
func (c *shortConv) convolve(token int, rows vec.Matrix, channels interval) {
	y := c.out.From(token, channels.lo).Row(0, channels.len())
	c.k.Slide(y, 1, &vec.Window{
		Kind: vec.WindowWeighted, Rows: c.earlier + 1, Columns: 1, Channels: len(y),
		Taps: vec.Pixels{Data: rows.Data, RowStep: rows.Stride}, Weights: c.filters.From(0, channels.lo),
	})
	if c.silu {
		c.k.Unary(op.SiLU, y, y)
	}
}
