package anthropic_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
)

func ExampleNewHandler() {
	// A model with random weights; llm.Open takes the path of a real one.
	model, err := llm.OpenFS(context.Background(), synthetic.FS(), "llama-tiny:q8_0", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	mux := http.NewServeMux()
	mux.Handle("/v1/", anthropic.RequireKey("secret", anthropic.NewHandler(map[string]*llm.Model{"tiny": model}, nil)))

	body := strings.NewReader(`{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "stream": true}`)
	request, response := httptest.NewRequest("POST", "/v1/messages", body), httptest.NewRecorder()
	request.Header.Set("X-Api-Key", "secret")
	mux.ServeHTTP(response, request)
	first, _, _ := strings.Cut(response.Body.String(), "\n")
	fmt.Println(first)
	// Output: event: message_start
}
