package llmtest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

// Encoders lists the tiny models that embed or rerank: one of each family of encoders.
func Encoders() []string { return modeltest.Encoders() }

// CompareEncoder is like [Workload.Compare] for one of [Encoders]. It returns the largest of the [Errors].
func CompareEncoder(ctx context.Context, name, mixName string, options llm.Options) (float64, error) {
	f, err := modeltest.Open(name, mixName)
	if err != nil {
		return 0, err
	}
	got, err := Encode(ctx, f, options)
	if err != nil {
		return 0, err
	}
	if f, err = widened(f); err != nil {
		return 0, err
	}
	want, err := Encode(ctx, f, llm.Options{})
	if err != nil {
		return 0, fmt.Errorf("on the CPU: %w", err)
	}
	return slices.Max(Errors(got, want)), nil
}

// Encode loads an encoder, and returns its vectors for texts from one word to several windows
// long. A reranker gives one row, of their scores.
func Encode(ctx context.Context, f *gguf.File, options llm.Options) ([][]float32, error) {
	options.Context = 256
	m, err := llm.Load(ctx, f, &options)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	words := strings.Fields(strings.Repeat("the quick brown fox jumps over a lazy dog, and 12 more ", 4))
	var texts []string
	for i, count := range []int{1, 40, 3, 12, 7, 2} {
		texts = append(texts, strings.Join(words[i:i+count], " "))
	}
	if m.Info().Reranks {
		scores, _, err := m.Rerank(ctx, "a fox", texts, nil)
		return [][]float32{scores}, err
	}
	vectors, _, err := m.Embed(ctx, texts, nil)
	return vectors, err
}
