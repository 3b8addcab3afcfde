package sample

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
)

// Params shape the choice. Each zero value turns its step off.
type Params struct {
	Settings sampling.Settings // the sampler adds the draw
	// RepeatPenalty divides the positive logits, and multiplies the negative ones, of
	// the last RepeatLastN tokens, the prompt's included: 64 if it is 0, and all if less.
	RepeatPenalty float32
	RepeatLastN   int
	// FrequencyPenalty is subtracted for each time that a token was generated,
	// and PresencePenalty if it ever was.
	FrequencyPenalty, PresencePenalty float32
	// Bias is added to logits. -Inf forbids a token.
	Bias map[int32]float32

	// Ends are the tokens that end the text. They are forbidden among the first MinTokens.
	Ends      []int32
	MinTokens int

	LogProbs    bool // keep each token's log-probability
	TopLogProbs int  // and those of this many of the likeliest
}

const defaultRepeatLastN = 64

// A Group is what the samplers of one call share.
type Group struct {
	params Params
	wake   func()
	// masking has an element for each mask that is being computed, so that a call with
	// many costly ones leaves processors to the model.
	masking chan struct{}
}

// NewGroup checks the parameters and copies them, since a step may still be reading them
// when the caller has moved on. A sampler calls wake when it has become ready.
func NewGroup(p Params, vocabulary int, wake func()) (*Group, error) {
	if err := p.check(vocabulary); err != nil {
		return nil, err
	}
	if p.RepeatLastN == 0 {
		p.RepeatLastN = defaultRepeatLastN
	} else if p.RepeatLastN < 0 {
		p.RepeatLastN = math.MaxInt
	}
	p.Bias, p.Ends = maps.Clone(p.Bias), slices.Compact(slices.Sorted(slices.Values(p.Ends)))
	return &Group{p, wake, make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}, nil
}

// Ends reports whether a token ends the text.
func (g *Group) Ends(id int32) bool {
	_, found := slices.BinarySearch(g.params.Ends, id)
	return found
}

func (p *Params) check(vocabulary int) error {
	const most = math.MaxFloat32
	for _, r := range []struct {
		name             string
		value, low, high float32
		want             string
	}{
		{"temperature", p.Settings[op.SampleTemperature], 0, most, "0 or more"},
		{"top-k", p.Settings[op.SampleTopK], 0, most, "0 or more"},
		{"top-p", p.Settings[op.SampleTopP], 0, 1, "between 0 and 1"},
		{"min-p", p.Settings[op.SampleMinP], 0, 1, "between 0 and 1"},
		{"the repeat penalty", p.RepeatPenalty, 0, most, "0 or more"},
		{"the least number of tokens", float32(p.MinTokens), 0, most, "0 or more"},
		{"the frequency penalty", p.FrequencyPenalty, -most, most, "finite"},
		{"the presence penalty", p.PresencePenalty, -most, most, "finite"},
	} {
		if !(r.low <= r.value && r.value <= r.high) {
			return fmt.Errorf("%s is %v, but must be %s", r.name, r.value, r.want)
		}
	}
	if p.TopLogProbs < 0 || p.TopLogProbs > vocabulary {
		return fmt.Errorf("TopLogProbs is %d, and the vocabulary has %d tokens", p.TopLogProbs, vocabulary)
	}
	for _, id := range p.Ends {
		if id < 0 || int(id) >= vocabulary {
			return fmt.Errorf("the stop token %d is outside the vocabulary of %d", id, vocabulary)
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
