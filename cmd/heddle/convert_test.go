package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
)

func TestConvert(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, "convert", "synthetic:llama-tiny:f16", "f16.gguf")
	succeed(t, "convert", "f16.gguf", "q8.gguf", "--type", "Q8_0", "-t", "2")
	if text := succeed(t, "inspect", "q8.gguf"); !strings.Contains(text, "5 F32, 16 Q8_0") {
		t.Error(text)
	}
	fail(t, "the types are f32, f16", "convert", "f16.gguf", "out.gguf", "--type", "q9")
	fail(t, "its own source", "convert", "f16.gguf", "./f16.gguf")
}

func TestOnlyNamesReachTheHub(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_OFFLINE", "")
	t.Setenv("HEDDLE_CACHE", t.TempDir())
	t.Chdir(t.TempDir())
	if err := os.Mkdir("models", 0o777); err != nil {
		t.Fatal(err)
	}

	for _, typo := range []string{"models/typo", "modles/x.gguf", "x"} {
		fail(t, typo, "inspect", typo)
		fail(t, typo, "convert", typo, "out.gguf")
	}
	fail(t, "is a folder", "inspect", "models")
	if requests.Load() != 0 {
		t.Error("a path reached the hub")
	}
	fail(t, "no such repository", "inspect", "owner/name:q8_0")
	fail(t, "no such repository", "convert", "owner/name", "out.gguf")
}
