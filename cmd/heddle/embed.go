package main

import (
	"context"
	"errors"
	"flag"

	"github.com/heddle/heddle/llm"
)

var embedCommand = command{
	name:     "embed",
	synopsis: "-m MODEL -f FILE [flags]",
	summary:  "Print the embedding of each line of a file, as a JSON array",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, "", 0)
		file := flags.String("f", "", "the `file` of texts, or - for standard input")
		var options llm.EmbedOptions
		flags.StringVar(&options.Prompt, "prompt", "", "the `name` of the model's prompt for these texts, such as query or document")
		flags.IntVar(&options.Dimensions, "dimensions", 0, "the `number` of elements to keep of each vector (default: all)")
		flags.BoolVar(&options.Normalized, "normalize", false, "scale vectors to length 1, even if the model's own pipeline does not")
		flags.BoolVar(&options.Truncate, "truncate", false, "cut a line that is too long, instead of failing")
		flags.BoolVar(&options.Unnormalized, "no-normalize", false, "do not scale vectors to length 1")
		flags.Func("pooling", "`mean`, cls or last (default: the model's)", func(s string) error {
			options.Pooling = map[string]llm.Pooling{"mean": llm.PoolMean, "cls": llm.PoolCLS, "last": llm.PoolLast}[s]
			if options.Pooling == llm.PoolDefault {
				return errors.New("must be mean, cls or last")
			}
			return nil
		})
		return func(ctx context.Context, con console, _ []string) error {
			return answerLines(ctx, con, model, *file, func(ctx context.Context, m *llm.Model, batch []string) ([][]float32, error) {
				vectors, _, err := m.Embed(ctx, batch, &options)
				return vectors, err
			})
		}
	},
}
