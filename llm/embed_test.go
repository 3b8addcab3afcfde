package llm_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
	"github.com/heddle/heddle/tensor"
)

func TestADecoderFollowsItsPipeline(t *testing.T) {
	f := newFixture("llama")
	f.metadata.Set("tokenizer.ggml.add_bos_token", false)
	f.metadata.Set("sentence_transformers.max_seq_length", uint32(48))
	f.metadata.Set("sentence_transformers.prompts.passage", "<turn>")
	m := load(t, f.file(t, tensor.F32), nil)
	embed := func(text string, o llm.EmbedOptions) ([]float32, error) {
		vectors, _, err := m.Embed(t.Context(), []string{text}, &o)
		return slices.Concat(vectors...), err
	}

	// Only the prompt's spelling of a control token is that token.
	want, _, err := m.EmbedTokens(t.Context(), [][]llm.Token{append([]llm.Token{turn}, m.Tokenize("<turn>", nil)...)}, nil)
	if got := must(embed("<turn>", llm.EmbedOptions{Prompt: "document"}))(t); !slices.Equal(got, must(want, err)(t)[0]) {
		t.Error("a document's vector is not that of its prompt and text")
	}
	if got := must(embed("", llm.EmbedOptions{Prompt: "query"}))(t); !slices.Equal(got, make([]float32, width)) {
		t.Error("a text without tokens has a vector that is not zero")
	}
	if _, err := embed(strings.Repeat("x", 49), llm.EmbedOptions{}); !errors.Is(err, llm.ErrTooLong) {
		t.Errorf("a text past max_seq_length gave %v", err)
	}
	for want, o := range map[string]llm.EmbedOptions{
		"needs an encoder":                {Pooling: llm.PoolCLS},
		`only "document, passage, query"`: {Prompt: "title"},
		"both normalized":                 {Normalized: true, Unnormalized: true},
	} {
		if _, err := embed("a", o); !errors.Is(err, llm.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestDimensionsShortenAndThenNormalize(t *testing.T) {
	m := load(t, must(modeltest.Open("gemma-embedding", "f32"))(t), &llm.Options{Context: 32})
	embed := func(o llm.EmbedOptions) []float32 {
		vectors, _, err := m.Embed(t.Context(), []string{"some text"}, &o)
		return must(vectors, err)(t)[0]
	}
	start, short := embed(llm.EmbedOptions{})[:40], embed(llm.EmbedOptions{Dimensions: 40})
	if len(short) != 40 || math.Abs(dot(short, short)-1) > 1e-5 || math.Abs(dot(short, start)-math.Sqrt(dot(start, start))) > 1e-5 {
		t.Errorf("%v is not %v at length 1", short, start)
	}
	if _, _, err := m.Embed(t.Context(), nil, &llm.EmbedOptions{Dimensions: 257}); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("too many dimensions gave %v", err)
	}
}
