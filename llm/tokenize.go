package llm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"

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

// A Span is a range of a text's bytes.
type Span struct {
	Start int `json:"start"`
	End   int `json:"end"`
}

// TokenizeSpans is like [Tokenizer.Tokenize], and also gives the bytes of text that each
// token stands for. A marker such as BOS has an empty span.
//
// The spans are in order. They leave out what the tokenizer drops, such as the spaces
// between WordPiece's words. The tokens of one character divide its bytes among
// them, or if it was normalized each have them all.
func (t *Tokenizer) TokenizeSpans(text string, options *TokenizeOptions) ([]Token, []Span) {
	tokens, located, _, _ := t.tokenizer.Locate(context.Background(), text, math.MaxInt, orZero(options).internal()) // only the context could fail
	spans := make([]Span, len(located))
	for i, s := range located {
		spans[i] = Span(s)
	}
	return tokens, spans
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

// TokenizeSpans is [Tokenizer.TokenizeSpans] with the model's vocabulary.
func (m *Model) TokenizeSpans(text string, options *TokenizeOptions) ([]Token, []Span) {
	return (&Tokenizer{m.tokenizer}).TokenizeSpans(text, options)
}

// encodeText returns the tokens of a text that must fit in the context, or be cut to it.
func (m *Model) encodeText(ctx context.Context, text string, options tokenizer.Options, truncate bool) ([]Token, error) {
	tokens, whole, err := m.tokenizer.EncodeAtMost(ctx, text, m.info.Context, options)
	if err == nil && !whole && !truncate {
		return nil, tooLong(m.info.Context)
	}
	return tokens, err
}

// encodeAll encodes n inputs on all processors, since a GPU embeds a text faster than
// one of them can tokenize it. The error is that of the first input to have one.
func encodeAll[T any](n int, encode func(int) (T, error)) ([]T, error) {
	const leastEach = 8 // inputs that repay the start of a goroutine
	results, errs := make([]T, n), make([]error, n)
	var claimed atomic.Int64
	work := func() {
		for i := claimed.Add(1) - 1; i < int64(n); i = claimed.Add(1) - 1 {
			if results[i], errs[i] = encode(int(i)); errs[i] != nil {
				claimed.Store(int64(n)) // all before it have been claimed
			}
		}
	}
	var helpers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), n/leastEach) - 1 {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	return results, cmp.Or(errs...)
}
