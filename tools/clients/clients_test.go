package clients

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
	"github.com/heddle/heddle/llm/convert"
	"github.com/heddle/heddle/llm/openai"
)

var schemas = flag.Bool("schemas", false, "draw and validate some 700 constrained samples")

const key = "test-key"

// serve returns the URL, without /v1, of the models "chat", "embed" and "rerank".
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
	mux, messages := http.NewServeMux(), anthropic.RequireKey(key, anthropic.NewHandler(models, nil))
	mux.Handle("/v1/messages", messages)
	mux.Handle("/v1/messages/", messages)
	mux.Handle("/", openai.RequireKey(key, openai.NewHandler(models, nil)))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestPythonClients(t *testing.T) {
	python, url := testenv.Python(t), serve(t)
	for _, script := range []string{"openai_client", "anthropic_client", "schemas"} {
		t.Run(script, func(t *testing.T) {
			if script == "schemas" && !*schemas {
				t.Skip("it takes minutes, so it needs the flag -schemas")
			}
			output, err := exec.Command(python, "testdata/"+script+".py", url, key).CombinedOutput()
			if t.Logf("%s", output); err != nil {
				t.Error(err)
			}
		})
	}
}
