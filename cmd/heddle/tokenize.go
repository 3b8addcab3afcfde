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
	synopsis: "-m MODEL -f FILE [--no-bos] [--special]",
	summary:  "Print the token ids of a text",
	define: func(flags *flag.FlagSet) action {
		model := flags.String("m", "", modelUsage+"; it need have no weights")
		path := flags.String("f", "", "the text's `file`, or - for standard input")
		var options llm.TokenizeOptions
		flags.BoolVar(&options.Bare, "no-bos", false, "leave out the markers that the model wants around a text")
		flags.BoolVar(&options.Special, "special", false, "read the spelling of a control token as that token")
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
			return json.NewEncoder(con.out).Encode(append([]llm.Token{}, tokenizer.Tokenize(text, &options)...))
		}
	},
}
