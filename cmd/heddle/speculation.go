package main

import (
	"context"
	"flag"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/hub"
)

// speculation holds the flags of speculative decoding.
type speculation struct {
	generates     bool // the command does, so it may speculate
	noSpeculation bool
	draftModel    string
}

func (s *speculation) defineSpeculation(flags *flag.FlagSet) {
	s.defineDraftModel(flags)
	flags.BoolVar(&s.noSpeculation, "no-speculate", false, "make one token a step, and verify no drafts")
}

func (s *speculation) defineDraftModel(flags *flag.FlagSet) {
	s.generates = true
	flags.StringVar(&s.draftModel, "md", "", "a smaller `model` with the same vocabulary that drafts for the first -m: a GGUF file, a folder of safetensors or a name on Hugging Face")
}

// applySpeculation downloads the draft model if need be.
func (s *speculation) applySpeculation(ctx context.Context, con console, o *llm.Options) (err error) {
	o.NoSpeculation, o.DraftModel = o.NoSpeculation || s.noSpeculation || !s.generates, s.draftModel
	if !o.NoSpeculation && s.draftModel != "" {
		_, o.DraftModel, err = locate(ctx, con, s.draftModel, hub.Options{TextOnly: true})
	}
	return err
}

// describeDrafter names a drafter that has weights.
func describeDrafter(info llm.Info) string {
	if info.Drafter == llm.DrafterNone || info.Drafter == llm.DrafterSuffix {
		return ""
	}
	return ", with " + string(info.Drafter)
}
