package main

import (
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

func TestTokenize(t *testing.T) {
	vocabulary := testenv.Data(t, "vocab/ggml-vocab-llama-spm.gguf")
	for _, c := range []struct{ text, flag, want string }{
		{"Hello world\n", "--no-bos=false", "[1,15043,3186,13]\n"},
		{"\uFEFFHello world\r\n", "--no-bos", "[15043,3186,30004,13]\n"},
		{"", "--no-bos", "[]\n"},
		{"</s>", "--no-bos", "[1533,29879,29958]\n"},
		{"</s>", "--special", "[1,2]\n"},
	} {
		if got, stderr, _ := invoke(t, c.text, "tokenize", "-m", vocabulary, "-f", "-", c.flag); got != c.want {
			t.Errorf("%q with %s: got %q and %q, want %q", c.text, c.flag, got, stderr, c.want)
		}
	}
	fail(t, "-f", "tokenize", "-m", vocabulary)
}
