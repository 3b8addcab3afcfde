package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/llm"
)

const (
	// defaultModel gets plain facts right more often than its 135M sibling.
	defaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct"
	// defaultSystem replaces that model's own, under which it refuses some simple questions.
	defaultSystem = "You are a helpful assistant."
)

var runCommand = command{
	name:     "run",
	synopsis: "[-m MODEL] [-p PROMPT | -f FILE] [flags]",
	summary:  "Answer one prompt, or chat when there is none",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, defaultModel, 0)
		model.defineTemplate(flags)
		prompt := flags.String("p", "", "the `prompt`")
		file := flags.String("f", "", "a `file` that holds the prompt, or - for standard input")
		system := flags.String("sys", "", "the system `message`")
		raw := flags.Bool("raw", false, "continue the prompt as it is, with no chat template")
		schemaFile := flags.String("json-schema-file", "", "a `file` that holds the JSON schema")
		options := defineSampling(flags)
		return func(ctx context.Context, con console, _ []string) (err error) {
			prompted := isSet(flags, "p") || *file != ""
			switch {
			case isSet(flags, "p") && *file != "":
				return errors.New("give the prompt with -p or with -f, not both")
			case *raw && (!prompted || *system != ""):
				return errors.New("--raw needs a prompt, and takes no system message")
			case options.Schema != nil && *schemaFile != "":
				return errors.New("give the schema with --json-schema or with --json-schema-file, not both")
			case *file != "":
				if *prompt, err = readText(con, *file); err != nil {
					return err
				}
				*prompt = strings.TrimSuffix(*prompt, "\n")
			}
			if *schemaFile != "" {
				schema, err := readFilled(con, *schemaFile)
				if err != nil {
					return err
				}
				options.Schema = []byte(schema)
			}
			if !isSet(flags, "m") && !isSet(flags, "sys") {
				*system = defaultSystem
			}
			var messages []llm.Message
			if *system != "" {
				messages = append(messages, llm.Message{Role: llm.RoleSystem, Content: *system})
			}
			return model.with(ctx, con, llm.Options{Parallel: 1}, func(m *llm.Model) (err error) {
				switch {
				case *raw:
					_, err = printReply(con, m.Generate(ctx, *prompt, options))
				case prompted:
					_, err = printReply(con, m.Chat(ctx, append(messages, llm.Message{Role: llm.RoleUser, Content: *prompt}), options))
				default:
					err = converse(ctx, con, m, messages, options)
				}
				if errors.Is(err, llm.ErrNoTemplate) {
					return fmt.Errorf("%w; --raw continues a prompt without one", llm.ErrNoTemplate)
				}
				return err
			})
		}
	},
}

func defineSampling(flags *flag.FlagSet) *llm.GenerateOptions {
	// Small models wander at the 0.8 that is usual for large ones.
	o := &llm.GenerateOptions{Temperature: 0.3, TopP: 0.95, MinP: 0.05, RepeatPenalty: 1}
	for _, f := range []struct {
		name, usage string
		value       *float32
	}{
		{"temp", "the `temperature`; 0 is greedy", &o.Temperature},
		{"top-p", "keep the likeliest tokens up to this `total`", &o.TopP},
		{"min-p", "drop tokens below this `share` of the likeliest", &o.MinP},
		{"repeat-penalty", "divide the logits of recent tokens by this `number`", &o.RepeatPenalty},
		{"presence-penalty", "take this `number` off the logits of generated tokens", &o.PresencePenalty},
		{"frequency-penalty", "take this `number` off for each time that a token was generated", &o.FrequencyPenalty},
	} {
		flags.Func(f.name, fmt.Sprintf("%s (default %v)", f.usage, *f.value), func(s string) error {
			value, err := strconv.ParseFloat(s, 32)
			*f.value = float32(value)
			return err
		})
	}
	flags.IntVar(&o.TopK, "top-k", 40, "keep this `number` of the likeliest tokens; 0 keeps all")
	flags.Func("n", "generate at most this `number` of tokens (default -1, no limit)", func(s string) (err error) {
		if o.MaxTokens, err = strconv.Atoi(s); o.MaxTokens == -1 {
			o.MaxTokens = 0
		} else if err == nil && o.MaxTokens < 1 {
			err = errors.New("must be positive, or -1")
		}
		return err
	})
	flags.Func("seed", "a `number` that makes sampling repeatable (default -1, random)", func(s string) error {
		seed, err := strconv.ParseInt(s, 10, 64)
		switch o.Seed = uint64(seed); seed {
		case -1:
			o.Seed = 0
		case 0:
			o.Seed = math.MaxUint64
		}
		return err
	})
	flags.Func("stop", "end the reply at this `text`; may be repeated", func(s string) error {
		o.Stop = append(o.Stop, s)
		return nil
	})
	flags.Func("json-schema", "hold the reply to this JSON `schema`", func(s string) error {
		o.Schema = []byte(s)
		return nil
	})
	return o
}

func isSet(flags *flag.FlagSet, name string) (set bool) {
	flags.Visit(func(f *flag.Flag) { set = set || f.Name == name })
	return set
}

// printReply prints the answer as it comes, and any reasoning as progress.
func printReply(con console, stream iter.Seq2[llm.Piece, error]) (llm.Reply, error) {
	shown := strings.Clone // a file or a pipe gets the exact text
	if isCharacterDevice(con.out) {
		shown = harmless
	}
	reply, err := llm.Collect(func(yield func(llm.Piece, error) bool) {
		for piece, err := range stream {
			if err == nil {
				io.WriteString(con.err, harmless(piece.Reasoning))
				_, err = io.WriteString(con.out, shown(piece.Text))
			}
			if !yield(piece, err) {
				return
			}
		}
	})
	if err == nil || reply.Content != "" {
		fmt.Fprintln(con.out)
	}
	return reply, err
}

// converse answers each line of the input, until that ends.
func converse(ctx context.Context, con console, m *llm.Model, messages []llm.Message, options *llm.GenerateOptions) error {
	input, opening := bufio.NewReader(con.in), len(messages)
	for {
		fmt.Fprint(con.err, "> ")
		line, err := readLine(ctx, input)
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line != "" {
			messages = append(messages, llm.Message{Role: llm.RoleUser, Content: line})
			reply, err := printReply(con, m.Chat(ctx, messages, options))
			for errors.Is(err, llm.ErrTooLong) && len(messages) > opening+1 {
				fmt.Fprintln(con.err, "[the context is full, so the oldest exchange is forgotten]")
				messages = slices.Delete(messages, opening, opening+2)
				reply, err = printReply(con, m.Chat(ctx, messages, options))
			}
			if err != nil {
				return err
			}
			messages = append(messages, reply.Message)
		}
		if err == io.EOF {
			fmt.Fprintln(con.err)
			return nil
		} else if err != nil {
			return err
		}
	}
}

// readLine gives up when ctx ends, which a read from a terminal does not.
func readLine(ctx context.Context, r *bufio.Reader) (string, error) {
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = r.ReadString('\n')
		done <- err
	}()
	select {
	case err := <-done:
		return line, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
