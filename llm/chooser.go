package llm

import (
	"cmp"
	"math/rand/v2"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/sample"
)

// A chooser is the part of a generation that runs on the engine's goroutine.
type chooser struct {
	model     *Model
	sampler   *sample.Sampler
	settings  engine.Sampling
	random    rand.PCG
	ignoreEnd bool

	// Each token's entry is written before the engine publishes that token.
	logProbs []LogProb // nil unless asked for
	top      []sample.Scored
	chosen   int
}

func (m *Model) newChooser(o *GenerateOptions, prompt []Token, constraint sample.Constraint, maxTokens int) (*chooser, error) {
	if o.TopLogProbs < 0 || o.TopLogProbs > m.info.Vocabulary {
		return nil, invalid("TopLogProbs is %d, and the vocabulary has %d tokens", o.TopLogProbs, m.info.Vocabulary)
	}
	if o.IgnoreEnd && constraint != nil {
		return nil, invalid("IgnoreEnd cannot be combined with a schema or tools")
	}
	sampler, err := sample.New(sample.Params{
		Temperature: o.Temperature, TopK: o.TopK, TopP: o.TopP, MinP: o.MinP,
		RepeatPenalty: o.RepeatPenalty, RepeatLastN: o.RepeatWindow,
		PresencePenalty: o.PresencePenalty, FrequencyPenalty: o.FrequencyPenalty, Bias: o.LogitBias,
	}, m.info.Vocabulary, prompt, constraint)
	if err != nil {
		return nil, invalid("%w", err)
	}
	c := &chooser{
		model: m, sampler: sampler, ignoreEnd: o.IgnoreEnd,
		settings: engine.Sampling{Temperature: o.Temperature, TopK: float32(o.TopK), TopP: o.TopP, MinP: o.MinP},
	}
	c.random.Seed(cmp.Or(o.Seed, rand.Uint64()), 0)
	if o.LogProbs || o.TopLogProbs > 0 {
		c.logProbs, c.top = make([]LogProb, maxTokens), make([]sample.Scored, o.TopLogProbs)
	}
	return c, nil
}

func (c *chooser) Sampling() (s engine.Sampling, onHost bool) {
	const mantissa = 24
	c.settings.Draw = float32(c.random.Uint64()>>(64-mantissa)) / (1 << mantissa)
	if c.logProbs != nil || c.sampler.NeedsLogits() {
		return engine.Sampling{}, true // the device's token is not used, so ask for the cheapest
	}
	return c.settings, false
}

func (c *chooser) Pick(logits []float32) (Token, error) {
	token, err := c.sampler.Pick(c.model.workspace, logits, c.settings.Draw)
	if err != nil || c.logProbs == nil {
		return token, err
	}
	text := c.model.tokenizer.Piece
	p := LogProb{Token: token, Text: text(token), Value: sample.LogProbs(logits, token, c.top)}
	for _, s := range c.top {
		p.Top = append(p.Top, LogProb{Token: s.ID, Text: text(s.ID), Value: s.LogProb})
	}
	c.logProbs[c.chosen] = p
	return token, nil
}

func (c *chooser) Accept(token Token) (end bool) {
	c.sampler.Accept(token)
	c.chosen++
	return c.ends(token)
}

func (c *chooser) ends(token Token) bool { return !c.ignoreEnd && c.model.tokenizer.IsEnd(token) }
