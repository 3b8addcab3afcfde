package llm_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
)

func TestOpenTokenizer(t *testing.T) {
	tok, err := llm.OpenTokenizer(testenv.Data(t, "vocab/ggml-vocab-llama-spm.gguf"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		options *llm.TokenizeOptions
		want    []llm.Token
		text    string
	}{
		{nil, []llm.Token{1, 15043, 829, 29879, 29958}, "Hello</s>"},
		{&llm.TokenizeOptions{Bare: true, Special: true}, []llm.Token{15043, 2}, "Hello"},
	} {
		got := tok.Tokenize("Hello</s>", c.options)
		if text, err := tok.Detokenize(got); !slices.Equal(got, c.want) || text != c.text || err != nil {
			t.Errorf("%+v: got %v, and then %q, %v", c.options, got, text, err)
		}
	}
	if _, err := tok.Detokenize([]llm.Token{32000}); !errors.Is(err, llm.ErrInvalid) {
		t.Errorf("a token outside the vocabulary: %v", err)
	}
}

func TestOpenTokenizerRefusals(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vocabulary.gguf")
	if _, err := llm.OpenTokenizer(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: %v", err)
	}
	metadata := new(gguf.Metadata)
	metadata.Set("tokenizer.ggml.model", "gpt2")
	metadata.Set("tokenizer.ggml.pre", "novel")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(gguf.Write(file, metadata, nil), file.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = llm.OpenTokenizer(path)
	for _, want := range []string{`"novel" is not supported`, "qwen35", "gpt-4o", "tekken"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}
