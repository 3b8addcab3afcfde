package engine

import (
	"time"

	"github.com/heddle/heddle/internal/sampling"
)

// A Sampler chooses the tokens of one sequence.
type Sampler interface {
	// Settings say how the network samples the token that is so far ahead; 0 is the next.
	Settings(ahead int) sampling.Settings
	// NeedsLogits reports whether the next token must come from Pick instead.
	NeedsLogits() bool
	// Ready reports whether Pick can be called. While it cannot, the sequence is
	// stalled and the others go on. The sampler ends that with [Engine.Wake].
	Ready() bool
	Pick(logits []float32) (int32, error)
	// Accept takes note of the token chosen, and reports whether it ends the text.
	Accept(token int32) (end bool)
}

// settingsAt returns how to sample the logits at a position. Rows that need no token are
// sampled greedily anyway, because the Sample op also checks that they are finite.
func (s *Sequence) settingsAt(position int) sampling.Settings {
	if ahead := position - (s.length - 1); ahead >= 0 && s.request.Sampler != nil {
		return s.request.Sampler.Settings(ahead)
	}
	return sampling.Settings{}
}

// sample chooses a sequence's next token from a row of logits. If the sampler is not ready,
// the sequence stalls and keeps a copy of the row.
func (e *Engine) sample(s *Sequence, row int) error {
	if !s.request.Sampler.NeedsLogits() {
		e.extend(s, e.network.Sampled()[row])
		return nil
	}
	logits, err := e.network.Logits(row)
	if err != nil {
		return err
	}
	if s.request.Sampler.Ready() {
		return e.pick(s, logits)
	}
	if last := len(e.spareRows) - 1; last >= 0 {
		s.logits, e.spareRows = e.spareRows[last], e.spareRows[:last]
	}
	s.logits, s.stalledAt = append(s.logits[:0], logits...), time.Now()
	return nil
}

// resume picks the token of a stalled sequence, if its sampler has become ready.
func (e *Engine) resume(s *Sequence) error {
	if !s.stalled() || !s.request.Sampler.Ready() {
		return nil
	}
	defer e.unstall(s)
	return e.pick(s, s.logits)
}

func (e *Engine) unstall(s *Sequence) {
	if s.stalled() {
		e.spareRows, s.logits = append(e.spareRows, s.logits), nil
	}
}

func (e *Engine) pick(s *Sequence, logits []float32) error {
	token, err := s.request.Sampler.Pick(logits)
	if err == nil {
		e.extend(s, token)
	}
	return err
}

func (s *Sequence) stalled() bool { return s.logits != nil }
