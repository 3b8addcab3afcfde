package openai_test

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/openai"
)

func TestEmbeddingAndRerankFields(t *testing.T) {
	m := tinyModel(t, &llm.Options{Context: 64})
	h := openai.NewHandler(map[string]*llm.Model{"m": m}, nil)
	post := func(path, body string) (int, string) {
		response := httptest.NewRecorder()
		h.ServeHTTP(response, httptest.NewRequest("POST", "/v1/"+path, strings.NewReader(body)))
		return response.Code, response.Body.String()
	}
	_, hello := post("embeddings", `{"input":"hello"}`)
	ids, _ := json.Marshal(m.Tokenize("hello", nil))
	long := fmt.Sprintf(`"input":%q`, strings.Repeat("1 ", 500))
	for _, c := range []struct {
		path, fields string
		status       int
		want         string
	}{
		{"embeddings", `"input":` + string(ids), 400, "check_embedding_ctx_length=False"},
		{"embeddings", `"model_tokens":true,"input":` + string(ids), 200, hello},
		{"embeddings", `"input":"hello","input_type":"search_query"`, 200, hello},
		{"embeddings", `"input":"hello","prompt_name":"title"`, 400, "no prompt"},
		{"embeddings", `"input":"a","dimensions":1`, 200, `1],"index":0`}, // one element, at length 1
		{"embeddings", `"input":["a",""]`, 200, `"index":1`},
		{"embeddings", `"input":"a","add_special_tokens":false`, 400, "add_special_tokens"},
		{"embeddings", long, 400, "context_length_exceeded"},
		{"embeddings", long + `,"truncate":true`, 200, `"prompt_tokens":64`},
		{"embeddings", long + `,"truncate_prompt_tokens":-1`, 200, `"prompt_tokens":64`},
		{"embeddings", long + `,"truncate":"START"`, 400, "truncate must be"},
		{"embeddings", long + `,"truncate":{}`, 400, "truncate must be"},
		{"rerank", `"query":"q","documents":["a",{"content":"b"}]`, 400, "document 2 must be"},
		{"rerank", `"query":"q","documents":[null]`, 400, "document 1 must be"},
		{"rerank", `"query":"q","documents":[{"text":null}]`, 400, "document 1 must be"},
		{"rerank", `"query":"q","documents":["a"],"max_tokens_per_doc":9`, 400, "max_tokens_per_doc"},
		{"rerank", `"query":"","documents":["",{"text":""}]`, 400, "cannot rerank"}, // only the model is wrong
	} {
		if status, body := post(c.path, "{"+c.fields+"}"); status != c.status || !strings.Contains(body, c.want) {
			t.Errorf("%.80s: got %d %.200s, want %d with %.80q", c.fields, status, body, c.status, c.want)
		}
	}
}
