package llm

import (
	"context"
	"errors"
	"fmt"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/draft"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/mtpfile"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// A Drafter is a source of the drafts that speculation verifies.
type Drafter string

// A model with either of the last two also matches suffixes.
const (
	DrafterNone   Drafter = ""
	DrafterSuffix Drafter = "suffix matching"
	DrafterModel  Drafter = "a draft model"
	DrafterMTP    Drafter = "multi-token prediction"
)

// A draftFile is open while its model may yet be loaded. It is nil for a model's own block.
type draftFile struct{ *gguf.File }

func (f draftFile) close() {
	if f.File != nil {
		f.Close()
	}
}

// attachDrafter gives a model the drafter that the options name, or else its own MTP block.
// One that was not named is no reason to refuse the model.
func (o *Options) attachDrafter(file *gguf.File, m *model.Model) (f draftFile, err error) {
	switch named := o.DraftModel != ""; {
	case named && o.NoSpeculation:
		return f, errors.New("a draft model is named, but speculation is turned off")
	case named:
		if f.File, err = gguf.Open(o.DraftModel); err == nil {
			m.Drafter, err = openDrafter(f.File, m)
		}
		if err != nil {
			f.close()
			return draftFile{}, fmt.Errorf("the draft model: %w", err)
		}
		return f, nil
	case o.NoSpeculation || !m.HasMTP():
		return f, nil
	}
	if m.Drafter, err = m.OpenMTP(file); m.Drafter != nil {
		return f, nil
	}
	if name := mtpfile.Beside(file); name != "" {
		if f.File, err = gguf.OpenFS(file.FS, name); err == nil {
			m.Drafter, err = m.OpenMTP(f.File)
		}
	}
	if err != nil {
		o.dropMTP(m, err)
	}
	return f, nil
}

func (o *Options) dropMTP(m *model.Model, reason error) {
	m.Drafter = nil
	o.logger().Warn("the block for multi-token prediction cannot be used, so only suffixes are matched", "error", reason)
}

func openDrafter(file *gguf.File, target *model.Model) (d *model.Model, err error) {
	if !model.HoldsOnlyMTP(file) {
		d, err = families.Open(file)
	} else if d, err = target.OpenMTP(file); err == nil && d == nil {
		err = fmt.Errorf("multi-token prediction is not supported for %s", target.Architecture)
	}
	if err == nil && !(d.Generates() && target.Generates()) {
		err = errors.New("both it and the model must generate text")
	}
	return d, err
}

// loadDrafter follows the rest of a model's loading. It returns nil if the model does not speculate.
func (m *Model) loadDrafter(ctx context.Context, p placed, o *Options) (*draft.Speculator, error) {
	d, drafters := p.Drafter, []draft.Drafter{draft.Suffix{}}
	switch {
	case p.Config.Verified == 0 && o.DraftModel != "":
		return nil, fmt.Errorf("a batch of %d tokens has no room for a draft model's drafts", p.Config.Batch)
	case p.Config.Verified == 0:
		return nil, nil
	case d.Network == nil:
		m.info.Drafter = DrafterSuffix
	case p.Config.MTP:
		m.info.Drafter, drafters = DrafterMTP, draft.Around(draft.NewMTP(d.Network, m.network, d.Sizes))
	default:
		if err := checkVocabulary(p.draftFile.File, m.tokenizer); err != nil {
			return nil, fmt.Errorf("the draft model: %w", err)
		}
		m.info.Drafter, drafters = DrafterModel, draft.Around(draft.NewModel(d.Network, d.Sizes))
	}
	if d.Network != nil {
		switch err := d.Network.Load(ctx); {
		case err == nil:
			m.drafter = d.Network
		case o.DraftModel != "" || ctx.Err() != nil:
			return nil, fmt.Errorf("the draft model: %w", err)
		default: // as when a rank of an MPI job does not have its file
			o.dropMTP(p.model, err)
			m.info.Drafter, drafters = DrafterSuffix, []draft.Drafter{draft.Suffix{}}
		}
	}
	return draft.New(m.info.Vocabulary, p.Costs, drafters...), nil
}

func (m *Model) closeDrafter() error {
	if m.drafter == nil {
		return nil
	}
	return m.drafter.Close()
}

// checkVocabulary requires that a token which is text to both models is the same text.
// Models of one family differ in their control tokens and their padding.
func checkVocabulary(file *gguf.File, target *tokenizer.Tokenizer) error {
	own, err := tokenizer.Load(file)
	if err != nil {
		return err
	}
	for id := range int32(min(own.Len(), target.Len())) {
		if a, b := own.Piece(id), target.Piece(id); a != b && a != "" && b != "" {
			return fmt.Errorf("its vocabulary is not the model's: token %d is %.40q, not %.40q", id, a, b)
		}
	}
	return nil
}

// checkDrafts refuses a number of drafts that cannot be verified.
func (m *Model) checkDrafts(o *GenerateOptions, constrained bool) error {
	switch {
	case o.VerifyDrafts < 0 || o.VerifyDrafts > draft.MaxDrafts:
		return invalid("VerifyDrafts is %d, but must be from 0 to %d", o.VerifyDrafts, draft.MaxDrafts)
	case o.VerifyDrafts > 0 && (m.info.Drafter == DrafterNone || o.NoSpeculation || constrained):
		return invalid("VerifyDrafts needs speculation, and cannot be combined with a schema, a pattern or tools that are enforced")
	}
	return nil
}

// newDrafts returns the choice's state for drafting, or nil if it does not speculate.
func (c *choice) newDrafts() *draft.Stream {
	o := c.options
	if c.model.info.Drafter == DrafterNone || o.NoSpeculation {
		return nil
	}
	options := draft.Options{Scope: cacheScope(c.ctx), Repeats: o.Seed != 0 || o.Temperature == 0 || o.TopK == 1, Verify: o.VerifyDrafts}
	if constrained(*c.turn) {
		options.Guide = c.turn.NewGuide()
	}
	return draft.NewStream(c.turn.Prompt, options)
}
