package openai

import (
	"cmp"
	"iter"
	"slices"
	"unicode/utf8"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

// defaultCompletionTokens is OpenAI's default, for completions alone.
const defaultCompletionTokens = 16

type completionRequest struct {
	commonFields
	Prompt     inputs `json:"prompt"`
	LogProbs   *int   `json:"logprobs"`
	Echo       bool   `json:"echo"`
	AddSpecial *bool  `json:"add_special_tokens"`
}

// A completion makes the choices of an answer.
type completion struct {
	*completionRequest
	*service.Generation
	model *llm.Model
	// offsets has the characters so far of each choice that has begun, with its prompt.
	offsets map[int]int
}

func complete(x *service.Exchange) error {
	var r completionRequest
	if err := x.Read(&r, unsupportedInBoth, unsupportedInCompletions); err != nil {
		return err
	}
	g, err := r.generation(defaultCompletionTokens)
	switch {
	case err != nil:
		return err
	case g.PromptOnly && !r.Echo:
		return errMaxTokens
	case r.Prompt.len() > service.MaxChoices:
		return service.Invalid("prompt", "there may be at most %d prompts", service.MaxChoices)
	}
	g.LogProbs, g.TopLogProbs, g.PromptLogProbs = r.LogProbs != nil, service.ValueOr(r.LogProbs, 0), r.LogProbs != nil && r.Echo
	if g.Prompts, err = r.prompts(x); err != nil {
		return err
	}
	c := completion{&r, g, x.Model, map[int]int{}}
	return answerer{&r.commonFields, "cmpl-", "text_completion", c.choice}.answer(x, g)
}

// prompts have both their text and their tokens, of which the tokens count.
func (r *completionRequest) prompts(x *service.Exchange) (prompts []llm.Prompt, err error) {
	room, options := x.Model.Info().Context, &llm.TokenizeOptions{Bare: !service.ValueOr(r.AddSpecial, true)}
	for _, text := range r.Prompt.texts {
		tokens, err := x.Model.TokenizeAtMost(x.Context, text, room, options)
		if err != nil {
			return nil, err
		}
		if len(tokens) == 0 { // so that the model begins a text
			tokens = nil
		}
		prompts = append(prompts, llm.Prompt{Text: text, Tokens: tokens})
	}
	for _, tokens := range r.Prompt.tokens {
		text, err := x.Model.Detokenize(tokens[:min(len(tokens), room)]) // a longer one will be refused
		if err != nil {
			return nil, err
		}
		prompts = append(prompts, llm.Prompt{Text: text, Tokens: tokens})
	}
	return prompts, nil
}

func (c completion) choice(p llm.Piece, generated logProbs) object {
	prompt := c.Prompts[p.Choice/c.Choices]
	offset, begun := c.offsets[p.Choice]
	var echoed []llm.LogProb
	if !begun {
		if offset = utf8.RuneCountInString(prompt.Text); c.Echo {
			p.Text = prompt.Text + p.Text
		}
		if c.PromptLogProbs && prompt.Tokens != nil {
			text, _ := c.model.Detokenize(prompt.Tokens[:1])
			echoed = []llm.LogProb{{Token: prompt.Tokens[0], Text: text, Value: unscored}}
		}
	}
	all := concat(slices.Values(echoed), slices.Values(p.Prompt), generated)
	// Counting back from the prompt's end allows for a space that the tokenizer put before it.
	start := offset - characters(concat(slices.Values(echoed), slices.Values(p.Prompt)))
	c.offsets[p.Choice] = start + characters(all)
	if !c.Generation.LogProbs {
		return object{"text": p.Text, "logprobs": nil}
	}
	return object{"text": p.Text, "logprobs": c.logProbs(all, start)}
}

// unscored is the value of a prompt's first token, which no log-probability can be.
const unscored = 1

func concat(runs ...logProbs) logProbs {
	return func(yield func(llm.LogProb) bool) {
		for _, run := range runs {
			if run == nil {
				continue
			}
			for p := range run {
				if !yield(p) {
					return
				}
			}
		}
	}
}

func characters(all logProbs) (n int) {
	for p := range all {
		n += begunIn(p.Text)
	}
	return n
}

// begunIn returns the number of characters that begin in a token's bytes.
func begunIn(text string) (n int) {
	for _, b := range []byte(text) {
		if utf8.RuneStart(b) {
			n++
		}
	}
	return n
}

// logProbs leaves out control tokens unless the prompt is echoed, when clients find tokens by their index.
func (c completion) logProbs(all logProbs, offset int) object {
	list := func(item func(llm.LogProb) any) iter.Seq[any] {
		return listOf(all, func(p llm.LogProb) (any, bool) { return item(p), c.Echo || p.Text != "" })
	}
	scored := func(item func(llm.LogProb) any) iter.Seq[any] {
		return list(func(p llm.LogProb) any {
			if p.Value == unscored {
				return nil
			}
			return item(p)
		})
	}
	name := func(p llm.LogProb) string { return string([]rune(cmp.Or(p.Text, c.model.TokenText(p.Token)))) }
	return object{
		"tokens":         list(func(p llm.LogProb) any { return name(p) }),
		"token_logprobs": scored(func(p llm.LogProb) any { return finite(p) }),
		"top_logprobs": scored(func(p llm.LogProb) any {
			top := map[string]float32{name(p): finite(p)}  // the chosen token is always there
			for _, other := range slices.Backward(p.Top) { // of tokens that read alike, the likeliest stays
				top[name(other)] = finite(other)
			}
			return top
		}),
		"text_offset": list(func(p llm.LogProb) any {
			at := max(offset, 0)
			offset += begunIn(p.Text)
			return at
		}),
	}
}
