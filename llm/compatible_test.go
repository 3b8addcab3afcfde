package llm_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/llm"
)

// The first release wrote testdata/tiny.gguf, and every later one must run it: never
// write it again. llama.cpp gives the same tokens, and each leads the next best by 0.16 or more.
func TestAFileOfTheFirstReleaseRuns(t *testing.T) {
	m := must(llm.Open(t.Context(), "testdata/tiny.gguf", nil))(t)
	defer m.Close()
	want := []llm.Token{284, 97, 258, 283, 96, 96, 187, 96, 132, 218}
	got := m.Tokenize("a cab", nil)
	for piece, err := range m.Generate(t.Context(), "a cab", &llm.GenerateOptions{MaxTokens: 6}) {
		got = append(got, must(piece, err)(t).Token)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
