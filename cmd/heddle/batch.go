package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/heddle/heddle/llm"
)

// A batch is enough lines to keep a GPU busy, and little memory.
const batchLines, batchBytes = 512, 4 << 20

// An answerer gives a result for each of some lines.
type answerer[T any] func(ctx context.Context, m *llm.Model, batch []string) ([]T, error)

// answerLines prints a line of JSON for each line of a file.
func answerLines[T any](ctx context.Context, con console, model *modelFlags, file string, answer answerer[T]) error {
	if file == "" {
		return errors.New("name a file of texts with -f")
	}
	input, err := openText(ctx, con, file)
	if err != nil {
		return err
	}
	defer input.Close()
	return model.with(ctx, con, llm.Options{}, func(m *llm.Model) error {
		// The options are tried on no text, so that a fault in them is not blamed on a line.
		if _, err := answer(ctx, m, nil); err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		a := answering[T]{model: m, answer: answer, out: bufio.NewWriter(con.out)}
		return a.stream(ctx, input, file)
	})
}

type answering[T any] struct {
	model  *llm.Model
	answer answerer[T]
	out    *bufio.Writer
	done   int // lines
}

// stream takes whatever lines have arrived, and so answers a pipe without waiting for more.
func (a *answering[T]) stream(ctx context.Context, input io.Reader, name string) error {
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
		if err := cmp.Or(a.print(ctx, batch), a.out.Flush()); err != nil {
			return err
		}
	}
	return errRead
}

// print stops at a line that fails, after the results of all before it.
func (a *answering[T]) print(ctx context.Context, batch []string) error {
	results, err := a.answer(ctx, a.model, batch)
	switch {
	case err == nil:
	case len(batch) > 1 && ctx.Err() == nil:
		if err := a.print(ctx, batch[:len(batch)/2]); err != nil {
			return err
		}
		return a.print(ctx, batch[len(batch)/2:])
	case errors.Is(err, llm.ErrTooLong):
		return fmt.Errorf("line %d is too long for the context of %d tokens; --truncate cuts it", a.done+1, a.model.Info().Context)
	default:
		return fmt.Errorf("line %d: %w", a.done+1, err)
	}
	encoder := json.NewEncoder(a.out)
	encoder.SetEscapeHTML(false)
	for _, result := range results {
		if err := encoder.Encode(result); err != nil {
			return err
		}
	}
	a.done += len(batch)
	return nil
}
