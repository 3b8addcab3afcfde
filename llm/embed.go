package llm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// Pooling says how the states of a text's tokens become one vector.
type Pooling int

// The poolings. Their values are those of GGUF's pooling_type.
const (
	PoolDefault Pooling = iota // the file's own, or else PoolLast for a decoder and PoolMean for an encoder
	PoolMean
	PoolCLS // the first token
	PoolLast
)

// EmbedOptions steer [Model.Embed].
type EmbedOptions struct {
	Pooling      Pooling
	Unnormalized bool // leave vectors as they are, and not of length 1
	Truncate     bool // cut a text that is too long, instead of refusing it
}

// RerankOptions steer [Model.Rerank].
type RerankOptions struct {
	Truncate bool // cut a pair that is too long, the longer text first, instead of refusing it
}

// Embed returns a vector of [Info.Width] for each text. Any model can embed.
func (m *Model) Embed(ctx context.Context, texts []string, options *EmbedOptions) ([][]float32, Usage, error) {
	inputs := make([][]Token, len(texts))
	for i, text := range texts {
		tokens, whole, err := m.tokenizer.EncodeAtMost(ctx, text, m.info.Context, tokenizer.Options{AddSpecial: true})
		if err != nil {
			return nil, Usage{}, err
		}
		if inputs[i] = tokens; !whole && !orZero(options).Truncate {
			return nil, Usage{}, fmt.Errorf("text %d: %w", i+1, tooLong(m.info.Context))
		}
	}
	return m.EmbedTokens(ctx, inputs, options)
}

// EmbedTokens is [Model.Embed] for texts that are tokenized already.
func (m *Model) EmbedTokens(ctx context.Context, inputs [][]Token, options *EmbedOptions) ([][]float32, Usage, error) {
	o := orZero(options)
	if o.Pooling == PoolDefault {
		o.Pooling = m.pooling
	}
	vectors, requests := make([][]float32, len(inputs)), make([]engine.Request, len(inputs))
	for i, tokens := range inputs {
		if o.Truncate {
			tokens = m.truncate(tokens, m.info.Context)
		}
		if err := m.check(tokens, 0); err != nil {
			return nil, Usage{}, fmt.Errorf("text %d: %w", i+1, err)
		}
		r := engine.Request{Prompt: tokens, Hidden: true, To: len(tokens)}
		switch o.Pooling {
		case PoolMean:
		case PoolCLS:
			r.To = 1
		case PoolLast:
			r.From = r.To - 1
		default:
			return nil, Usage{}, invalid("unknown pooling %d", o.Pooling)
		}
		mean, weight := make([]float32, m.info.Width), 1/float32(r.To-r.From)
		r.Row = func(_ int, row []float32) {
			for i, x := range row[:len(mean)] {
				mean[i] += weight * x
			}
		}
		vectors[i], requests[i] = mean, r
	}
	usage, err := m.evaluate(ctx, requests...)
	if err == nil {
		err = checkFinite(vectors...)
	}
	if err != nil {
		return nil, Usage{}, err
	}
	if !o.Unnormalized {
		for _, v := range vectors {
			normalize(v)
		}
	}
	return vectors, usage, nil
}

// Rerank scores how well each document answers the query, with a model for which
// [Info.Reranks] is true. The scores are logits: higher is better.
func (m *Model) Rerank(ctx context.Context, query string, documents []string, options *RerankOptions) ([]float32, Usage, error) {
	if !m.info.Reranks {
		return nil, Usage{}, invalid("the model has no scoring head, so it cannot rerank")
	}
	markers, _ := m.tokenizer.Pair(nil, nil)
	room := max(m.info.Context-len(markers), 0)
	// One token more than there is room for shows that a text is too long.
	a, _, err := m.tokenizer.EncodeAtMost(ctx, query, room+1, tokenizer.Options{})
	if err != nil {
		return nil, Usage{}, err
	}
	scores, requests := make([]float32, len(documents)), make([]engine.Request, len(documents))
	for i, document := range documents {
		b, _, err := m.tokenizer.EncodeAtMost(ctx, document, room+1, tokenizer.Options{})
		if err != nil {
			return nil, Usage{}, err
		}
		if len(a)+len(b) > room && !orZero(options).Truncate {
			return nil, Usage{}, fmt.Errorf("document %d, with the query: %w", i+1, tooLong(m.info.Context))
		}
		tokens, second := m.tokenizer.Pair(truncatePair(a, b, room))
		if err := m.check(tokens, 0); err != nil {
			return nil, Usage{}, fmt.Errorf("document %d: %w", i+1, err)
		}
		requests[i] = engine.Request{Prompt: tokens, Second: second, To: 1, Row: func(_ int, row []float32) { scores[i] = row[0] }}
	}
	usage, err := m.evaluate(ctx, requests...)
	if err == nil {
		err = checkFinite(scores)
	}
	if err != nil {
		return nil, Usage{}, err
	}
	return scores, usage, nil
}

// checkFinite keeps a NaN out of the caller's index, where it would do its harm later.
func checkFinite(results ...[]float32) error {
	for _, result := range results {
		if slices.ContainsFunc(result, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
			return errors.New("the model's result is not finite, so its weights are probably damaged")
		}
	}
	return nil
}

// truncate cuts tokens to n, and keeps the marker that the model ends texts with.
func (m *Model) truncate(tokens []Token, n int) []Token {
	if len(tokens) <= n {
		return tokens
	}
	markers, last := m.Tokenize("", nil), tokens[len(tokens)-1]
	if n > 0 && len(markers) > 0 && last == markers[len(markers)-1] {
		return append(slices.Clip(tokens[:n-1]), last)
	}
	return tokens[:n]
}

// truncatePair cuts two texts to n tokens in all, the longer first, as transformers does.
func truncatePair(a, b []Token, n int) ([]Token, []Token) {
	if len(a) > len(b) {
		b, a = truncatePair(b, a, n)
		return a, b
	}
	a = a[:min(len(a), n/2)]
	return a, b[:min(len(b), n-len(a))]
}

func normalize(v []float32) {
	var squares float64
	for _, x := range v {
		squares += float64(x) * float64(x)
	}
	if squares == 0 {
		return
	}
	scale := float32(1 / math.Sqrt(squares))
	for i := range v {
		v[i] *= scale
	}
}
