package llm

import (
	"github.com/heddle/heddle/llm/internal/draft"
)

// newSpeculator returns nil for a model that has no room for drafts.
func (p *placed) newSpeculator() *draft.Speculator {
	if p.Config.Verified == 0 {
		return nil
	}
	return draft.New(p.model.Vocabulary, p.Costs, draft.Suffix{})
}

// checkDrafts refuses a number of drafts that cannot be verified.
func (m *Model) checkDrafts(o *GenerateOptions, constrained bool) error {
	switch {
	case o.VerifyDrafts < 0 || o.VerifyDrafts > draft.MaxDrafts:
		return invalid("VerifyDrafts is %d, but must be from 0 to %d", o.VerifyDrafts, draft.MaxDrafts)
	case o.VerifyDrafts > 0 && (!m.speculates || o.NoSpeculation || constrained):
		return invalid("VerifyDrafts cannot be combined with NoSpeculation, a schema, a pattern or tools that are enforced")
	}
	return nil
}

// newDrafts returns the choice's state for drafting, or nil if it does not speculate.
func (c *choice) newDrafts() *draft.Stream {
	o := c.options
	if !c.model.speculates || o.NoSpeculation {
		return nil
	}
	options := draft.Options{Scope: cacheScope(c.ctx), Repeats: o.Seed != 0 || o.Temperature == 0 || o.TopK == 1, Verify: o.VerifyDrafts}
	if constrained(*c.turn) {
		options.Guide = c.turn.NewGuide()
	}
	return draft.NewStream(c.turn.Prompt, options)
}
