package hub

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/internal/projector"
)

// projectorQuants is the order of preference. A projector is small, and loses more than a model to rounding.
var projectorQuants = []string{"f16", "bf16", "q8_0", "f32"}

var projectorName = regexp.MustCompile(`(?i)mmproj[^/]*\.gguf$`)

// projectorsOf returns the files that may be the projector of a model's: the one of its
// own name, or else those of the best type. Those in its folder come before any other.
func (s *snapshot) projectorsOf(model file) []file {
	if own, ok := s.find(projector.FileOf(model.Path)); ok {
		return []file{own}
	}
	var all, near []string
	for _, f := range s.Files {
		if projectorName.MatchString(f.Path) && modelfile.IsLocal(f.Path) {
			stem := f.Path[:len(f.Path)-len(".gguf")]
			if all = append(all, stem); path.Dir(f.Path) == path.Dir(model.Path) {
				near = append(near, stem)
			}
		}
	}
	if near != nil {
		all = near
	}
	for _, quant := range projectorQuants {
		if found := matching(all, quant); len(found) > 0 {
			all = found
			break
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Files), func(f file) bool { return !slices.Contains(all, strings.TrimSuffix(f.Path, ".gguf")) })
}

// planProjector chooses the projector of a GGUF model. One that cannot run, or that may
// be another model's, is left out with a warning, since the model still serves for text.
func (c *client) planProjector(ctx context.Context, p *plan) error {
	candidates := p.projectorsOf(p.files[0])
	if len(candidates) == 0 {
		return nil
	}
	// Some repositories have one file under several names.
	if slices.ContainsFunc(candidates, func(f file) bool { return f.checksum() != candidates[0].checksum() }) {
		c.Logger.Warn("the repository has several projectors, so none is fetched and the model takes only text", "one", candidates[0].Path, "another", candidates[1].Path)
		return nil
	}
	chosen := candidates[0]
	if !p.holds(chosen) && c.theirs.find(p.snapshot, chosen) == "" {
		if c.Offline {
			return nil
		}
		remote := &remoteFS{ctx: ctx, client: c, snapshot: p.snapshot}
		file, err := gguf.OpenFS(remote, chosen.Path)
		if err == nil {
			defer file.Close()
			err = projector.Check(file.Metadata)
		}
		if err != nil && !remote.failed {
			c.Logger.Warn("the model's projector cannot run, so it is not fetched and the model takes only text", "file", chosen.Path, "error", err)
			return nil
		}
	}
	p.projector = &chosen
	return context.Cause(ctx)
}

// addProjector puts the projector where package llm looks for it, and needs the lock.
// It comes before a model's own download, so that a model which is cached has it.
func (p *plan) addProjector(ctx context.Context, opts Options, download downloader) error {
	converted := p.convertTo != "" && p.done() // and otherwise the conversion will make it
	beside := projector.FileOf(p.result)
	switch _, err := os.Stat(beside); {
	case err == nil || opts.TextOnly:
	case p.projector != nil:
		if !modelfile.IsLocal(p.files[0].Path) {
			return nil // the model is about to be refused
		}
		if err := p.gather(ctx, []file{*p.projector}, download); err != nil || p.path(p.projector.Path) == beside {
			return err
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(beside), 0o777), os.Link(p.path(p.projector.Path), beside)); err != nil {
			opts.Logger.Warn("the projector cannot be linked beside the model, so it must be named", "file", p.path(p.projector.Path), "error", err)
		}
	case converted && p.downloaded():
		p.catchUp(ctx, opts, download)
		if err := convert.Projector(ctx, p.path("."), p.result, p.converting(opts)); err != nil && err != convert.ErrNoProjector && ctx.Err() == nil {
			opts.Logger.Warn("the model's projector is not converted, so it takes only text", "error", err)
		}
	}
	return context.Cause(ctx)
}
