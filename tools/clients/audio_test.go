package clients

import (
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/openai"
)

func TestPythonClientTranscribes(t *testing.T) {
	python, path := testenv.Python(t), filepath.Join(t.TempDir(), "whisper.gguf")
	if err := convert.File(t.Context(), testenv.Model(t, "openai/whisper-tiny"), path, &convert.Options{Type: "q8_0"}); err != nil {
		t.Fatal(err)
	}
	m, err := llm.Open(t.Context(), path, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	server := httptest.NewServer(openai.RequireKey(key, openai.NewHandler(map[string]*llm.Model{"whisper": m}, nil)))
	defer server.Close()
	if output, err := exec.Command(python, "testdata/audio_client.py", server.URL, key, testenv.Recordings(t)).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
