package openai_test

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/openai"
)

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestCostlyRequestsAreRefusedCheaply(t *testing.T) {
	m := tinyModel(t, &llm.Options{Context: 8192})
	h, letters := handle(m, nil), strings.Repeat("a", 4<<20-100)
	for _, c := range []struct{ path, body, want string }{
		{chatPath, `{` + hello + `,"n":128,"top_logprobs":20}`, "bytes of memory, over the limit"},
		{chatPath, `{"n":8,"messages":[{"role":"user","content":"` + letters + `"}]}`, "too long"},
		{completionsPath, `{"n":8,"prompt":"` + letters + `"}`, "too long"},
		{responsesPath, `{"input":"` + letters + `"}`, "too long"},
		{chatPath, `{` + hello + `,"chat_template_kwargs":{"a":[` + strings.Repeat("1,", 2<<20-100) + `1]}}`, "bytes of memory, over the limit"},
		{responsesPath, `{"input":"a","tools":[{"type":"namespace","description":"` + letters[:1<<20] + `","tools":[` + strings.Repeat("{},", 999) + `{}]}]}`, "over the limit"},
	} {
		bytes := allocated(func() {
			if status, a := call(t, h, c.path, c.body); status != 400 || !strings.Contains(a[0].Error.Message, c.want) {
				t.Errorf("%.60s: got %d, %+v", c.body, status, a[0].Error)
			}
		})
		if t.Logf("%.40s: %d MB", c.body, bytes>>20); bytes > 100<<20 || m.Stats().Steps > 0 {
			t.Errorf("%.60s took %d bytes and %d steps", c.body, bytes, m.Stats().Steps)
		}
	}
}

func TestRequestsInFlightShareABudget(t *testing.T) {
	h := handle(tinyModel(t, nil), &openai.Options{MaxHeldBytes: 4 << 20})
	// Its answer may take 1.9 MB, but it ends at once.
	const large = `{` + hello + `,"n":2,"top_logprobs":20,"max_tokens":3700,"guided_choice":["a"]}`
	w := &hook{httptest.NewRecorder(), func() {
		if status, a := call(t, h, chatPath, large); status != 429 {
			t.Errorf("beside one large request, another got %d, %+v", status, a[0].Error)
		}
		succeed(t, h, chatPath, `{`+hello+`,"max_tokens":10}`)
	}}
	if h.ServeHTTP(w, httptest.NewRequest("POST", chatPath, strings.NewReader(large))); w.Code != 200 {
		t.Fatalf("got %d, %s", w.Code, w.Body)
	}
	succeed(t, h, chatPath, large)
}

// TestChoicesAreOneCall has a single place to wait in, and a load that never ends in the only slots.
func TestChoicesAreOneCall(t *testing.T) {
	m := tinyModel(t, &llm.Options{Context: 8192, Parallel: 4, Queue: 1})
	h := handle(m, nil)
	server := httptest.NewServer(h)
	defer server.Close()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	request, _ := http.NewRequestWithContext(ctx, "POST", server.URL+chatPath, strings.NewReader(`{`+hello+`,"n":128,"stream":true,"ignore_eos":true}`))
	response, err := server.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewScanner(response.Body)
	events.Scan()
	go func() {
		for events.Scan() {
		}
	}()
	if s := m.Stats(); s.Running+s.Waiting != 1 {
		t.Errorf("the request counts as %+v", s)
	}
	if got := ask(t, h, chatPath, `{`+hello+`,"max_tokens":10,"n":16,"ignore_eos":true}`).Int("usage.completion_tokens"); got != 160 {
		t.Errorf("beside it came %d tokens", got)
	}
}

// A flusher is a client that does something when the header arrives.
type flusher struct {
	*httptest.ResponseRecorder
	header func()
}

func (f *flusher) Flush() {
	if !f.Flushed {
		f.header()
	}
	f.ResponseRecorder.Flush()
}

func TestHeaderGoesOutOnAdmission(t *testing.T) {
	m := tinyModel(t, nil)
	for path, input := range map[string]string{chatPath: hello, completionsPath: `"prompt":"a"`, responsesPath: `"input":"a"`} {
		ctx, leave := context.WithCancel(t.Context())
		w := &flusher{ResponseRecorder: httptest.NewRecorder()}
		w.header = func() {
			if leave(); w.Body.Len() > 0 || w.Header().Get("Content-Type") != "text/event-stream" {
				t.Errorf("%s: the first flush has %v and %q", path, w.Header(), w.Body)
			}
		}
		handle(m, nil).ServeHTTP(w, httptest.NewRequestWithContext(ctx, "POST", path, strings.NewReader(fmt.Sprintf(`{%s,"stream":true,"max_tokens":-1}`, input))))
		if leave(); !w.Flushed || !strings.Contains(w.Body.String(), "canceled") {
			t.Errorf("%s: after the client left, the stream was %.300q", path, w.Body)
		}
	}
}

// The model's step lasts until the client has been told twice to go on waiting.
func TestASilentStreamIsKeptAlive(t *testing.T) {
	m := tinyModel(t, nil)
	server := httptest.NewServer(bothAPIs(m, &openai.Options{KeepAlive: time.Millisecond}))
	defer server.Close()
	for path, c := range map[string]struct{ input, alive, end string }{
		chatPath:      {hello + `,"max_tokens":3`, ": keep-alive", "data: [DONE]"},
		responsesPath: {`"input":"a","max_output_tokens":3`, "event: response.in_progress", "event: response.incomplete"},
		messagesPath:  {hello + `,"max_tokens":3`, "event: ping", "event: message_stop"},
	} {
		told := make(chan bool)
		resume := sync.OnceFunc(func() { close(told) })
		defer time.AfterFunc(time.Minute, resume).Stop()
		m.Profile(func(int, []backend.Timing) { <-told })
		response, err := server.Client().Post(server.URL+path, "", strings.NewReader(`{"stream":true,"temperature":0,`+c.input+`}`))
		if err != nil {
			t.Fatal(err)
		}
		lines := map[string]int{}
		for scanner := bufio.NewScanner(response.Body); scanner.Scan(); {
			if lines[scanner.Text()]++; lines[c.alive] == 2 {
				resume()
			}
		}
		if response.Body.Close(); lines[c.alive] < 2 || lines[c.end] != 1 {
			t.Errorf("%s: the stream had the lines %v", path, lines)
		}
	}
}
