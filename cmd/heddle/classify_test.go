package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
)

func TestClassifyTakesAFolder(t *testing.T) {
	t.Setenv("HEDDLE_CACHE", t.TempDir())
	folder, file := testenv.Model(t, "cross-encoder/ms-marco-MiniLM-L6-v2"), filepath.Join(t.TempDir(), "pairs.tsv")
	const question = "How many people live in Berlin?\t"
	if err := os.WriteFile(file, []byte(question+"Berlin has 3,520,031 inhabitants.\r\n"+question+"Cats sleep a lot.\r\nno tab"), 0o666); err != nil {
		t.Fatal(err)
	}
	out, stderr, status := invoke(t, "", "classify", "-m", folder, "-f", file, "--pairs", "--device", "cpu")
	var classes []llm.Class
	for line := range strings.Lines(out) {
		classes = slices.Concat(classes, decodeJSON[[]llm.Class](t, line))
	}
	if len(classes) != 2 || classes[0].Score < 0.99 || classes[1].Score > 0.01 || !strings.HasPrefix(out, `[{"label":"LABEL_0","score":`) {
		t.Errorf("got %s", out)
	}
	if status != 1 || !strings.Contains(stderr, "line 3: a pair has one tab") {
		t.Errorf("status %d: %s", status, stderr)
	}
	if listed := succeed(t, "list"); !strings.Contains(listed, folder) {
		t.Errorf("the cache has\n%s", listed)
	}
}

func TestClassifyNeedsAHead(t *testing.T) {
	if _, stderr, status := invoke(t, "a\n", "classify", "-m", tinyModel, "-f", "-"); status != 1 || !strings.Contains(stderr, "cannot classify") {
		t.Errorf("status %d: %s", status, stderr)
	}
}
