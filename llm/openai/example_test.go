package openai_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/openai"
)

func ExampleNewHandler() {
	// A model with random weights; llm.Open takes the path of a real one.
	model, err := llm.OpenFS(context.Background(), synthetic.FS(), "llama-tiny:q8_0", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	mux := http.NewServeMux()
	mux.Handle("/v1/", openai.RequireKey("secret", openai.NewHandler(map[string]*llm.Model{"tiny": model}, nil)))

	for _, key := range []string{"secret", "guess"} {
		body := `{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "stream": true}`
		request, response := httptest.NewRequest("POST", "/v1/chat/completions", strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+key)
		mux.ServeHTTP(response, request)
		fmt.Println(response.Code, response.Header().Get("Content-Type"))
	}
	// Output:
	// 200 text/event-stream
	// 401 application/json
}
