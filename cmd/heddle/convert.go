package main

import (
	"context"
	"flag"
	"path/filepath"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm/convert"
)

var convertCommand = command{
	name:     "convert",
	synopsis: "SOURCE OUT [--type TYPE]",
	summary:  "Write a GGUF file from a safetensors folder, a hub name or another GGUF file",
	operands: 2,
	define: func(flags *flag.FlagSet) action {
		var opts convert.Options
		flags.StringVar(&opts.Type, "type", "", "the `type` of the weights: "+strings.Join(convert.Types(), ", ")+" (default: the source's)")
		flags.IntVar(&opts.Threads, "t", 0, "the number of `threads` (default: all)")
		return func(ctx context.Context, con console, operands []string) error {
			source, out := operands[0], operands[1]
			bar := progress{con: con}
			defer bar.close()
			opts.Progress = func(done, total int64) { bar.show("writing "+filepath.Base(out), done, total) }
			if name, ok := strings.CutPrefix(source, syntheticPrefix); ok {
				return convert.FS(ctx, synthetic.FS(), name, out, &opts)
			}
			return convert.File(ctx, source, out, &opts)
		}
	},
}
