// Package sample holds what a generation's choices depend on: its draws, its penalties and
// bias, and its constraint's masks. The device makes the choice from those.
package sample

import (
	"context"
	"math/rand/v2"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/step"
)

// A Sampler is an engine's Sampler. All its methods but NextLogProbs are for the engine's goroutine.
type Sampler struct {
	*Group
	random rand.PCG // before the next token's draw
	chosen int      // tokens so far
	drafts []int32  // of the current step

	penalties penalties
	masks     *masks // nil without a constraint
	logProbs  *ring  // nil unless asked for
}

// New returns the sampler of a generation that follows prompt. The constraint may be nil.
// If it is not, it is run on a goroutine of its own until ctx ends.
func (g *Group) New(ctx context.Context, prompt []int32, seed uint64, c Constraint) *Sampler {
	s := &Sampler{Group: g, penalties: newPenalties(&g.params, prompt)}
	s.random.Seed(seed, 0)
	if c != nil {
		s.masks = g.startMasks(ctx, c)
	}
	if g.params.LogProbs {
		s.logProbs = newRing(1 + g.params.TopLogProbs)
	}
	return s
}

// Expect begins a step, and returns how many of its drafts the sampler can follow.
func (s *Sampler) Expect(drafts []int32) int {
	if s.drafts = drafts; s.logProbs != nil {
		s.drafts = drafts[:min(len(drafts), s.logProbs.rows()-1)]
	}
	if s.masks != nil {
		s.masks.expect(s.drafts)
	}
	return len(s.drafts)
}

// Settings returns how the step itself samples the token that is so far ahead; 0 is the next.
func (s *Sampler) Settings(ahead int) sampling.Settings {
	if s.needsPick(ahead) {
		return sampling.Settings{} // that token is not used, so ask for the cheapest
	}
	return s.settings(ahead)
}

// settings adds a token's draw, which depends only on the seed and on its index.
func (s *Sampler) settings(ahead int) sampling.Settings {
	const mantissa = 24
	random, settings := s.random, s.params.Settings
	for range ahead {
		random.Uint64()
	}
	settings[op.SampleDraw] = float32(random.Uint64()>>(64-mantissa)) / (1 << mantissa)
	return settings
}

func (s *Sampler) needsPick(ahead int) bool {
	return s.masks != nil || s.logProbs != nil || s.penalties.any() || s.forbidsEnds(ahead)
}

func (s *Sampler) forbidsEnds(ahead int) bool { return s.chosen+ahead < s.params.MinTokens }

// Ready reports whether a token's mask is computed, and its log-probabilities have room.
func (s *Sampler) Ready(ahead int) bool {
	return (s.masks == nil || s.masks.ready(ahead)) && (s.logProbs == nil || s.logProbs.hasRoomFor(s.chosen+ahead))
}

// Pick fills p for a token that is ready, unless its settings are all that it needs.
func (s *Sampler) Pick(ahead int, p *step.Pick) (needed bool, err error) {
	if !s.needsPick(ahead) {
		return false, nil
	}
	p.Settings, p.Editor, p.Ahead = s.settings(ahead), s, ahead
	if s.logProbs != nil {
		p.LogProbs = s.logProbs.row(s.chosen + ahead)
	}
	if s.masks != nil {
		p.Mask, err = s.masks.get(ahead)
	}
	return true, err
}

// AppendEdits adds the penalties and the bias that a token has if the drafts before it are accepted.
func (s *Sampler) AppendEdits(e *step.Edits, ahead int) {
	var forbidden []int32
	if s.forbidsEnds(ahead) {
		forbidden = s.params.Ends
	}
	for _, draft := range s.drafts[:ahead] {
		s.penalties.push(draft)
	}
	s.penalties.appendTo(e, forbidden)
	for range ahead {
		s.penalties.pop()
	}
}

// Accept records the token that was chosen, and reports whether it ends the text.
func (s *Sampler) Accept(id int32) (end bool) {
	s.random.Uint64()
	s.chosen++
	s.penalties.accept(id)
	if end = s.Ends(id); s.masks != nil && !end {
		s.masks.accept(id)
	}
	return end
}
