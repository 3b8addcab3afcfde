// Package sample chooses a generation's tokens. It gives the device its settings, and
// picks on the host when the choice needs more than the Sample op offers: penalties, a
// bias, a constraint or log-probabilities.
package sample

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
)

// A Sampler holds what one generation's choices depend on. It is an engine's Sampler, and
// all its methods but NextLogProbs are for the engine's goroutine.
type Sampler struct {
	*Group
	random rand.PCG // before the next token's draw
	chosen int      // tokens so far
	// history is kept for the repeat penalty, and counts for the other two.
	history  []int32
	counts   map[int32]int32
	mask     *mask // nil without a constraint
	logProbs *ring // nil unless asked for
}

// New returns the sampler of a generation that follows prompt. The constraint may be nil.
// If it is not, it is run on a goroutine of its own until ctx ends.
func (g *Group) New(ctx context.Context, prompt []int32, seed uint64, c Constraint) *Sampler {
	s, p := &Sampler{Group: g}, &g.params
	s.random.Seed(seed, 0)
	if p.RepeatPenalty != 0 && p.RepeatPenalty != 1 {
		recent := prompt[max(0, len(prompt)-p.RepeatLastN):]
		s.history = append(make([]int32, 0, len(recent)+defaultRepeatLastN), recent...)
	}
	if p.FrequencyPenalty != 0 || p.PresencePenalty != 0 {
		s.counts = map[int32]int32{}
	}
	if c != nil {
		s.mask = g.startMask(ctx, c)
	}
	if p.LogProbs {
		s.logProbs = newRing(1 + p.TopLogProbs)
	}
	return s
}

// Settings returns the device's settings for the token that is so far ahead; 0 is the next.
// A token's draw depends only on the seed and on its index.
func (s *Sampler) Settings(ahead int) sampling.Settings {
	if s.onHost(ahead) {
		return sampling.Settings{} // the device's token is not used, so ask for the cheapest
	}
	return s.settings(ahead)
}

func (s *Sampler) settings(ahead int) sampling.Settings {
	const mantissa = 24
	random, settings := s.random, s.params.Settings
	for range ahead {
		random.Uint64()
	}
	settings[op.SampleDraw] = float32(random.Uint64()>>(64-mantissa)) / (1 << mantissa)
	return settings
}

// NeedsLogits reports whether the next token must come from Pick.
func (s *Sampler) NeedsLogits() bool { return s.onHost(0) }

func (s *Sampler) onHost(ahead int) bool {
	return s.mask != nil || s.logProbs != nil || s.history != nil || s.counts != nil ||
		len(s.params.Bias) > 0 || s.chosen+ahead < s.params.MinTokens
}

// Ready reports whether the next token's mask is computed, and its log-probabilities have room.
func (s *Sampler) Ready() bool {
	return (s.mask == nil || s.mask.ready.Load()) && (s.logProbs == nil || s.logProbs.hasRoomFor(s.chosen))
}

// A Workspace is scratch memory for one goroutine, which any number of samplers can share.
type Workspace struct {
	logits  []float32
	sampler *sampling.Sampler
}

// NewWorkspace returns a Workspace for rows of up to vocabulary logits.
func NewWorkspace(vocabulary int) *Workspace {
	return &Workspace{make([]float32, vocabulary), sampling.New(vocabulary)}
}

var minusInf = float32(math.Inf(-1))

// Pick chooses the next token, once the sampler is ready. It does not change logits.
func (s *Sampler) Pick(logits []float32) (int32, error) {
	adjusted := s.workspace.logits[:len(logits)]
	copy(adjusted, logits)
	s.penalize(adjusted, logits)
	if s.chosen < s.params.MinTokens {
		for _, id := range s.params.Ends {
			adjusted[id] = minusInf
		}
	}
	if m := s.mask; m != nil && m.err != nil {
		return 0, m.err
	} else if m != nil && m.allowed != nil {
		forbid(adjusted, m.allowed)
	}
	id := s.workspace.sampler.Sample(adjusted, s.settings(0))
	if id < 0 {
		return 0, errors.New("no token is possible: each is forbidden, or a penalty or a bias overflows")
	}
	if s.logProbs != nil {
		Score(s.logProbs.row(s.chosen), logits, id)
	}
	return id, nil
}

func (s *Sampler) penalize(adjusted, logits []float32) {
	p := &s.params
	// Reading from the original penalizes a token once, however often it recurs.
	for _, id := range s.history[max(0, len(s.history)-p.RepeatLastN):] {
		if x := logits[id]; x > 0 {
			adjusted[id] = x / p.RepeatPenalty
		} else {
			adjusted[id] = x * p.RepeatPenalty
		}
	}
	for id, count := range s.counts {
		adjusted[id] -= float32(count)*p.FrequencyPenalty + p.PresencePenalty
	}
	for id, bias := range p.Bias {
		adjusted[id] += bias
	}
}

// forbid sets the logits outside the set to -Inf. A model may have more logits than tokens.
func forbid(logits []float32, allowed []uint64) {
	for start := 0; start < len(logits); start += 64 {
		block := logits[start:min(start+64, len(logits))]
		if start/64 >= len(allowed) || allowed[start/64] == 0 {
			for i := range block {
				block[i] = minusInf
			}
			continue
		}
		for out := ^allowed[start/64] & (1<<len(block) - 1); out != 0; out &= out - 1 {
			block[bits.TrailingZeros64(out)] = minusInf
		}
	}
}

// Accept records the token that was chosen, by Pick or by the device, and reports whether it
// ends the text.
func (s *Sampler) Accept(id int32) (end bool) {
	s.random.Uint64()
	s.chosen++
	if s.history != nil {
		if stale := len(s.history) - s.params.RepeatLastN; stale > 0 && len(s.history) == cap(s.history) {
			s.history = append(s.history[:0], s.history[stale:]...)
		}
		s.history = append(s.history, id)
	}
	if s.counts != nil {
		s.counts[id]++
	}
	if end = s.Ends(id); s.mask != nil && !end {
		s.mask.advance(id)
	}
	return end
}
