package service

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
)

// A Generation is what any API's request for text comes to.
type Generation struct {
	Prompts []llm.Prompt
	Choices int // for each prompt
	// Sampling has what the client gave. It replaces those fields of GenerateOptions.
	Sampling llm.Sampling
	llm.GenerateOptions
	Stream bool
	// Keeps is set if a stream, too, keeps its whole answer until the end.
	Keeps bool
}

// A Stream has the pieces of all choices.
type Stream = iter.Seq2[llm.Piece, error]

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// SetVariable gives the chat template a variable.
func (g *Generation) SetVariable(name string, value any) {
	if g.Variables == nil {
		g.Variables = map[string]any{}
	}
	g.Variables[name] = value
}

// SetEffort tells the template how much reasoning is wanted, unless effort is empty.
func (g *Generation) SetEffort(param, effort string) error {
	if effort == "" {
		return nil
	}
	if !slices.Contains(efforts, effort) {
		return Invalid(param, "%s must be one of %s", param, strings.Join(efforts, ", "))
	}
	g.SetVariable("reasoning_effort", effort)
	g.SetVariable("enable_thinking", effort != "none")
	return nil
}

// check refuses numbers outside OpenAI's ranges.
func (g *Generation) check() error {
	s := g.Sampling
	outside := func(value *float32, low, high float32) bool { return value != nil && (*value < low || *value > high) }
	switch {
	case g.Choices < 1 || g.Choices > MaxChoices:
		return Invalid("n", "n must be from 1 to %d", MaxChoices)
	case len(g.Prompts) == 0 || len(g.Prompts)*g.Choices > MaxChoices:
		return Invalid("prompt", "the number of prompts, times n, must be from 1 to %d", MaxChoices)
	case g.TopLogProbs < 0 || g.TopLogProbs > MaxTopLogProbs:
		return Invalid("top_logprobs", "the number of top logprobs must be from 0 to %d", MaxTopLogProbs)
	case len(g.Stop) > maxStops:
		return Invalid("stop", "there may be at most %d stop strings", maxStops)
	case outside(s.Temperature, 0, 2):
		return Invalid("temperature", "temperature must be from 0 to 2")
	case outside(s.TopP, 0, 1):
		return Invalid("top_p", "top_p must be from 0 to 1")
	case outside(s.PresencePenalty, -2, 2):
		return Invalid("presence_penalty", "presence_penalty must be from -2 to 2")
	case outside(s.FrequencyPenalty, -2, 2):
		return Invalid("frequency_penalty", "frequency_penalty must be from -2 to 2")
	}
	for _, bias := range g.LogitBias {
		if outside(&bias, -100, 100) {
			return Invalid("logit_bias", "a bias must be from -100 to 100")
		}
	}
	return nil
}

// settle takes each setting from the client, or else from the model, or else from OpenAI.
func (g *Generation) settle(model llm.Sampling) {
	s := g.Sampling
	g.Temperature = ValueOr(cmp.Or(s.Temperature, model.Temperature), 1)
	g.TopK = max(ValueOr(cmp.Or(s.TopK, model.TopK), 0), 0)
	g.TopP = ValueOr(cmp.Or(s.TopP, model.TopP), 1)
	g.MinP = ValueOr(cmp.Or(s.MinP, model.MinP), 0)
	g.PresencePenalty = ValueOr(cmp.Or(s.PresencePenalty, model.PresencePenalty), 0)
	g.FrequencyPenalty = ValueOr(cmp.Or(s.FrequencyPenalty, model.FrequencyPenalty), 0)
	g.RepeatPenalty = ValueOr(cmp.Or(s.RepeatPenalty, model.RepeatPenalty), 1)
	// These zeros keep nothing, where llm's are defaults.
	if window := cmp.Or(s.RepeatWindow, model.RepeatWindow); window != nil {
		if g.RepeatWindow = *window; *window == 0 {
			g.RepeatPenalty = 1
		}
	}
	if g.TopP == 0 {
		g.TopK = 1
	}
}

