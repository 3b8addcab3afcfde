package openai

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service"
)

// An answerer gives the shape of the answer to a chat or a completion.
type answerer struct {
	*commonFields
	idPrefix, kind string
	// choice gives a choice's fields: in an event for one piece, and in a body for the sum of all.
	choice func(llm.Piece, logProbs) object
}

func (a answerer) answer(x *service.Exchange, g *service.Generation) error {
	pieces, err := x.Generate(g)
	if err != nil {
		return err
	}
	id, created := a.idPrefix+rand.Text(), time.Now().Unix()
	envelope := func(withUsage bool, choices ...object) object {
		o := object{"id": id, "object": a.kind, "created": created, "model": x.Report.Model, "choices": choices}
		if u := x.Report.Usage; withUsage {
			o["usage"] = object{
				"prompt_tokens": u.Prompt, "completion_tokens": u.Generated, "total_tokens": u.Prompt + u.Generated,
				"prompt_tokens_details": object{"cached_tokens": u.Reused},
			}
		} else if a.StreamOptions.IncludeUsage {
			o["usage"] = nil
		}
		return o
	}
	choice := func(p llm.Piece, logProbs logProbs) object {
		if a.IncludeStop {
			p.Text += p.Stop
		}
		fields := a.choice(p, logProbs)
		fields["index"], fields["finish_reason"] = p.Choice, service.OrNull(p.Finish)
		return fields
	}

	if !g.Stream {
		choices, err := gather(pieces, len(g.Prompts)*g.Choices, choice)
		if err != nil {
			return err
		}
		return x.JSON(envelope(true, choices...))
	}
	for p, err := range pieces {
		var logProbs logProbs
		if err != nil {
			return err
		} else if p.LogProb != nil {
			logProbs = slices.Values([]llm.LogProb{*p.LogProb})
		} else if p.Usage.Generated > 1 && p.Text == "" && p.Reasoning == "" && p.ToolParts == nil && p.Finish == "" {
			continue
		}
		if err := x.Event(envelope(a.StreamOptions.ContinuousUsage, choice(p, logProbs))); err != nil {
			return err
		}
	}
	if a.StreamOptions.IncludeUsage {
		if err := x.Event(envelope(true)); err != nil {
			return err
		}
	}
	return x.Done()
}

// gather reads a stream of n choices to its end, and returns the fields of each.
func gather(pieces service.Stream, n int, fields func(llm.Piece, logProbs) object) ([]object, error) {
	sums := make([]struct {
		text, reasoning strings.Builder
		calls           []llm.ToolCall
		prompt          []llm.LogProb
		logProbs        [][]scored
	}, n)
	choices, texts := make([]object, n), tokenTexts{}
	for p, err := range pieces {
		if err != nil {
			return nil, err
		}
		sum := &sums[p.Choice]
		sum.text.WriteString(p.Text)
		sum.reasoning.WriteString(p.Reasoning)
		if sum.calls = append(sum.calls, p.ToolCalls...); p.Prompt != nil {
			sum.prompt = p.Prompt
		}
		if p.LogProb != nil {
			sum.logProbs = append(sum.logProbs, texts.pack(*p.LogProb))
		}
		if p.Finish != "" {
			p.Text, p.Reasoning, p.ToolCalls, p.Prompt = sum.text.String(), sum.reasoning.String(), sum.calls, sum.prompt
			choices[p.Choice] = fields(p, texts.unpack(sum.logProbs))
		}
	}
	return choices, nil
}
