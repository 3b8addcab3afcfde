package main

import (
	"context"
	"flag"
	"fmt"
	"image"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/images"
)

// projection holds the flags that say how a model sees images.
type projection struct {
	wanted      bool // the command takes images
	projector   string
	noProjector bool
	imageTokens int
}

func (p *projection) defineProjector(flags *flag.FlagSet) {
	p.wanted = true
	flags.StringVar(&p.projector, "mmproj", "", "the `file` of the projector that sees images; the default is mmproj-NAME.gguf beside the model")
	flags.BoolVar(&p.noProjector, "no-mmproj", false, "take only text, and neither download nor load a projector")
	flags.IntVar(&p.imageTokens, "image-max-tokens", 0, "the most `tokens` that one image becomes; 0 suits the model")
}

func (p *projection) applyProjector(o *llm.Options) {
	o.Projector, o.TextOnly, o.ImageTokens = p.projector, p.noProjector || !p.wanted, p.imageTokens
}

// readImages decodes files, of which - is standard input.
func readImages(ctx context.Context, con console, paths []string) (all []image.Image, err error) {
	type result struct {
		image.Image
		err error
	}
	for _, path := range paths {
		done := make(chan result, 1) // a pipe may never end
		go func() {
			var r result
			if path != "-" {
				r.Image, r.err = images.ReadFile(path)
			} else if r.Image, r.err = images.Read(con.in); r.err != nil {
				r.err = fmt.Errorf("standard input: %w", r.err)
			}
			done <- r
		}()
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case r := <-done:
			if all = append(all, r.Image); r.err != nil {
				return nil, r.err
			}
		}
	}
	return all, nil
}

var errBlind = fmt.Errorf(`%w; --mmproj names one, and "heddle pull" fetches that of a model which is cached without it`, llm.ErrNoProjector)