// heldAhead is how many tokens of each choice a request holds memory for at a time. Most
// requests set no limit, and a whole context for each would admit few of them.
const heldAhead = 8192

// tokenBytes returns the memory that a generated token holds until the answer is sent.
func (g *Generation) tokenBytes() int64 {
	switch {
	case g.Stream && !g.Keeps || g.PromptOnly:
		return 0
	case g.LogProbs || g.TopLogProbs > 0:
		return textCost + rowCost + packedCost*int64(1+g.TopLogProbs)
	}
	return textCost
}

// answerBytes returns the most memory that the answer can hold, up to its heldAhead'th token.
func (g *Generation) answerBytes(context int) (bytes int64) {
	for _, prompt := range g.Prompts {
		bytes += int64(g.Choices) * int64(min(cmp.Or(g.MaxTokens, context), context, heldAhead)) * g.tokenBytes()
		if g.PromptLogProbs {
			bytes += int64(len(prompt.Tokens)) * int64(1+g.TopLogProbs) * logProbCost
		}
	}
	return bytes
}

// holdMore reserves memory for the next tokens of a choice that has used what it had.
func (x *Exchange) holdMore(g *Generation, p llm.Piece) error {
	if n := p.Usage.Generated; p.Finish == "" && n%heldAhead == 0 && g.tokenBytes() > 0 {
		return x.Hold(heldAhead*g.tokenBytes(), "an answer as long as this one has become,")
	}
	return nil
}

// Generate has the model admit g as one call, and then sends a stream's header.
func (x *Exchange) Generate(g *Generation) (Stream, error) {
	if err := g.check(); err != nil {
		return nil, err
	}
	info, decoding := x.Model.Info(), x.held
	g.settle(info.Sampling)
	if err := x.Hold(g.answerBytes(info.Context), "the longest answer that its max_tokens, n and logprobs allow,"); err != nil {
		return nil, err
	}
	pieces, err := x.Model.Start(x.Context, g.Prompts, g.Choices, &g.GenerateOptions)
	if err != nil {
		return nil, err
	}
	x.release(decoding / 2) // the body and the prompt's text are garbage now
	if pieces = x.measure(g, pieces); g.Stream {
		x.beginStream()
		pieces = x.keepAlive(pieces)
	}
	return pieces, nil
}

// measure keeps the report's usage and times as the pieces are read.
func (x *Exchange) measure(g *Generation, pieces Stream) Stream {
	report, last := x.Report, time.Time{} // of the first choice's latest token
	usages := make([]llm.Usage, len(g.Prompts)*g.Choices)
	count := func(p llm.Piece) {
		before, now := usages[p.Choice], time.Now()
		usages[p.Choice] = p.Usage
		report.Usage.Generated += p.Usage.Generated - before.Generated
		report.Usage.Drafted += p.Usage.Drafted - before.Drafted
		report.Usage.Accepted += p.Usage.Accepted - before.Accepted
		if p.Choice%g.Choices == 0 { // each prompt counts once, as it does at OpenAI
			report.Usage.Prompt += p.Usage.Prompt - before.Prompt
			report.Usage.Reused += p.Usage.Reused - before.Reused
		}
		if report.FirstToken == 0 {
			report.Queued, report.FirstToken = p.Queued, max(now.Sub(report.Start), 1)
		}
		if p.Choice == 0 {
			if before.Generated > 0 {
				report.BetweenTokens = append(report.BetweenTokens, now.Sub(last))
			}
			last = now
		}
	}
	return func(yield func(llm.Piece, error) bool) {
		for p, err := range pieces {
			if err == nil {
				count(p)
				err = x.holdMore(g, p)
			}
			if !yield(p, err) || err != nil {
				return
			}
		}
	}
}

// CountTokens returns the length of g's only prompt, a chat, which need not fit in the context.
func (x *Exchange) CountTokens(g *Generation) (int, error) {
	if err := x.HoldToTokenize(); err != nil {
		return 0, err
	}
	tokens, err := x.Model.TokenizeChat(x.Context, g.Prompts[0].Messages, &g.GenerateOptions)
	return len(tokens), err
}
