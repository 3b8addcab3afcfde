package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/heddle/heddle/llm"
)

const (
	// defaultModel gets plain facts right more often than its 135M sibling.
	defaultModel = "HuggingFaceTB/SmolLM2-360M-Instruct"
	// defaultSystem replaces that model's own, under which it refuses some simple questions.
	defaultSystem = "You are a helpful assistant."
	// defaultSeeingModel is the default with --image.
	defaultSeeingModel = "HuggingFaceTB/SmolVLM-256M-Instruct"
)

var runCommand = command{
	name:     "run",
	synopsis: "[-m MODEL] [-p PROMPT | -f FILE] [--image FILE] [flags]",
	summary:  "Answer one prompt, or chat when there is none",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, defaultModel, 0)
		model.defineTemplate(flags)
		model.defineSpeculation(flags)
		model.defineProjector(flags)
		var imageFiles list
		flags.Var(&imageFiles, "image", "a PNG, JPEG, WebP or GIF `file` to show before the first question, or - for standard input; it may repeat")
		prompt := flags.String("p", "", "the `prompt`; any input that is piped in follows it, except with --mpi")
		file := flags.String("f", "", "a `file` that holds the prompt, or - for standard input")
		system := flags.String("sys", "", "the system `message`")
		raw := flags.Bool("raw", false, "continue the prompt as it is, with no chat template")
		schemaFile := flags.String("json-schema-file", "", "a `file` that holds the JSON schema")
		options := defineSampling(flags)
		return func(ctx context.Context, con console, _ []string) (err error) {
			prompted, imageIsPiped := isSet(flags, "p") || *file != "", slices.Contains(imageFiles, "-")
			switch {
			case isSet(flags, "p") && *file != "":
				return errors.New("give the prompt with -p or with -f, not both")
			case *raw && (!prompted || *system != ""):
				return errors.New("--raw needs a prompt, and takes no system message")
			case imageFiles != nil && (*raw || model.noProjector):
				return errors.New("--image cannot be combined with --raw or --no-mmproj")
			case imageIsPiped && (!prompted || *file == "-"):
				return errors.New("with an image on standard input, give the prompt with -p or in a file")
			case options.Schema != nil && *schemaFile != "":
				return errors.New("give the schema with --json-schema or with --json-schema-file, not both")
			case *file != "":
				if *prompt, err = readText(ctx, con, *file); err != nil {
					return err
				}
				*prompt = strings.TrimSuffix(*prompt, "\n")
			}
			// A launcher gives its ranks a pipe that never ends, whatever its own input is.
			if prompted && !imageIsPiped && !model.mpi && *file != "-" && *schemaFile != "-" && model.template != "-" {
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
			shown, err := readImages(ctx, con, imageFiles)
			if err != nil {
				return err
			}
			model.wanted = shown != nil || !prompted || model.projector != "" // one prompt of text needs no projector
			if !isSet(flags, "m") && shown != nil {
				model.model = defaultSeeingModel
			} else if !isSet(flags, "m") && !isSet(flags, "sys") {
				*system = defaultSystem
			}
			var messages []llm.Message
			if *system != "" {
				messages = append(messages, llm.Message{Role: llm.RoleSystem, Content: *system})
			}
			return model.with(ctx, con, llm.Options{Parallel: 1, Dedicated: true}, func(m *llm.Model) (err error) {
				followRecommended(options, m.Info().Sampling, flags)
				switch {
				case shown != nil && !m.Info().Sees:
					err = errBlind
				case *raw:
					_, err = printReply(con, m.Generate(ctx, *prompt, options), options)
				case prompted:
					_, err = printReply(con, m.Chat(ctx, append(messages, llm.Message{Role: llm.RoleUser, Content: *prompt, Images: shown}), options), options)
				default:
					err = (&chat{model: m, options: options, opening: messages, images: shown}).run(ctx, con)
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
