package llm

import (
	"context"
	"fmt"

	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/step"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// RerankOptions steer [Model.Rerank].
type RerankOptions struct {
	Truncate bool // cut a pair that is too long, the longer text first, instead of refusing it
}

// Rerank scores how well each document answers the query, with a model for which
// [Info.Reranks] is true. The scores are logits: higher is better.
func (m *Model) Rerank(ctx context.Context, query string, documents []string, options *RerankOptions) ([]float32, Usage, error) {
	if !m.info.Reranks {
		return nil, Usage{}, invalid("the model has no head that gives one score, so it cannot rerank")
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
		requests[i] = engine.Request{Prompt: step.Pair(tokens, second), To: 1, Row: func(_ int, row []float32) { scores[i] = row[0] }}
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

// truncatePair cuts two texts to n tokens in all, the longer first, as transformers does.
func truncatePair(a, b []Token, n int) ([]Token, []Token) {
	if len(a) > len(b) {
		b, a = truncatePair(b, a, n)
		return a, b
	}
	a = a[:min(len(a), n/2)]
	return a, b[:min(len(b), n-len(a))]
}
