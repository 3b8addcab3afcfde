// Package sample chooses a generation's next token on the host, when the choice
// needs more than the Sample op offers: penalties, a bias or a constraint.
package sample

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/bits"

	"github.com/heddle/heddle/internal/sampling"
)

// Params shape the choice. Each zero value turns its step off.
type Params struct {
	// Temperature (0 is greedy), TopP, MinP and TopK are those of the Sample op.
	Temperature, TopP, MinP float32
	TopK                    int
	// RepeatPenalty divides the positive logits, and multiplies the negative
	// ones, of the last RepeatLastN tokens (64 if 0), the prompt's included.
	RepeatPenalty float32
	RepeatLastN   int
	// FrequencyPenalty is subtracted for each time that a token was generated,
	// and PresencePenalty if it ever was.
	FrequencyPenalty, PresencePenalty float32
	// Bias is added to logits. -Inf forbids a token.
	Bias map[int32]float32
}

const defaultRepeatLastN = 64

// A Constraint limits which tokens may come next.
type Constraint interface {
	// Allowed returns a set with bit id%64 of word id/64 for each token, or nil
	// if all are allowed. The set is good until the next call of either method.
	Allowed() ([]uint64, error)
	Accept(id int32)
}

// A Sampler holds what one generation's choices depend on.
type Sampler struct {
	params     Params
	constraint Constraint
	// history is kept for the repeat penalty, and counts for the other two.
	history []int32
	counts  map[int32]int32
}

// New returns the sampler of a generation that follows prompt. The constraint may be nil.
func New(p Params, vocabulary int, prompt []int32, c Constraint) (*Sampler, error) {
	if err := p.check(vocabulary); err != nil {
		return nil, err
	}
	if p.RepeatLastN == 0 {
		p.RepeatLastN = defaultRepeatLastN
	}
	p.Bias = maps.Clone(p.Bias) // a step may still be reading it when the caller has moved on
	s := &Sampler{params: p, constraint: c}
	if p.RepeatPenalty != 0 && p.RepeatPenalty != 1 {
		recent := prompt[max(0, len(prompt)-p.RepeatLastN):]
		s.history = append(make([]int32, 0, len(recent)+defaultRepeatLastN), recent...)
	}
	if p.FrequencyPenalty != 0 || p.PresencePenalty != 0 {
		s.counts = map[int32]int32{}
	}
	return s, nil
}

func (p *Params) check(vocabulary int) error {
	const most = math.MaxFloat32
	for _, r := range []struct {
		name             string
		value, low, high float32
		want             string
	}{
		{"temperature", p.Temperature, 0, most, "0 or more"},
		{"top-k", float32(p.TopK), 0, most, "0 or more"},
		{"top-p", p.TopP, 0, 1, "between 0 and 1"},
		{"min-p", p.MinP, 0, 1, "between 0 and 1"},
		{"the repeat penalty", p.RepeatPenalty, 0, most, "0 or more"},
		{"the repeat window", float32(p.RepeatLastN), 0, most, "0 or more"},
		{"the frequency penalty", p.FrequencyPenalty, -most, most, "finite"},
		{"the presence penalty", p.PresencePenalty, -most, most, "finite"},
	} {
		if !(r.low <= r.value && r.value <= r.high) {
			return fmt.Errorf("%s is %v, but must be %s", r.name, r.value, r.want)
		}
	}
	for id, bias := range p.Bias {
		if id < 0 || int(id) >= vocabulary {
			return fmt.Errorf("the bias names token %d, outside the vocabulary of %d", id, vocabulary)
		}
		if !(bias <= most) {
			return fmt.Errorf("the bias of token %d is %v", id, bias)
		}
	}
	return nil
}

// NeedsLogits reports whether Pick may differ from the Sample op.
func (s *Sampler) NeedsLogits() bool {
	return s.constraint != nil || s.history != nil || s.counts != nil || len(s.params.Bias) > 0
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

// Pick chooses the next token with a draw that is uniform in [0, 1). It changes
// neither logits nor s.
func (s *Sampler) Pick(w *Workspace, logits []float32, draw float32) (int32, error) {
	adjusted := w.logits[:len(logits)]
	copy(adjusted, logits)
	s.penalize(adjusted, logits)
	if s.constraint != nil {
		allowed, err := s.constraint.Allowed()
		if err != nil {
			return 0, err
		}
		if allowed != nil {
			forbid(adjusted, allowed)
		}
	}
	p := &s.params
	id := w.sampler.Sample(adjusted, sampling.Settings{
		Temperature: p.Temperature, TopK: float32(p.TopK), TopP: p.TopP, MinP: p.MinP, Draw: draw,
	})
	if !(adjusted[id] > minusInf) {
		return 0, errors.New("no token is possible: each is forbidden or has no finite logit")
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

// Accept records the token that was chosen, by Pick or otherwise.
func (s *Sampler) Accept(id int32) {
	if s.history != nil {
		if stale := len(s.history) - s.params.RepeatLastN; stale > 0 && len(s.history) == cap(s.history) {
			s.history = append(s.history[:0], s.history[stale:]...)
		}
		s.history = append(s.history, id)
	}
	if s.counts != nil {
		s.counts[id]++
	}
	if s.constraint != nil {
		s.constraint.Accept(id)
	}
}
