package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
)

func TestAMissingRecordingSparesTheOthers(t *testing.T) {
	model, err := llm.OpenFS(t.Context(), synthetic.FS(), "whisper-toy:q8_0", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	path := filepath.Join(t.TempDir(), "a.wav")
	if err := os.WriteFile(path, testenv.Hum(1), 0o666); err != nil {
		t.Fatal(err)
	}
	if err := subtitleAll(t.Context(), model, []string{path + "x", path}); !strings.Contains(err.Error(), "a.wavx") {
		t.Error(err)
	}
	if srt, err := os.ReadFile(path + ".srt"); !strings.HasPrefix(string(srt), "1\n00:00:00,") {
		t.Errorf("%q, %v", srt, err)
	}
}
