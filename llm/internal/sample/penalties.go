package sample

import (
	"math"

	"github.com/heddle/heddle/llm/internal/step"
)

// EditBytes is about what a sampler holds for each token that has a penalty or a bias.
const EditBytes = 48

// usualEdits is room for the default window of the repeat penalty, and a step's drafts.
const usualEdits = 2 * defaultRepeatLastN

// penalties keeps an edit for each token that has a penalty or a bias. A new token changes
// at most two of them, so a step only has to copy the list.
type penalties struct {
	*Params
	repeats, counts bool // which penalties are on

	text  []int32 // the end of the prompt and the output, of which the repeat penalty sees RepeatLastN
	edits step.Edits
	uses  []use         // for each edit
	place map[int32]int // of a token's edit
}

// A use counts a token in the repeat penalty's window, and in the output.
type use struct{ recent, generated int32 }

func newPenalties(params *Params, prompt []int32) penalties {
	p := penalties{
		Params:  params,
		repeats: params.RepeatPenalty != 0 && params.RepeatPenalty != 1, counts: params.FrequencyPenalty != 0 || params.PresencePenalty != 0,
	}
	if p.repeats || p.counts {
		p.text, p.uses, p.place = make([]int32, 0, usualEdits), make([]use, 0, usualEdits), make(map[int32]int, 2*usualEdits)
		p.edits = step.Edits{Tokens: make([]int32, 0, usualEdits), Penalties: make([]float32, 0, usualEdits), Biases: make([]float32, 0, usualEdits)}
	} else if len(p.Bias) > 0 {
		p.place = make(map[int32]int, len(p.Bias))
	}
	for token := range params.Bias {
		p.change(token, use{})
	}
	if p.repeats {
		p.text = append(p.text, prompt[max(0, len(prompt)-p.RepeatLastN):]...)
	}
	for _, token := range p.text {
		p.change(token, use{recent: 1})
	}
	return p
}

func (p *penalties) any() bool { return p.repeats || p.counts || len(p.Bias) > 0 }

// accept adds a token for good, and forgets old ones rather than let the text grow.
func (p *penalties) accept(token int32) {
	p.push(token)
	stale := len(p.text)
	if p.repeats {
		stale -= p.RepeatLastN
	}
	if stale > cap(p.text)/4 {
		p.text = append(p.text[:0], p.text[stale:]...)
	}
}

// push adds a token to the output, and pop takes the last one back.
func (p *penalties) push(token int32) {
	if p.repeats || p.counts {
		p.text = append(p.text, token)
		p.countLast(1)
	}
}

func (p *penalties) pop() {
	if p.repeats || p.counts {
		p.countLast(-1)
		p.text = p.text[:len(p.text)-1]
	}
}

// countLast makes the changes that the last token of the text brings, or with -1 undoes them.
func (p *penalties) countLast(sign int32) {
	last := len(p.text) - 1
	if p.counts {
		p.change(p.text[last], use{generated: sign})
	}
	if p.repeats {
		if p.change(p.text[last], use{recent: sign}); last >= p.RepeatLastN {
			p.change(p.text[last-p.RepeatLastN], use{recent: -sign})
		}
	}
}

// change adds to a token's counts, and brings its edit up to date.
func (p *penalties) change(token int32, by use) {
	i, found := p.place[token]
	if !found {
		i, p.place[token], p.uses = len(p.uses), len(p.uses), append(p.uses, use{})
		p.edits.Add(token, 1, 0)
	}
	u, penalty, bias := &p.uses[i], float32(1), p.Bias[token]
	u.recent, u.generated = u.recent+by.recent, u.generated+by.generated
	if *u == (use{}) && bias == 0 {
		p.remove(i)
		return
	}
	if u.recent > 0 {
		penalty = p.RepeatPenalty
	}
	if u.generated > 0 {
		bias -= float32(u.generated)*p.FrequencyPenalty + p.PresencePenalty
	}
	p.edits.Penalties[i], p.edits.Biases[i] = penalty, bias
}

// remove puts the last edit in the place of another.
func (p *penalties) remove(i int) {
	e, last := &p.edits, len(p.uses)-1
	p.place[e.Tokens[last]] = i
	delete(p.place, e.Tokens[i])
	e.Tokens[i], e.Penalties[i], e.Biases[i], p.uses[i] = e.Tokens[last], e.Penalties[last], e.Biases[last], p.uses[last]
	e.Resize(last)
	p.uses = p.uses[:last]
}

// appendTo adds the edits to a list, and forbids some tokens, which all differ.
func (p *penalties) appendTo(e *step.Edits, forbidden []int32) {
	first, minusInf := len(e.Tokens), float32(math.Inf(-1))
	e.Tokens, e.Penalties, e.Biases = append(e.Tokens, p.edits.Tokens...), append(e.Penalties, p.edits.Penalties...), append(e.Biases, p.edits.Biases...)
	for _, token := range forbidden {
		if i, found := p.place[token]; found {
			e.Penalties[first+i], e.Biases[first+i] = 1, minusInf
		} else {
			e.Add(token, 1, minusInf)
		}
	}
}
