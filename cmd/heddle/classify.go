package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"

	"github.com/heddle/heddle/llm"
)

var classifyCommand = command{
	name:     "classify",
	synopsis: "-m MODEL -f FILE [flags]",
	summary:  "Print the labels of each line of a file, or the entities in it, as a JSON array",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, "", 0)
		file := flags.String("f", "", "the `file` of texts, or - for standard input")
		var c classifying
		flags.BoolVar(&c.pairs, "pairs", false, "read each line as two texts with a tab between them")
		flags.BoolVar(&c.Logits, "logits", false, "print logits instead of probabilities")
		flags.BoolVar(&c.subwords, "subwords", false, "with a model that tags, let the tokens of a word have different labels")
		flags.BoolVar(&c.Truncate, "truncate", false, "cut a line that is too long, instead of failing")
		return func(ctx context.Context, con console, _ []string) error {
			return answerLines(ctx, con, model, *file, c.answer)
		}
	},
}

type classifying struct {
	llm.ClassifyOptions
	pairs, subwords bool
}

func (c classifying) answer(ctx context.Context, m *llm.Model, batch []string) ([]any, error) {
	switch tags := m.Info().Tags; {
	case tags && (c.pairs || c.Logits):
		return nil, errors.New("the model labels tokens, so it takes neither --pairs nor --logits")
	case tags:
		return untyped(m.Tag(ctx, batch, &llm.TagOptions{Truncate: c.Truncate, Subwords: c.subwords}))
	case c.subwords:
		return nil, errors.New("--subwords is for a model that labels tokens")
	case !c.pairs:
		return untyped(m.Classify(ctx, batch, &c.ClassifyOptions))
	}
	pairs := make([][2]string, len(batch))
	for i, line := range batch {
		if tabs := strings.Count(line, "\t"); tabs != 1 {
			return nil, fmt.Errorf("a pair has one tab between its texts, and this has %d", tabs)
		}
		pairs[i][0], pairs[i][1], _ = strings.Cut(line, "\t")
	}
	return untyped(m.ClassifyPairs(ctx, pairs, &c.ClassifyOptions))
}

func untyped[T any](results []T, _ llm.Usage, err error) ([]any, error) {
	list := make([]any, len(results))
	for i, result := range results {
		list[i] = result
	}
	return list, err
}
