package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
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

// TestKilledConversions also runs as the process that is killed.
func TestKilledConversions(t *testing.T) {
	if out := os.Getenv("HEDDLE_TEST_OUT"); out != "" {
		succeed(t, "convert", "synthetic:llama-1b:q8_0", out, "--type", "q4_k_m", "-t", "1")
		return
	}
	out := filepath.Join(t.TempDir(), "out.gguf")
	if err := os.WriteFile(out, []byte("GGUF precious"), 0o666); err != nil {
		t.Fatal(err)
	}
	partials := func() []string {
		names, _ := filepath.Glob(out + ".*")
		return names
	}
	var previous []string
	for range 2 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledConversions$")
		child.Env = append(os.Environ(), "HEDDLE_TEST_OUT="+out)
		if err := child.Start(); err != nil {
			t.Fatal(err)
		}
		isBegun := func(name string) bool {
			info, err := os.Stat(name)
			return err == nil && info.Size() > 0 && !slices.Contains(previous, name)
		}
		for deadline := time.Now().Add(time.Minute); !slices.ContainsFunc(partials(), isBegun); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the other process writes nothing")
			}
		}
		child.Process.Kill()
		child.Wait()
		data, _ := os.ReadFile(out)
		if previous = partials(); string(data) != "GGUF precious" || len(previous) != 1 {
			t.Fatalf("the output holds %.20q, beside %v", data, previous)
		}
	}
	succeed(t, "convert", tinyModel, out)
	if succeed(t, "inspect", out); len(partials()) > 0 {
		t.Errorf("%v is left", partials())
	}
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
