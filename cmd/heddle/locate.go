package main

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm/hub"
)

// modelUsage describes the -m flag.
const modelUsage = "the `model`: a GGUF file, a checkpoint's FOLDER[:TYPE], owner/name[@REVISION][:QUANT] on Hugging Face, or synthetic:SHAPE:TYPE"

const syntheticPrefix = "synthetic:"

// locateFile is like locate for a file that need not run.
func locateFile(ctx context.Context, con console, model string) (fsys fs.FS, name string, err error) {
	return locate(ctx, con, model, hub.Options{Unchecked: true})
}

// locate finds the GGUF file that a -m flag names, downloading or converting it if need be.
func locate(ctx context.Context, con console, model string, options hub.Options) (fsys fs.FS, name string, err error) {
	if name, ok := strings.CutPrefix(model, syntheticPrefix); ok {
		return synthetic.FS(), name, nil
	}
	if hub.IsFolder(model) {
		model, err = intoCache(ctx, con, hub.Convert, model, options)
	} else if hub.IsName(model) {
		model, err = intoCache(ctx, con, hub.Fetch, model, options)
	}
	return disk{}, model, err
}

// intoCache calls hub.Fetch or hub.Convert, and shows its progress.
func intoCache(ctx context.Context, con console, get func(context.Context, string, *hub.Options) (string, error), name string, options hub.Options) (path string, err error) {
	bar := progress{con: con}
	defer bar.close()
	options.Progress, options.Logger = bar.show, logger(con)
	return get(ctx, name, &options)
}

func logger(con console) *slog.Logger { return slog.New(slog.NewTextHandler(con.err, nil)) }

// disk opens the operating system's paths as they are.
type disk struct{}

func (disk) Open(path string) (fs.File, error) { return os.Open(path) }
