package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"

	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/llm"
)

var perplexityCommand = command{
	name:     "perplexity",
	synopsis: "-m MODEL -f FILE [-c N] [--chunks N] [flags]",
	summary:  "Measure how well a model predicts a text, as llama-perplexity does",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, "", 512)
		file := flags.String("f", "", "the text's `file`, or - for standard input")
		chunks := flags.Int("chunks", -1, "the `number` of chunks to score; -1 is all")
		batch := flags.Int("b", 512, "the most `tokens` in a step; 1 goes through the decode kernels")
		asJSON := flags.Bool("json", false, "print JSON")
		return func(ctx context.Context, con console, _ []string) error {
			if *file == "" {
				return errors.New("name a text with -f")
			}
			text, err := readText(ctx, con, *file)
			if err != nil {
				return err
			}
			return model.with(ctx, con, llm.Options{Parallel: 1, Batch: *batch, AllLogits: true}, func(m *llm.Model) error {
				perplexity, err := bench.Perplexity(ctx, m, text, max(*chunks, 0), func(done, total int, perplexity float64) {
					fmt.Fprintf(con.err, "chunk %d of %d: %.4f\n", done, total, perplexity)
				})
				if err != nil {
					return err
				}
				if math.IsNaN(perplexity) || math.IsInf(perplexity, 0) {
					return fmt.Errorf("the perplexity is %v, so the model's weights are probably damaged", perplexity)
				}
				if *asJSON {
					return json.NewEncoder(con.out).Encode(map[string]float64{"perplexity": perplexity})
				}
				_, err = fmt.Fprintf(con.out, "perplexity %.4f\n", perplexity)
				return err
			})
		}
	},
}
