package sample

import (
	"sync/atomic"

	"github.com/heddle/heddle/internal/sampling"
)

// A Scored is a token with the logarithm of its probability.
type Scored struct {
	ID      int32
	LogProb float32
}

// ScoredBytes is the size of a Scored.
const ScoredBytes = 8

// Score fills row with the chosen token and then the likeliest ones in descending order,
// as the log-softmax of the logits. There must be at least len(row)-1 logits, and no NaN.
func Score(row []Scored, logits []float32, chosen int32) {
	row[0] = Scored{chosen, logits[chosen]}
	if top, last := row[1:], len(row)-2; last >= 0 {
		for id, x := range logits {
			if id > last && x <= top[last].LogProb {
				continue
			}
			i := min(id, last)
			for ; i > 0 && x > top[i-1].LogProb; i-- {
				top[i] = top[i-1]
			}
			top[i] = Scored{int32(id), x}
		}
	}
	total := sampling.LogSumExp(logits)
	for i := range row {
		row[i].LogProb = float32(float64(row[i].LogProb) - total)
	}
}

// A ring holds the rows of [Score] that the reader has yet to take. When it is full the
// generation stalls, so a slow reader costs no memory.
type ring struct {
	entries []Scored
	width   int
	taken   atomic.Int64 // rows
}

// ringEntries is enough for a reader to be a hundred tokens late with twenty alternatives.
const ringEntries = 2048

// RingBytes returns what a sampler holds for so many alternatives.
func RingBytes(top int) int64 { return ScoredBytes * int64(max(ringEntries, 1+top)) }

func newRing(width int) *ring {
	return &ring{entries: make([]Scored, max(ringEntries/width, 1)*width), width: width}
}

func (r *ring) rows() int { return len(r.entries) / r.width }

func (r *ring) row(i int) []Scored { return r.entries[i%r.rows()*r.width:][:r.width] }

func (r *ring) hasRoomFor(i int) bool { return i-int(r.taken.Load()) < r.rows() }

// NextLogProbs calls read with the row of the next token, which must have been chosen, if
// log-probabilities were asked for. The reader's goroutine calls it, and must not keep the row.
func (s *Sampler) NextLogProbs(read func([]Scored)) {
	if r := s.logProbs; r != nil {
		read(r.row(int(r.taken.Load())))
		r.taken.Add(1)
		s.wake()
	}
}
