package llm

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/sampling"
	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/sample"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/stream"
)

// A generation is a call of [Model.Start]. It runs on the reader's goroutine, and submits
// at most Parallel choices at a time, which bounds the memory that it holds.
type generation struct {
	model     *Model
	options   *GenerateOptions
	turns     []chat.Turn // one for each prompt
	perPrompt int
	samplers  *sample.Group
	stops     stream.Stops
	seed      uint64

	ctx       context.Context
	end       context.CancelFunc
	call      *engine.Call
	active    []*choice
	submitted int
	first     *choice // of the latest prompt that was submitted
}

func (m *Model) newGeneration(turns []chat.Turn, perPrompt int, o *GenerateOptions) (g *generation, err error) {
	switch {
	case o.MaxTokens < 0:
		return nil, invalid("MaxTokens is %d", o.MaxTokens)
	case o.MaxTokens > 0 && o.MinTokens > o.MaxTokens:
		return nil, invalid("MinTokens is %d, and MaxTokens only %d", o.MinTokens, o.MaxTokens)
	case o.PromptLogProbs && slices.ContainsFunc(turns, func(t chat.Turn) bool { return t.Images != nil }):
		return nil, invalid("PromptLogProbs cannot be combined with images")
	case (o.IgnoreEnd || o.MinTokens > 0) && slices.ContainsFunc(turns, constrained):
		return nil, invalid("IgnoreEnd and MinTokens cannot be combined with a schema, a pattern or tools that are enforced")
	}
	if err := m.checkDrafts(o, slices.ContainsFunc(turns, constrained)); err != nil {
		return nil, err
	}
	params := sample.Params{
		Settings: sampling.Settings{
			op.SampleTemperature: o.Temperature, op.SampleTopK: float32(o.TopK), op.SampleTopP: o.TopP, op.SampleMinP: o.MinP,
		},
		RepeatPenalty: o.RepeatPenalty, RepeatLastN: o.RepeatWindow,
		PresencePenalty: o.PresencePenalty, FrequencyPenalty: o.FrequencyPenalty, Bias: o.LogitBias,
		Ends: o.StopTokens, MinTokens: o.MinTokens, LogProbs: o.LogProbs || o.TopLogProbs > 0, TopLogProbs: o.TopLogProbs,
	}
	if !o.IgnoreEnd {
		params.Ends = slices.Concat(m.tokenizer.Ends(), o.StopTokens)
	}
	g = &generation{model: m, options: o, turns: turns, perPrompt: perPrompt, seed: cmp.Or(o.Seed, rand.Uint64())}
	if g.samplers, err = sample.NewGroup(params, m.info.Vocabulary, m.engine.Wake); err != nil {
		return nil, invalid("%w", err)
	}
	return g, nil
}

func constrained(t chat.Turn) bool { return t.Constraint != nil }

func (g *generation) admit(ctx context.Context) (err error) {
	size := g.size()
	if size.Bytes > engine.Budget {
		return invalid("the call would hold %d MiB, over the limit of %d; ask for fewer prompts or log-probabilities", size.Bytes>>20, engine.Budget>>20)
	}
	g.ctx, g.end = context.WithCancel(ctx)
	if g.call, err = g.model.engine.Admit(g.ctx, cacheScope(ctx), size); err != nil {
		g.end()
		return err
	}
	g.stops = stream.NewStops(g.options.Stop)
	return nil
}

// These are estimates of what a call holds, in bytes.
const (
	bytesPerToken      = 4
	bytesPerStopByte   = 5 // with its table
	bytesPerBias       = 16
	bytesPerLogProb    = 56 // once it has its text
	bytesPerConstraint = 3 << 18
)

func (g *generation) size() (size engine.Size) {
	o := g.options
	var largest, promptLogProbs int64
	for _, t := range g.turns {
		prompt, output := len(t.Prompt), g.maxTokens(&t)
		size.Prompt, size.Output = size.Prompt+g.perPrompt*prompt, size.Output+g.perPrompt*output
		size.Bytes += bytesPerToken*int64(prompt) + g.model.imageBytes(t.Images)

		perChoice := bytesPerToken*int64(prompt+output) + sample.EditBytes*int64(len(o.LogitBias))
		if o.LogProbs || o.TopLogProbs > 0 {
			perChoice += sample.RingBytes(o.TopLogProbs)
		}
		if constrained(t) {
			perChoice += bytesPerConstraint
		}
		if o.PromptLogProbs {
			entries := int64(prompt) * int64(1+o.TopLogProbs)
			perChoice, promptLogProbs = perChoice+step.LogProbBytes*entries, max(promptLogProbs, bytesPerLogProb*entries)
		}
		largest = max(largest, perChoice)
	}
	size.Bytes += largest*int64(min(g.choices(), g.model.info.Parallel)) + promptLogProbs + bytesPerBias*int64(len(o.LogitBias))
	for _, stop := range o.Stop {
		size.Bytes += bytesPerStopByte * int64(len(stop))
	}
	return size
}

func (g *generation) choices() int { return len(g.turns) * g.perPrompt }

func (g *generation) maxTokens(t *chat.Turn) int {
	if g.options.PromptOnly {
		return 0
	}
	room := g.model.info.Context - len(t.Prompt)
	return min(cmp.Or(g.options.MaxTokens, room), room)
}

// pieces is the call's stream. It takes a piece from each active choice in turn.
func (g *generation) pieces(yield func(Piece, error) bool) {
	defer g.end()
	for g.submitted < g.choices() || len(g.active) > 0 {
		if err := g.submit(); err != nil {
			yield(Piece{}, err)
			return
		}
		idle := true
		for _, c := range g.active {
			piece, ok, err := c.next()
			if err != nil {
				yield(Piece{}, err)
				return
			}
			if !ok {
				continue
			}
			if idle = false; c.finished && len(g.active) == 1 && g.submitted == g.choices() {
				g.end() // the reader may make another call before it returns
			}
			if !yield(piece, nil) {
				return
			}
		}
		if g.active = slices.DeleteFunc(g.active, func(c *choice) bool { return c.finished }); idle {
			g.call.Wait()
		}
	}
}

// submit starts as many more choices as may be active. Those after a prompt's first wait
// until it has begun, and then find the prompt in the cache.
func (g *generation) submit() error {
	for g.submitted < g.choices() && len(g.active) < g.model.info.Parallel {
		if g.submitted%g.perPrompt > 0 && !g.first.begun {
			break
		}
		c, err := g.newChoice(g.submitted)
		if err != nil {
			return err
		}
		g.active = append(g.active, c)
		g.submitted++
	}
	return nil
}
