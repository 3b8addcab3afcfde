package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/hub"
)

// modelFlags are common to the commands that run a model.
type modelFlags struct {
	model     string
	context   int
	cacheType llm.CacheType
	template  string // the name of a file, if the command chats
	placement
	projection
	speculation
	devices []backend.Device // while they are open
}

// defineModel declares -m and the flags of loading, with a command's own defaults.
func defineModel(flags *flag.FlagSet, model string, context int) *modelFlags {
	f := defineLoading(flags, context)
	flags.StringVar(&f.model, "m", model, modelUsage)
	return f
}

func defineLoading(flags *flag.FlagSet, context int) *modelFlags {
	f := new(modelFlags)
	f.placement.define(flags)
	flags.IntVar(&f.context, "c", context, "the context, in `tokens`; 0 is chosen to suit the model and the memory")
	flags.TextVar(&f.cacheType, "cache-type", llm.CacheF16, "the KV cache's `type`: f16, or q8_0 for 53% of the memory")
	return f
}

func (f *modelFlags) defineTemplate(flags *flag.FlagSet) {
	flags.StringVar(&f.template, "chat-template-file", "", "a `file` of Jinja that replaces the model's chat template")
}

// defineSizes declares the flags that size a server, which has its cards to itself.
func defineSizes(flags *flag.FlagSet, o *llm.Options) {
	o.Dedicated = true
	flags.IntVar(&o.Parallel, "parallel", 0, "the most `requests` that run at once; 0 suits the device")
	flags.IntVar(&o.Cache, "cache", 0, "the `tokens` that all requests together can keep; 0 suits the memory")
	flags.IntVar(&o.Batch, "b", 0, "the most `tokens` in a step; 0 suits the device")
}

// with loads the model for the length of a call to use.
func (f *modelFlags) with(ctx context.Context, con console, options llm.Options, use func(*llm.Model) error) error {
	return f.withOthers(ctx, con, options, nil, func(models []*llm.Model) error { return use(models[0]) })
}

// withOthers is with for the model and some others after it, on the same devices.
func (f *modelFlags) withOthers(ctx context.Context, con console, options llm.Options, others []string, use func([]*llm.Model) error) (err error) {
	if f.mpi && len(others) > 0 {
		return errors.New("--mpi takes one model")
	}
	if f.template != "" {
		if options.ChatTemplate, err = readFilled(ctx, con, f.template); err != nil {
			return err
		}
	}
	var files []*gguf.File // of the others
	var models []*llm.Model
	defer func() { closeAll(files) }()
	load := func(file *gguf.File, options *llm.Options) (err error) {
		for _, name := range others[len(files):] {
			file, err := f.openModel(ctx, con, name)
			if err != nil {
				return err
			}
			files = append(files, file)
		}
		models, err = llm.LoadAll(ctx, append([]*gguf.File{file}, files...), options)
		return err
	}
	return f.withFile(ctx, con, options, load, func() error {
		defer closeAll(models)
		for _, m := range models {
			fmt.Fprintf(con.err, "%s on %s, context %d%s\n", printable(shorten(m.Info().Name)), describePlacement(m.Plan()), m.Info().Context, describeDrafter(m.Info()))
		}
		return use(models)
	})
}

func closeAll[C io.Closer](all []C) {
	for _, c := range all {
		c.Close()
	}
}

// withFile opens the model's file and devices, adds the flags to options, and calls load and
// then use. If a device that was chosen automatically fails in load, the next is tried.
func (f *modelFlags) withFile(ctx context.Context, con console, options llm.Options, load func(*gguf.File, *llm.Options) error, use func() error) error {
	if f.model == "" {
		return errors.New("name a model with -m")
	}
	options.Logger, options.CacheType = logger(con), f.cacheType
	f.applyProjector(&options)
	if f.context != 0 {
		options.Context = f.context
		if options.Cache != 0 {
			options.Cache = max(options.Cache, f.context)
		}
	}
	if err := f.applySpeculation(ctx, con, &options); err != nil {
		return err
	}
	if f.mpi {
		return f.withRanks(ctx, con, options, load, use)
	}
	// The devices come first, so that a mistake in naming one costs no download.
	var file *gguf.File
	devices, err := f.open(&options, func() (err error) {
		if file == nil {
			if file, err = f.openModel(ctx, con, f.model); err != nil {
				return err
			}
		}
		return load(file, &options)
	})
	defer closeAll(devices)
	if file != nil {
		defer file.Close()
	}
	if err != nil {
		return err
	}
	f.devices = devices
	return use()
}

func (f *modelFlags) openModel(ctx context.Context, con console, model string) (*gguf.File, error) {
	fsys, name, err := locate(ctx, con, model, hub.Options{TextOnly: f.noProjector || f.projector != ""})
	if err != nil {
		return nil, err
	}
	return gguf.OpenFS(fsys, name)
}
