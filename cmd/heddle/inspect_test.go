package main

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/tensor"
)

func TestInspect(t *testing.T) {
	const escapes = "\x1b[2J\u009b\u202e\x7f\r"
	var m gguf.Metadata
	m.Set("key"+escapes, []string{escapes})
	m.Set("bytes", []uint8{1, 2})
	m.Set("floats", []float32{0.1, float32(math.Inf(-1))})
	blocks, err := tensor.FromBytes(tensor.IQ4_NL, make([]byte, 36), 2, 32)
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	if err := gguf.Write(&file, &m, []gguf.Tensor{{Name: escapes, Source: blocks}}); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "odd.gguf")
	if err := os.WriteFile(path, file.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}

	text, report := succeed(t, "inspect", path), succeed(t, "inspect", path, "--json")
	if strings.ContainsAny(text+report, "\x1b\u009b\u202e\x7f\r") {
		t.Errorf("escapes reach the terminal: %q", text+report)
	}
	for _, want := range []string{"64 parameters in 36 bytes", `key\x1b[2J`, "[0.1, -Inf]", "IQ4_NL  [2 32]"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from\n%s", want, text)
		}
	}
	var got any
	if err := json.Unmarshal([]byte(report), &got); err != nil {
		t.Fatal(err)
	}
	want := map[string]any{
		"version":  3.0,
		"metadata": map[string]any{"key" + escapes: []any{escapes}, "bytes": []any{1.0, 2.0}, "floats": []any{0.1, "-Inf"}},
		"tensors":  []any{map[string]any{"name": escapes, "type": "IQ4_NL", "shape": []any{2.0, 32.0}, "bytes": 36.0}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestInspectSynthetic(t *testing.T) {
	if text := succeed(t, "inspect", "synthetic:llama-tiny:q8_0"); !strings.Contains(text, "16 Q8_0") {
		t.Error(text)
	}
	fail(t, "llama-1b, llama-70b, llama-8b", "inspect", "synthetic:llama-3b:q8_0")
}
