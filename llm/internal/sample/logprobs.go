package sample

import (
	"sync/atomic"

	"github.com/heddle/heddle/llm/internal/step"
)

// A ring holds the rows of log-probabilities that the reader has yet to take. When it is full the
// generation stalls, so a slow reader costs no memory.
type ring struct {
	entries []step.LogProb
	width   int
	taken   atomic.Int64 // rows
}

// ringEntries is enough for a reader to be a hundred tokens late with twenty alternatives.
const ringEntries = 2048

// RingBytes returns what a sampler holds for so many alternatives.
func RingBytes(top int) int64 { return step.LogProbBytes * int64(max(ringEntries, 1+top)) }

func newRing(width int) *ring {
	return &ring{entries: make([]step.LogProb, max(ringEntries/width, 1)*width), width: width}
}

func (r *ring) rows() int { return len(r.entries) / r.width }

func (r *ring) row(i int) []step.LogProb { return r.entries[i%r.rows()*r.width:][:r.width] }

func (r *ring) hasRoomFor(i int) bool { return i-int(r.taken.Load()) < r.rows() }

// NextLogProbs calls read with the row of the next token, which must have been chosen, if
// log-probabilities were asked for. The reader's goroutine calls it, and must not keep the row.
func (s *Sampler) NextLogProbs(read func([]step.LogProb)) {
	if r := s.logProbs; r != nil {
		read(r.row(int(r.taken.Load())))
		r.taken.Add(1)
		s.wake()
	}
}
