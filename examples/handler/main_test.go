package main

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/heddle/heddle/backend/cpu"
)

func TestAnItemIsItsOwnBestMatch(t *testing.T) {
	device, err := cpu.Open(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	catalogue := randomCatalogue()[:100*width]
	handler, err := newRanker(t.Context(), device, catalogue)
	if err != nil {
		t.Fatal(err)
	}
	post := func(query []float32) *httptest.ResponseRecorder {
		body, _ := json.Marshal(query)
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("POST", "/", bytes.NewReader(body)))
		return w
	}
	if w := post(catalogue[42*width:][:width]); !strings.HasPrefix(w.Body.String(), "[42,") {
		t.Errorf("got %s", w.Body)
	}
	if w := post([]float32{1}); w.Code != http.StatusBadRequest {
		t.Errorf("a short query gave %d: %s", w.Code, w.Body)
	}
}
