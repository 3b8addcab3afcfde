package main

import (
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

// The model's weights are random, but even so a text is nearest to itself.
func TestAnAnswerCitesTheNearestPassageFirst(t *testing.T) {
	model, err := llm.OpenFS(t.Context(), synthetic.FS(), "llama-tiny:q8_0", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	index, err := newIndex(t.Context(), model, fstest.MapFS{
		"a.txt":     {Data: []byte("cats purr\n\ndogs bark")},
		"more/b.md": {Data: []byte("\ufeffbees hum\r\n\r\n\r\nowls\r\nhoot\r\n")},
		"c.png":     {Data: []byte("owls hoot")},
	})
	if err != nil || len(index.passages) != 4 {
		t.Fatalf("%+v, %v", index, err)
	}
	for query, want := range map[string]string{"owls+hoot": "Sources:\nmore/b.md:4\n", "": "ask with", strings.Repeat("1", 5000): "too long"} {
		response := httptest.NewRecorder()
		answerer{index, model}.ServeHTTP(response, httptest.NewRequest("GET", "/ask?q="+query, nil))
		if !strings.Contains(response.Body.String(), want) {
			t.Errorf("%.20s: got %q, want %q", query, response.Body, want)
		}
	}
}
