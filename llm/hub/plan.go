package hub

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/internal/checkpoint"
)

// A plan is the steps from a snapshot to the path that the caller wants.
type plan struct {
	*snapshot
	files      []file
	projector  *file  // to fetch with a GGUF model, or nil
	mtp        []file // likewise, its block for multi-token prediction, if that is apart
	checkpoint bool   // the files describe a checkpoint, whose weights are needed too
	convertTo  string // a type, or empty
	result     string
	metadata   *gguf.Metadata // of a conversion that is done
}

// A downloader puts a file into its snapshot.
type downloader func(context.Context, file) error

func absent(context.Context, file) error { return fs.ErrNotExist }

func (p *plan) done() bool {
	if p.convertTo == "" {
		return p.downloaded()
	}
	for _, suffix := range []string{renewedSuffix, ".gguf"} {
		path := p.converted(p.convertTo + suffix)
		if f, err := gguf.Open(path); err == nil {
			f.Close()
			p.result, p.metadata = path, f.Metadata
			return true
		}
	}
	return false
}

// downloaded reports whether the weights are there. A checkpoint's other files come
// first, so it has all of those that the heddle which fetched it knew of.
func (p *plan) downloaded() bool {
	if !p.checkpoint {
		return p.gather(context.Background(), p.files, absent) == nil
	}
	config, _ := p.find("config.json")
	return p.holds(config) && p.gatherWeights(context.Background(), absent) == nil
}

// finish takes the steps that remain, calling download for each missing file. If
// none do, it needs no right to write.
func (p *plan) finish(ctx context.Context, opts Options, download downloader) (string, error) {
	if !p.done() || p.fresh {
		if err := p.complete(ctx, opts, download); err != nil {
			return "", err
		}
	}
	switch {
	case p.metadata != nil:
		p.renew(ctx, opts, download)
	case p.checkpoint && p.convertTo == "" && p.gather(ctx, p.files, absent) != nil:
		if unlock, err := lock(ctx, p.folder); err == nil {
			defer unlock()
			p.catchUp(ctx, opts, download)
		}
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return p.result, nil
}

func (p *plan) complete(ctx context.Context, opts Options, download downloader) error {
	unlock, err := lock(ctx, p.folder)
	if err != nil {
		return err
	}
	defer unlock()
	if old, ok := readSnapshot(p.folder); ok && old.Partial && !p.Partial && p.checkpoint && p.gather(ctx, p.files, absent) != nil {
		os.RemoveAll(p.converted(".")) // they were made without some of the model's files
	}
	if err := p.save(); err != nil {
		return err
	}
	if err := p.gather(ctx, p.mtp, download); err != nil && ctx.Err() == nil {
		opts.Logger.Warn("the model's block for multi-token prediction is not fetched", "error", err)
	}
	if err := p.addProjector(ctx, opts, download); err != nil || p.done() { // by whoever held the lock
		return err
	}
	if p.downloaded() {
		p.catchUp(ctx, opts, download)
	} else if err := p.gather(ctx, p.files, download); err != nil {
		return err
	}
	if p.checkpoint {
		// A model that cannot be converted is refused before gigabytes are fetched.
		if _, err := checkpoint.Describe(os.DirFS(p.path("."))); err != nil {
			return err
		}
		if err := p.gatherWeights(ctx, download); err != nil {
			return err
		}
	}
	if p.convertTo == "" {
		return nil
	}
	os.Remove(p.result) // whatever is there does not open
	return p.convert(ctx, opts)
}

func (p *plan) gather(ctx context.Context, files []file, download downloader) error {
	for _, f := range files {
		if !modelfile.IsLocal(f.Path) {
			return fmt.Errorf("the file %.200q would lie outside the cache", f.Path)
		}
		if !p.holds(f) {
			if err := download(ctx, f); err != nil {
				return fmt.Errorf("%s: %w", f.Path, err)
			}
		}
	}
	return nil
}

func (p *plan) gatherWeights(ctx context.Context, download downloader) error {
	if whole, ok := p.find(modelfile.Weights); ok {
		return p.gather(ctx, []file{whole}, download)
	}
	_, names, err := modelfile.ReadIndex(os.DirFS(p.path(".")), modelfile.WeightIndex)
	if err != nil {
		return err
	}
	shards := make([]file, len(names))
	for i, name := range names {
		var ok bool
		if shards[i], ok = p.find(name); !ok {
			return fmt.Errorf("the shard %.200q is missing from the repository", name)
		}
	}
	return p.gather(ctx, shards, download)
}

func (p *plan) convert(ctx context.Context, opts Options) error {
	if err := os.MkdirAll(filepath.Dir(p.result), 0o777); err != nil {
		return err
	}
	return convert.File(ctx, p.path("."), p.result, p.converting(opts))
}

func (p *plan) converting(opts Options) *convert.Options {
	task := "converting to " + p.convertTo
	return &convert.Options{
		Type: p.convertTo, TextOnly: opts.TextOnly, Logger: opts.Logger,
		Progress: func(done, total int64) { opts.Progress(task, done, total) },
	}
}
