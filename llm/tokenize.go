package llm

import (
	"github.com/heddle/heddle/gguf"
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
	t, err := tokenizer.Load(f)
	if err != nil {
		return nil, err
	}
	return &Tokenizer{t}, nil
}

// Tokenize returns the tokens of a text.
func (t *Tokenizer) Tokenize(text string, options *TokenizeOptions) []Token {
	o := orZero(options)
	return t.tokenizer.Encode(nil, text, tokenizer.Options{AddSpecial: !o.Bare, ParseControl: o.Special})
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

// Detokenize is [Tokenizer.Detokenize] with the model's vocabulary.
func (m *Model) Detokenize(tokens []Token) (string, error) {
	return (&Tokenizer{m.tokenizer}).Detokenize(tokens)
}
