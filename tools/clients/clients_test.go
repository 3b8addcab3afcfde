package clients

import (
	"flag"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/openai"
)

var schemas = flag.Bool("schemas", false, "draw and validate 200 constrained samples")

const key = "test-key"

// serve returns the base URL of the models "chat", "embed" and "rerank".
func serve(t *testing.T) string {
	models := map[string]*llm.Model{}
	for name, repository := range map[string]string{
		"chat":   "HuggingFaceTB/SmolLM2-135M-Instruct",
		"embed":  "sentence-transformers/all-MiniLM-L6-v2",
		"rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
	} {
		path := filepath.Join(t.TempDir(), name+".gguf")
		if err := convert.File(t.Context(), testenv.Model(t, repository), path, &convert.Options{Type: "q8_0"}); err != nil {
			t.Fatal(err)
		}
		m, err := llm.Open(t.Context(), path, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { m.Close() })
		models[name] = m
	}
	server := httptest.NewServer(openai.RequireKey(key, openai.NewHandler(models, nil)))
	t.Cleanup(server.Close)
	return server.URL + "/v1"
}

func TestPythonClient(t *testing.T) {
	python, url := testenv.Python(t), serve(t)
	for _, script := range []string{"client", "schemas"} {
		t.Run(script, func(t *testing.T) {
			if script == "schemas" && !*schemas {
				t.Skip("it takes about a minute, so it needs the flag -schemas")
			}
			output, err := exec.Command(python, "testdata/"+script+".py", url, key).CombinedOutput()
			if t.Logf("%s", output); err != nil {
				t.Error(err)
			}
		})
	}
}
