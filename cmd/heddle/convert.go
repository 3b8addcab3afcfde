package main

import (
	"context"
	"errors"
	"flag"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/hub"
)

var convertCommand = command{
	name:     "convert",
	synopsis: "SOURCE OUT [--type TYPE]",
	summary:  "Write a GGUF file from a safetensors folder, a hub name or another GGUF file",
	operands: 2,
	define: func(flags *flag.FlagSet) action {
		var opts convert.Options
		types := strings.Join(convert.Types(), ", ")
		flags.Func("type", "the `type` of the weights: "+types+" (default: the source's)", func(name string) error {
			// Checked here, so that a slip is not found after a download.
			if opts.Type = strings.ToLower(name); !slices.Contains(convert.Types(), opts.Type) {
				return errors.New("the types are " + types)
			}
			return nil
		})
		flags.IntVar(&opts.Threads, "t", 0, "the number of `threads` (default: all)")
		flags.BoolVar(&opts.TextOnly, "no-mmproj", false, "leave out the projector, which is otherwise written beside OUT as mmproj-OUT")
		return func(ctx context.Context, con console, operands []string) (err error) {
			source, out := operands[0], operands[1]
			opts.Logger = logger(con)
			bar := progress{con: con}
			defer bar.close()
			opts.Progress = func(done, total int64) { bar.show("writing "+filepath.Base(out), done, total) }
			if name, ok := strings.CutPrefix(source, syntheticPrefix); ok {
				return convert.FS(ctx, synthetic.FS(), name, out, &opts)
			}
			if hub.IsName(source) {
				if source, err = hub.FetchSource(ctx, source, &hub.Options{Progress: bar.show, Logger: logger(con)}); err != nil {
					return err
				}
			}
			return convert.File(ctx, source, out, &opts)
		}
	},
}
