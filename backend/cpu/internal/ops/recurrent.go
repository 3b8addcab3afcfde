package ops

import (
	"github.com/heddle/heddle/backend/cpu/internal/step"
	"github.com/heddle/heddle/internal/op"
)

// A recurrence is the state of a recurrent op, and the segments of a run's tokens
// that each write one slot. A token is computed in the same way wherever it lies in
// its segment, so no result depends on how a sequence is cut into batches.
type recurrence struct {
	state           []float32
	slots, slotSize int
	from, to        []int32
	tokens          *op.Value
	segments        []interval
}

func (b builder) recurrence() *recurrence {
	state, from, to := b.In[0], b.In[len(b.In)-2], b.In[len(b.In)-1]
	return &recurrence{
		state: b.floats(state), slots: state.Shape[0], slotSize: state.Shape[1:].Elements(),
		from: b.ints(from), to: b.ints(to), tokens: to, segments: step.Scratch[interval](b.Builder, to.Shape[0]),
	}
}

// begin checks a run's slots and finds its segments. It returns the number of tokens.
func (r *recurrence) begin(counts []int) int {
	r.segments = r.segments[:0]
	to := r.to[:r.tokens.Size(0, counts)]
	for token, slot := range to {
		if step.Index(slot, r.slots); r.from[token] != op.Fresh {
			step.Index(r.from[token], r.slots)
		}
		if token == 0 || slot != to[token-1] {
			r.segments = append(r.segments, interval{lo: token})
		}
		r.segments[len(r.segments)-1].hi = token + 1
	}
	return len(to)
}

// stateBytes returns what the run's segments read and write of the state.
func (r *recurrence) stateBytes() int64 { return 2 * 4 * int64(len(r.segments)) * int64(r.slotSize) }

// resume returns some elements of the slot that a segment writes, having set them
// to those of the slot that it continues.
func (r *recurrence) resume(segment, elements interval) []float32 {
	from, to := int(r.from[segment.lo]), int(r.to[segment.lo])
	own := rowOf(r.state, to, r.slotSize)[elements.lo:elements.hi]
	if from == op.Fresh {
		clear(own)
	} else if from != to {
		copy(own, r.state[from*r.slotSize+elements.lo:])
	}
	return own
}

// work returns the Begin of a step that has some items for each segment. A token moves so many
// floats besides its state, and takes so many operations for each element of that.
func (r *recurrence) work(items, floats, operations int) func(counts []int) step.Work {
	return func(counts []int) step.Work {
		tokens := int64(r.begin(counts))
		return step.Work{Items: len(r.segments) * items, Bytes: r.stateBytes() + 4*tokens*int64(floats), Operations: tokens * int64(operations*r.slotSize)}
	}
}
