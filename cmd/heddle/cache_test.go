package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestPullListAndRemove(t *testing.T) {
	cache := t.TempDir()
	if err := os.CopyFS(cache, os.DirFS("../../llm/hub/testdata/cache")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("HEDDLE_CACHE", cache)
	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	const name = "owner/model@0123456789ab"
	if got := succeed(t, "list"); !strings.Contains(got, name+"   main        q8_0,Q4_K_M/m-Q4_K_M ") {
		t.Error(got)
	}
	succeed(t, "rm", "--source", name)
	if got := succeed(t, "pull", name+":q8_0"); !strings.HasSuffix(got, filepath.FromSlash("/converted/q8_0.gguf\n")) {
		t.Error(got)
	}
	fail(t, "downloads are off", "pull", name+":f16")
	succeed(t, "rm", "Owner/Model")
	fail(t, "not in the cache", "rm", name)
	if got := succeed(t, "list"); strings.Count(got, "\n") != 1 {
		t.Error(got)
	}
}

func TestVersion(t *testing.T) {
	if got := succeed(t, "version"); !strings.Contains(got, runtime.Version()) || got != succeed(t, "--version") {
		t.Error(got)
	}
}
