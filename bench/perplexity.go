package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

// Perplexity measures how well the model predicts a text, as llama-perplexity
// does: the text is cut into chunks of the model's context, each is read from an
// empty cache, and its second half is scored.
//
// It scores at most the given number of chunks, or all if that is 0. After each
// it calls progress, if that is not nil, with the result so far.
func Perplexity(ctx context.Context, m *llm.Model, text string, chunks int, progress func(done, total int, perplexity float64)) (float64, error) {
	tokens, size := m.Tokenize(strings.TrimSuffix(text, "\n"), nil), m.Info().Context
	switch available := len(tokens) / size; {
	case chunks < 0:
		return 0, errors.New("the number of chunks cannot be negative")
	case size < 3:
		return 0, fmt.Errorf("a context of %d leaves no token to score", size)
	case available == 0:
		return 0, fmt.Errorf("the text has %d tokens, fewer than one chunk of %d", len(tokens), size)
	case chunks == 0 || chunks > available:
		chunks = available
	}
	markers := m.Tokenize("", nil)
	var sum, count, perplexity float64
	for i := range chunks {
		chunk := slices.Clone(tokens[i*size:][:size])
		if len(markers) > 0 && markers[0] == tokens[0] {
			chunk[0] = tokens[0] // the model expects every text to begin with it
		}
		scores, err := m.Score(ctx, chunk, size/2+1)
		if err != nil {
			return 0, err
		}
		for _, score := range scores {
			sum += float64(score)
		}
		count += float64(len(scores))
		if perplexity = math.Exp(-sum / count); progress != nil {
			progress(i+1, chunks, perplexity)
		}
	}
	return perplexity, nil
}
