package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"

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
			if *file == "" {
				return errors.New("name a file of texts with -f")
			}
			input, err := openText(ctx, con, *file)
			if err != nil {
				return err
			}
			defer input.Close()
			return model.with(ctx, con, llm.Options{}, func(m *llm.Model) error {
				// The options are tried on no text, so that a fault in them is not blamed on a line.
				if _, _, err := m.Embed(ctx, nil, &options); err != nil {
					return err
				}
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				e := embedding{model: m, options: &options, out: bufio.NewWriter(con.out)}
				return e.stream(ctx, input, *file)
			})
		}
	},
}

// A batch is enough lines to keep a GPU busy, and little memory.
const batchLines, batchBytes = 512, 4 << 20

// An embedding prints the vectors of lines.
type embedding struct {
	model   *llm.Model
	options *llm.EmbedOptions
	out     *bufio.Writer
	done    int // lines
}

// stream embeds whatever lines have arrived, and so answers a pipe without waiting for more.
func (e *embedding) stream(ctx context.Context, input io.Reader, name string) error {
	var errRead error
	arrived := make(chan string, batchLines)
	go func() {
		defer close(arrived)
		for line, err := range lines(input, name) {
			if errRead = err; err != nil {
				return
			}
			select {
			case arrived <- line:
			case <-ctx.Done():
				errRead = ctx.Err()
				return
			}
		}
	}()
	for line := range arrived {
		batch := []string{line}
		for size := len(line); len(arrived) > 0 && len(batch) < batchLines && size < batchBytes; size += len(batch[len(batch)-1]) {
			batch = append(batch, <-arrived)
		}
		if err := cmp.Or(e.print(ctx, batch), e.out.Flush()); err != nil {
			return err
		}
	}
	return errRead
}

// print stops at a line that fails, after the vectors of all before it.
func (e *embedding) print(ctx context.Context, batch []string) error {
	vectors, _, err := e.model.Embed(ctx, batch, e.options)
	switch {
	case err == nil:
	case len(batch) > 1 && ctx.Err() == nil:
		if err := e.print(ctx, batch[:len(batch)/2]); err != nil {
			return err
		}
		return e.print(ctx, batch[len(batch)/2:])
	case errors.Is(err, llm.ErrTooLong):
		return fmt.Errorf("line %d is too long for the context of %d tokens; --truncate cuts it", e.done+1, e.model.Info().Context)
	default:
		return fmt.Errorf("line %d: %w", e.done+1, err)
	}
	for _, vector := range vectors {
		if err := json.NewEncoder(e.out).Encode(vector); err != nil {
			return err
		}
	}
	e.done += len(batch)
	return nil
}
