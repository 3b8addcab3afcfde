package serving_test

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
	"github.com/heddle/heddle/llm/serving"
)

func ExampleMetrics() {
	// A model with random weights; llm.Open takes the path of a real one.
	model, err := llm.OpenFS(context.Background(), synthetic.FS(), "llama-tiny:q8_0", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	models := map[string]*llm.Model{"tiny": model}
	metrics := serving.NewMetrics(models)
	mux := http.NewServeMux()
	mux.Handle("/v1/", openai.NewHandler(models, &serving.Options{Observe: metrics.Observe}))
	mux.Handle("/metrics", metrics)

	body := strings.NewReader(`{"prompt": "Hello", "max_tokens": 4, "ignore_eos": true}`)
	mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/v1/completions", body))
	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.Contains(line, "_count{") {
			fmt.Print(line)
		}
	}
	// Output:
	// heddle_http_request_duration_seconds_count{route="/v1/completions"} 1
	// heddle_queue_seconds_count{model="tiny"} 1
	// heddle_time_to_first_token_seconds_count{model="tiny"} 1
	// heddle_time_between_tokens_seconds_count{model="tiny"} 3
}
