package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"strings"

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
			if *file == "" {
				return errors.New("name a file of texts with -f")
			}
			text, err := readText(con, *file)
			if err != nil {
				return err
			}
			var lines []string
			for line := range strings.Lines(text) {
				lines = append(lines, strings.TrimSuffix(line, "\n"))
			}
			return model.with(ctx, con, llm.Options{}, func(m *llm.Model) error {
				vectors, _, err := m.Embed(ctx, lines, &options)
				if err != nil {
					return err
				}
				out := bufio.NewWriter(con.out)
				for _, vector := range vectors {
					if err := json.NewEncoder(out).Encode(vector); err != nil {
						return err
					}
				}
				return out.Flush()
			})
		}
	},
}
