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
	checkpoint bool   // the files describe a checkpoint, whose weights are needed too
	convertTo  string // a type, or empty
	result     string
}

func (p *plan) done() bool {
	if p.convertTo == "" {
		return p.downloaded()
	}
	f, err := gguf.Open(p.result)
	if err == nil {
		f.Close()
	}
	return err == nil
}

func (p *plan) downloaded() bool {
	absent := func(file) error { return fs.ErrNotExist }
	return p.gather(p.files, absent) == nil && (!p.checkpoint || p.gatherWeights(absent) == nil)
}

// complete takes the steps that remain, calling download for each missing file.
func (p *plan) complete(ctx context.Context, opts Options, download func(file) error) (string, error) {
	unlock, err := lock(ctx, p.folder)
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := p.save(); err != nil {
		return "", err
	}
	if p.done() { // by whoever held the lock
		return p.result, nil
	}
	if err := p.gather(p.files, download); err != nil {
		return "", err
	}
	if p.checkpoint {
		// A model that cannot be converted is refused before gigabytes are fetched.
		if _, err := checkpoint.Describe(os.DirFS(p.path("."))); err != nil {
			return "", err
		}
		if err := p.gatherWeights(download); err != nil {
			return "", err
		}
	}
	if p.convertTo != "" {
		err = p.convert(ctx, opts)
	}
	return p.result, err
}

func (p *plan) gather(files []file, download func(file) error) error {
	for _, f := range files {
		if !modelfile.IsLocal(f.Path) {
			return fmt.Errorf("the file %.200q would lie outside the cache", f.Path)
		}
		if !p.holds(f) {
			if err := download(f); err != nil {
				return fmt.Errorf("%s: %w", f.Path, err)
			}
		}
	}
	return nil
}

func (p *plan) gatherWeights(download func(file) error) error {
	if whole, ok := p.find(modelfile.Weights); ok {
		return p.gather([]file{whole}, download)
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
	return p.gather(shards, download)
}

func (p *plan) convert(ctx context.Context, opts Options) error {
	if err := os.MkdirAll(filepath.Dir(p.result), 0o777); err != nil {
		return err
	}
	task := "converting to " + p.convertTo
	return convert.File(ctx, p.path("."), p.result, &convert.Options{
		Type:     p.convertTo,
		Progress: func(done, total int64) { opts.Progress(task, done, total) },
	})
}
