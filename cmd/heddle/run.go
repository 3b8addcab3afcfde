package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"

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
		prompt := flags.String("p", "", "the `prompt`; any input that is piped in follows it")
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
				if *prompt, err = readText(ctx, con, *file); err != nil {
					return err
				}
				*prompt = strings.TrimSuffix(*prompt, "\n")
			}
			if prompted && *file != "-" && *schemaFile != "-" && model.template != "-" {
				if *prompt, err = withPipedInput(ctx, con, *prompt); err != nil {
					return err
				}
			}
			if *schemaFile != "" {
				schema, err := readFilled(ctx, con, *schemaFile)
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
					_, err = printReply(con, m.Generate(ctx, *prompt, options), options)
				case prompted:
					_, err = printReply(con, m.Chat(ctx, append(messages, llm.Message{Role: llm.RoleUser, Content: *prompt}), options), options)
				default:
					err = (&chat{model: m, options: options, opening: messages}).run(ctx, con)
				}
				if errors.Is(err, llm.ErrNoTemplate) {
					return fmt.Errorf("%w; --raw continues a prompt without one", llm.ErrNoTemplate)
				}
				return err
			})
		}
	},
}

// withPipedInput returns a prompt and what is piped in, with a blank line between them.
func withPipedInput(ctx context.Context, con console, prompt string) (string, error) {
	if isCharacterDevice(con.in) {
		return prompt, nil
	}
	hint := time.AfterFunc(2*time.Second, func() { fmt.Fprintln(con.err, "waiting for standard input to end") })
	defer hint.Stop()
	piped, err := readText(ctx, con, "-")
	if strings.TrimSpace(piped) == "" {
		return prompt, err
	}
	if prompt != "" {
		prompt += "\n\n"
	}
	return prompt + strings.TrimSuffix(piped, "\n"), err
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
	flags.Var((*list)(&o.Stop), "stop", "end the reply at this `text`; may be repeated")
	flags.Func("json-schema", "hold the reply to this JSON `schema`", func(s string) error {
		o.Schema = []byte(s)
		return nil
	})
	return o
}

var errCut = errors.New("the reply is cut short, because the context is full; -c sets a larger one")

// printReply prints the answer as it comes, and any reasoning as progress.
func printReply(con console, stream iter.Seq2[llm.Piece, error], options *llm.GenerateOptions) (llm.Reply, error) {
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
	if err == nil && reply.Finish == llm.FinishLength && reply.Usage.Generated != options.MaxTokens {
		err = errCut
	}
	return reply, err
}
