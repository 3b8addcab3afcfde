package llm

import (
	"context"
	"errors"
	"fmt"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/place"
)

// LoadAll is like [Load] for several models that share the devices. They divide the memory
// for caches equally, except for what one of them cannot use. Where even ordinary sizes
// do not fit together, the largest caches shrink first.
//
// Beside a model that generates, an encoder keeps its own default sizes, and the
// options' Context, Parallel, Cache and Batch are not for it. Their Projector and
// DraftModel are the first model's, and the others find their own.
func LoadAll(ctx context.Context, files []*gguf.File, options *Options) ([]*Model, error) {
	o := orZero(options)
	switch len(files) {
	case 0:
		return nil, nil
	case 1:
		m, err := Load(ctx, files[0], options)
		if err != nil {
			return nil, err
		}
		return []*Model{m}, nil
	}
	shares, err := o.divide(files)
	if err != nil {
		return nil, err
	}
	models := make([]*Model, len(files))
	for i, s := range shares {
		o.Context, o.Parallel, o.Cache, o.Batch, o.allowance = s.Context, s.Parallel, s.Cache, s.Batch, s.Allowance
		if models[s.Index], err = Load(ctx, files[s.Index], o.forModel(s.Index)); err != nil {
			for _, loaded := range shares[:i] {
				models[loaded.Index].Close()
			}
			return nil, fmt.Errorf("model %d: %w", s.Index+1, err)
		}
	}
	return models, nil
}

func (o *Options) divide(files []*gguf.File) (_ []place.Share, err error) {
	models := make([]*model.Model, len(files))
	for i, file := range files {
		if models[i], err = families.Open(file); err != nil {
			return nil, fmt.Errorf("model %d: %w", i+1, err)
		}
		quiet := o.forModel(i)
		quiet.Logger = nil // Load will warn
		a, err := quiet.attach(file, models[i])
		if err != nil {
			return nil, fmt.Errorf("model %d: %w", i+1, err)
		}
		defer a.closeFile()
		d, err := quiet.attachDrafter(file, models[i])
		if err != nil {
			return nil, fmt.Errorf("model %d: %w", i+1, err)
		}
		defer d.close()
	}
	var release func() error
	shares, err := place.Divide(models, o.forPlacing(&release))
	return shares, errors.Join(err, release())
}

// forModel returns the options of one of several models.
func (o Options) forModel(index int) *Options {
	if index > 0 {
		o.Projector, o.DraftModel = "", ""
	}
	return &o
}
