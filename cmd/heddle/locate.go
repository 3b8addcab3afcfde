package main

import (
	"context"
	"io/fs"
	"os"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
)

// modelUsage describes the -m flag.
const modelUsage = "the `model`: a GGUF file, owner/name[:QUANT] on Hugging Face, or synthetic:SHAPE:TYPE"

const syntheticPrefix = "synthetic:"

// locateModel finds the GGUF file that a -m flag names, downloading it if need be.
func locateModel(ctx context.Context, con console, model string) (fsys fs.FS, name string, err error) {
	if name, ok := strings.CutPrefix(model, syntheticPrefix); ok {
		return synthetic.FS(), name, nil
	}
	return disk{}, model, nil
}

// disk opens the operating system's paths as they are.
type disk struct{}

func (disk) Open(path string) (fs.File, error) { return os.Open(path) }
