package speech

import (
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
)

// rules is a sampler that keeps a window's text in segments. As it accepts a token, it
// writes what may follow into that token's inputs, and the model masks its own logits by them.
type rules struct {
	*sample.Sampler
	model   *Transcriber
	options Options

	inputs   map[step.Input][]int32
	position int // of the latest token
	tokens   []int32
	latest   int32 // of the timestamps, counted from 0
}

// allow sets the rule for text, and a range of timestamps.
func (r *rules) allow(text step.TextRule, from, to int32) {
	r.inputs[step.Texts][r.position], r.inputs[step.TimesFrom][r.position], r.inputs[step.TimesTo][r.position] = text, from, to
}

func (r *rules) allowFirst() {
	if r.options.NoTimestamps {
		r.allow(step.OpeningText, 0, 0)
	} else {
		r.allow(step.NoText, 0, r.model.LatestStart+1)
	}
}

func (r *rules) Accept(id int32) (end bool) {
	first, all := r.model.FirstTimestamp, int32(r.model.Positions+1)
	afterText := len(r.tokens) > 0 && r.tokens[len(r.tokens)-1] < first
	if r.position, r.tokens = r.position+1, append(r.tokens, id); id >= first {
		r.latest = id - first
	}
	switch {
	case r.options.NoTimestamps, id >= first && !afterText: // a segment has opened
		r.allow(step.TextOrEnd, 0, 0)
	case id >= first: // it has closed, and another may open
		r.allow(step.EndOnly, r.latest, all)
	default:
		r.allow(step.TextOrEnd, r.latest+1, all)
	}
	return r.Sampler.Accept(id) || r.stuck()
}

// stuck reports a text so far past the threshold of a loop that it is not worth finishing.
func (r *rules) stuck() bool {
	const interval = 32 // tokens
	return !r.options.Unguarded && len(r.tokens)%interval == 0 && compression(r.model.text(r.tokens)) > 2*mostCompression
}
