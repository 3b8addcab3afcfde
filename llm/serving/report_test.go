package serving_test

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
	"github.com/heddle/heddle/llm/serving"
)

func TestOneLineForEachRequestAndNoneOfItsText(t *testing.T) {
	var log strings.Builder
	options := &serving.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}
	h := serving.Watch(openai.RequireKey("key", openai.NewHandler(map[string]*llm.Model{"tiny": servicetest.Tiny(t, nil)}, options)), options)
	left, leave := context.WithCancel(t.Context())
	leave()
	const prompt = `{"model":"private","prompt":"private","max_tokens":3,"ignore_eos":true}`
	for _, c := range []struct {
		ctx                   context.Context
		path, key, body, want string
	}{
		{t.Context(), "/v1/completions", "key", prompt, `route=/v1/completions status=200 model=tiny prompt_tokens=[1-9]\d* reused_tokens=0 generated_tokens=3 queued=\S+ first_token=\S+ duration=`},
		{t.Context(), "/v1/chat/completions", "key", `{"messages":[{"role":"private"}]}`, "status=400 error=invalid_request"},
		{t.Context(), "/private", "key", "", "route=/ status=404"},
		{t.Context(), "/v1/completions", "private", prompt, "status=401"},
		{left, "/v1/completions", "key", prompt, "status=499 error=client_left"},
	} {
		log.Reset()
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(c.ctx, "POST", c.path, strings.NewReader(c.body))
		r.Header.Set("X-Api-Key", c.key)
		h.ServeHTTP(w, r)
		want := regexp.MustCompile(`^.* id=` + w.Header().Get("X-Request-Id") + ` .*` + c.want + `.*\n$`)
		if !want.MatchString(log.String()) || strings.Contains(log.String(), "private") {
			t.Errorf("got %q, want %s", &log, want)
		}
	}
}

func TestHistogramsAreCumulative(t *testing.T) {
	m, w := serving.NewMetrics(nil), httptest.NewRecorder()
	m.Observe(&serving.Report{Model: `a"b`, FirstToken: time.Second, BetweenTokens: []time.Duration{10 * time.Millisecond, 15 * time.Millisecond, time.Hour}})
	m.ServeHTTP(w, nil)
	for _, want := range []string{`le="0.003"} 0`, `le="0.01"} 1`, `le="0.02"} 2`, `le="300"} 2`, `le="+Inf"} 3`} {
		if want = `heddle_time_between_tokens_seconds_bucket{model="a\"b",` + want + "\n"; !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s is missing from %s", want, w.Body)
		}
	}
}
