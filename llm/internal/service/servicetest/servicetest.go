// Package servicetest helps to test the handlers of any API.
package servicetest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/modeltest"
)

// Thinker is a chat template that shows every field, and leaves the reasoning open if that is enabled.
const Thinker = `{{ reasoning_effort }}{% for m in messages %}[{{ m.role }}]{{ m.reasoning_content }}</think>{{ m.content }}{% endfor %}` +
	`{% if add_generation_prompt %}[assistant]{{ '<think>' if enable_thinking else '<think></think>' }}{% endif %}`

// Tiny opens a small model with random weights, for the length of a test.
func Tiny(t testing.TB, options *llm.Options) *llm.Model {
	t.Helper()
	m, err := llm.OpenFS(t.Context(), modeltest.FS{}, "llama-tiny:q8_0", options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

// A JSON is a decoded body or event.
type JSON map[string]any

// At returns the value at a path such as "choices.0.text", or nil.
func (j JSON) At(path string) any {
	var v any = map[string]any(j)
	for step := range strings.SplitSeq(path, ".") {
		object, _ := v.(map[string]any)
		list, _ := v.([]any)
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			v = list[i]
		} else {
			v = object[step]
		}
	}
	return v
}

// Text returns the string at a path, or the JSON of what else is there, or "" for nothing.
func (j JSON) Text(path string) string {
	v := j.At(path)
	if text, ok := v.(string); ok || v == nil {
		return text
	}
	data, _ := json.Marshal(v)
	return string(data)
}

// Int returns the number at a path, or 0.
func (j JSON) Int(path string) int {
	n, _ := j.At(path).(float64)
	return int(n)
}

// Decode returns a body, or each event of a stream, whose name must be its type.
func Decode(w *httptest.ResponseRecorder) (all []JSON, err error) {
	name, streamed := "", w.Header().Get("Content-Type") == "text/event-stream"
	for line := range strings.Lines(w.Body.String()) {
		data, isData := strings.CutPrefix(line, "data: ")
		if rest, ok := strings.CutPrefix(line, "event: "); ok {
			name = strings.TrimSpace(rest)
		} else if data != "[DONE]\n" && (isData || !streamed) {
			var j JSON
			if err := json.Unmarshal([]byte(data), &j); err != nil {
				return nil, err
			} else if streamed && j.Text("type") != name {
				return nil, fmt.Errorf("the event %s has the type %s", name, j.Text("type"))
			}
			all = append(all, j)
		}
	}
	return all, nil
}

// Post returns the status and what Decode does. The headers are names and values.
func Post(t testing.TB, h http.Handler, path, body string, headers ...string) (int, []JSON) {
	t.Helper()
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	h.ServeHTTP(w, r)
	all, err := Decode(w)
	if err != nil {
		t.Fatalf("%.300s: %v in %s", body, err, w.Body)
	}
	return w.Code, all
}

// Succeed is Post for a request that must get status 200.
func Succeed(t testing.TB, h http.Handler, path, body string, headers ...string) []JSON {
	t.Helper()
	status, all := Post(t, h, path, body, headers...)
	if status != http.StatusOK {
		t.Fatalf("%.300s: status %d: %v", body, status, all)
	}
	return all
}

// Outline returns the types of events, with a run of one type written once, and what they have at path, joined.
func Outline(events []JSON, path string) (types, joined string) {
	var names []string
	for _, e := range events {
		if joined += e.Text(path); len(names) == 0 || names[len(names)-1] != e.Text("type") {
			names = append(names, e.Text("type"))
		}
	}
	return strings.Join(names, " "), joined
}
