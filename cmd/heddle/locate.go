package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm/hub"
)

// modelUsage describes the -m flag.
const modelUsage = "the `model`: a GGUF file, owner/name[:QUANT] on Hugging Face, or synthetic:SHAPE:TYPE"

const syntheticPrefix = "synthetic:"

// locateModel finds the GGUF file that a -m flag names, downloading it if need be.
func locateModel(ctx context.Context, con console, model string) (fsys fs.FS, name string, err error) {
	if name, ok := strings.CutPrefix(model, syntheticPrefix); ok {
		return synthetic.FS(), name, nil
	}
	if info, err := os.Stat(model); err == nil && info.IsDir() {
		return nil, "", fmt.Errorf(`%s is a folder, not a GGUF file; "heddle convert" makes one from safetensors`, model)
	}
	if hub.IsName(model) {
		bar := progress{con: con}
		defer bar.close()
		model, err = hub.Fetch(ctx, model, &hub.Options{Progress: bar.show})
	}
	return disk{}, model, err
}

// disk opens the operating system's paths as they are.
type disk struct{}

func (disk) Open(path string) (fs.File, error) { return os.Open(path) }
