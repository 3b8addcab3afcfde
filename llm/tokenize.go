package llm

import (
	"context"
	"fmt"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/ollama"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// A Tokenizer turns text into tokens and back. It is safe for concurrent use.
type Tokenizer struct{ tokenizer *tokenizer.Tokenizer }

// TokenizeOptions steer [Tokenizer.Tokenize].
type TokenizeOptions struct {
	// Bare leaves out the markers that the model wants around a text, such as BOS.
	Bare bool
	// Special turns the spelling of a control token into that token. It is only
	// for text that you trust.
	Special bool
}

func (o TokenizeOptions) internal() tokenizer.Options {
	return tokenizer.Options{AddSpecial: !o.Bare, ParseControl: o.Special}
}

// OpenTokenizer reads only the vocabulary of a GGUF file, which need not have
// any weights.
func OpenTokenizer(path string) (*Tokenizer, error) {
	f, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return LoadTokenizer(f)
}

// LoadTokenizer is like [OpenTokenizer] for a file that is open already, and
// leaves it open.
func LoadTokenizer(f *gguf.File) (*Tokenizer, error) {
	f, err := ollama.Translate(f)
	if err != nil {
		return nil, err
	}
	t, err := tokenizer.Load(f)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{t}, nil
}

// Tokenize returns the tokens of a text.
func (t *Tokenizer) Tokenize(text string, options *TokenizeOptions) []Token {
	return t.tokenizer.Encode(nil, text, orZero(options).internal())
}

// TokenizeAtMost is like [Tokenizer.Tokenize] for a text of unknown size. It fails with
// [ErrTooLong] as soon as there are more tokens than limit, and reads no further.
func (t *Tokenizer) TokenizeAtMost(ctx context.Context, text string, limit int, options *TokenizeOptions) ([]Token, error) {
	tokens, whole, err := t.tokenizer.EncodeAtMost(ctx, text, limit, orZero(options).internal())
	if err == nil && !whole {
		return nil, tooLong(limit)
	}
	return tokens, err
}

func tooLong(room int) error {
	return fmt.Errorf("%w: it has more than the %d tokens for which there is room", ErrTooLong, room)
}

// Detokenize returns the text of tokens, without the control tokens. It is not
// valid UTF-8 if they begin or end inside a character.
func (t *Tokenizer) Detokenize(tokens []Token) (string, error) {
	text, err := t.tokenizer.Decode(tokens)
	if err != nil {
		return "", invalid("%w", err)
	}
	return text, nil
}

// Tokenize is [Tokenizer.Tokenize] with the model's vocabulary.
func (m *Model) Tokenize(text string, options *TokenizeOptions) []Token {
	return (&Tokenizer{m.tokenizer}).Tokenize(text, options)
}

// TokenizeAtMost is [Tokenizer.TokenizeAtMost] with the model's vocabulary.
func (m *Model) TokenizeAtMost(ctx context.Context, text string, limit int, options *TokenizeOptions) ([]Token, error) {
	return (&Tokenizer{m.tokenizer}).TokenizeAtMost(ctx, text, limit, options)
}

// Detokenize is [Tokenizer.Detokenize] with the model's vocabulary.
func (m *Model) Detokenize(tokens []Token) (string, error) {
	return (&Tokenizer{m.tokenizer}).Detokenize(tokens)
}
