package main

import (
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/images"
)

// A chat is a conversation with a model.
type chat struct {
	model    *llm.Model
	options  *llm.GenerateOptions
	opening  []llm.Message // what is never forgotten
	messages []llm.Message // pairs of a question and its answer
	images   []image.Image // for the next question
}

// run converses until the input ends.
func (c *chat) run(ctx context.Context, con console) error {
	if isTerminal(con.in) && isTerminal(con.out) && isTerminal(con.err) {
		return c.runInTerminal(ctx, con)
	}
	input, err := openText(ctx, con, "-")
	if err != nil {
		return err
	}
	defer input.Close()
	fmt.Fprint(con.err, "> ")
	for line, err := range lines(input, "standard input") {
		if err == nil {
			err = c.take(ctx, con, line)
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
		fmt.Fprint(con.err, "> ")
	}
	fmt.Fprintln(con.err)
	return nil
}

// runInTerminal goes on after a turn that fails or is stopped, so that the chat is not lost.
func (c *chat) runInTerminal(ctx context.Context, con console) error {
	t, err := openTerminal(ctx, con)
	if err != nil {
		return err
	}
	defer t.close()
	fmt.Fprintln(t, "Ctrl-C stops a reply, /clear forgets the chat, and /bye or Ctrl-D ends it.")
	if c.model.Info().Sees {
		fmt.Fprintln(t, "/image FILE shows an image with the next question.")
	}
	for {
		line, err := t.readLine()
		if err == nil {
			turn, done := t.interruptible()
			err = c.take(turn, console{out: t, err: t}, line)
			done()
		}
		switch {
		case err == io.EOF:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, context.Canceled):
			fmt.Fprintln(t, "[stopped]")
		case errors.Is(err, llm.ErrTooLong) || errors.Is(err, errCut) || errors.Is(err, errNotShown):
			fmt.Fprintf(t, "[%v]\n", err)
		case err != nil:
			return err
		}
	}
}

// take answers a line or obeys it. It returns io.EOF when the chat is over.
func (c *chat) take(ctx context.Context, con console, line string) error {
	switch line = strings.TrimSpace(line); line {
	case "":
		return nil
	case "/bye":
		return io.EOF
	case "/clear":
		c.messages, c.images = nil, nil
		fmt.Fprintln(con.err, "[the chat is forgotten]")
		return nil
	}
	if path, ok := strings.CutPrefix(line, "/image "); ok {
		return c.show(strings.Trim(path, ` "'`))
	}
	messages := append(slices.Clone(c.messages), llm.Message{Role: llm.RoleUser, Content: line, Images: c.images})
	for kept := messages; ; kept = kept[2:] {
		reply, err := printReply(con, c.model.Chat(ctx, slices.Concat(c.opening, kept), c.options), c.options)
		if errors.Is(err, llm.ErrTooLong) && len(kept) > 1 {
			continue
		}
		if err == nil || reply.Content != "" {
			c.images = nil
			if c.messages = append(kept, reply.Message); len(kept) < len(messages) {
				fmt.Fprintln(con.err, "[the context is full, so the oldest exchanges are forgotten]")
			}
		}
		return err
	}
}

var errNotShown = errors.New("the image is not shown")

// show keeps an image for the next question.
func (c *chat) show(path string) error {
	if !c.model.Info().Sees {
		return fmt.Errorf("%w: %w", errNotShown, errBlind)
	}
	m, err := images.ReadFile(path)
	if err != nil {
		return fmt.Errorf("%w: %w", errNotShown, err)
	}
	c.images = append(c.images, m)
	return nil
}
