package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

var tokenizeCommand = command{
	name:     "tokenize",
	synopsis: "-m MODEL -f FILE [--no-bos] [--special] [--offsets]",
	summary:  "Print the token ids of a text",
	define: func(flags *flag.FlagSet) action {
		model := flags.String("m", "", modelUsage+"; it need have no weights")
		path := flags.String("f", "", "the text's `file`, or - for standard input")
		var options llm.TokenizeOptions
		flags.BoolVar(&options.Bare, "no-bos", false, "leave out the markers that the model wants around a text")
		flags.BoolVar(&options.Special, "special", false, "read the spelling of a control token as that token")
		offsets := flags.Bool("offsets", false, "print each token as an object, with the bytes of the text that it stands for")
		return func(ctx context.Context, con console, _ []string) error {
			if *model == "" || *path == "" {
				return errors.New("name a model with -m and a text with -f")
			}
			text, err := readExact(ctx, con, *path)
			if err != nil {
				return err
			}
			fsys, name, err := locateFile(ctx, con, *model)
			if err != nil {
				return err
			}
			file, err := gguf.OpenFS(fsys, name)
			if err != nil {
				return err
			}
			defer file.Close()
			tokenizer, err := llm.LoadTokenizer(file)
			if err != nil {
				return err
			}
			if *offsets {
				return json.NewEncoder(con.out).Encode(locatedTokens(tokenizer.TokenizeSpans(text, &options)))
			}
			return json.NewEncoder(con.out).Encode(append([]llm.Token{}, tokenizer.Tokenize(text, &options)...))
		}
	},
}

type locatedToken struct {
	ID llm.Token `json:"id"`
	llm.Span
}

func locatedTokens(tokens []llm.Token, spans []llm.Span) []locatedToken {
	located := make([]locatedToken, len(tokens))
	for i, token := range tokens {
		located[i] = locatedToken{token, spans[i]}
	}
	return located
}
