package openai_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
)

// A job is a request, and what it gave when it had the model to itself.
type job struct {
	path, body string
	want       []string
}

// outcome returns what each choice has of an answer in any API, whole or streamed.
func outcome(events []servicetest.JSON) []string {
	all := []string{""}
	for _, e := range events {
		choices, _ := e.At("choices").([]any)
		for _, choice := range choices {
			c := servicetest.JSON(choice.(map[string]any))
			all = append(all, make([]string, max(0, c.Int("index")+1-len(all)))...)
			all[c.Int("index")] += c.Text("text") + c.Text("message.content") + c.Text("delta.content") + c.Text("finish_reason")
		}
		if e.Text("type") == "response.output_text.delta" {
			all[0] += e.Text("delta")
		}
		for _, path := range []string{"data", "tokens", "output.0.content.0.text", "content.0.text", "delta.text", "delta.stop_reason"} {
			all[0] += e.Text(path)
		}
	}
	return all
}

// receive reads a body, or each event of a stream, and calls pause after each.
func receive(r *http.Response, pause func()) (events []servicetest.JSON, err error) {
	defer r.Body.Close()
	for lines := bufio.NewReader(r.Body); ; {
		line, err := lines.ReadString('\n')
		if err == io.EOF {
			return events, nil
		} else if err != nil {
			return events, err
		}
		var e servicetest.JSON
		if json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &e) == nil {
			events = append(events, e)
			pause()
		}
	}
}

// heavyJobs are those that could starve the rest: many choices, a prompt that needs
// nearly all the cache, costly schemas, and bulk embedding.
func heavyJobs(m *llm.Model) []job {
	var words []string
	for i := range 1000 {
		words = append(words, fmt.Sprint("w", i))
	}
	quoted := func(words []string) string { return `["` + strings.Join(words, `","`) + `"]` }
	const start = `{` + hello + `,"seed":1,"stream":true,`
	return []job{
		{path: chatPath, body: start + `"n":8,"max_tokens":12,"top_logprobs":20}`},
		{path: completionsPath, body: `{"prompt":"a","seed":1,"stream":true,"n":128,"max_tokens":2}`},
		{path: completionsPath, body: `{"seed":1,"prompt":[` + strings.Repeat("70,", m.Info().Context-20) + `70]}`},
		{path: chatPath, body: start + `"max_tokens":12,"json_schema":{"type":"string","pattern":"^(\\S+\\s*){1,50}$"}}`},
		{path: chatPath, body: start + `"json_schema":{"enum":` + quoted(words) + `}}`},
		{path: embeddingsPath, body: `{"encoding_format":"base64","input":` + quoted(words[:250]) + `}`},
	}
}

func soakJobs(t *testing.T, m *llm.Model, h http.Handler) []job {
	jobs := heavyJobs(m)
	for i := range 66 {
		text := strings.Repeat("shared start ", i%4*2) + fmt.Sprint(i)
		messages, tokens := fmt.Sprintf(`"messages":[{"role":"user","content":%q}]`, text), 3+i%5*6
		j := job{path: chatPath, body: fmt.Sprintf(`{"seed":%d,"max_tokens":%d,"stream":%v,%s`, i, tokens, i%3 > 0, []string{
			`"temperature":0`, `"top_p":0.9,"n":2`, `"frequency_penalty":1`, `"stop":"e"`,
			`"response_format":{"type":"json_object"}`, `"top_k":5`, `"min_p":0.1`,
		}[i%7])}
		switch greedy := fmt.Sprintf(`{"temperature":0,"stream":%v`, i%3 > 0); i % 11 {
		case 0:
			j.path, j.body = embeddingsPath, fmt.Sprintf(`{"input":%q}`, text)
		case 1:
			j.path, j.body = completionsPath, j.body+fmt.Sprintf(`,"prompt":%q}`, text)
		case 2, 3:
			j.path, j.body = responsesPath, greedy+fmt.Sprintf(`,"max_output_tokens":%d,"input":%q}`, tokens, text)
		case 4, 5:
			j.path, j.body = messagesPath, greedy+fmt.Sprintf(`,"max_tokens":%d,%s}`, tokens, messages)
		case 6:
			j.path, j.body = "/tokenize", "{"+messages+"}"
		default:
			j.body += "," + messages + "}"
		}
		jobs = append(jobs, j)
	}
	for i, j := range jobs {
		if jobs[i].want = outcome(servicetest.Succeed(t, h, j.path, j.body)); jobs[i].want[0] == "" {
			t.Fatalf("%s has no outcome", j.body)
		}
	}
	return jobs
}

// soakOnce behaves as one kind of client, which it returns.
func soakOnce(t *testing.T, server *httptest.Server, j job, random *rand.Rand) (kind string) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pause, wantStatus := func() {}, http.StatusOK
	moment := time.Duration(random.IntN(20000)) * time.Microsecond
	switch kind = []string{"plain", "plain", "plain", "slow", "cancel", "leave", "disconnect", "bad"}[random.IntN(8)]; kind {
	case "slow":
		pause = func() { time.Sleep(moment / 4) }
	case "cancel":
		defer time.AfterFunc(moment, cancel).Stop()
	case "leave":
		pause = cancel
	case "bad": // malformed, oversized and so on
		c := refusals[2+random.IntN(len(refusals)-2)]
		j, wantStatus = job{path: c.path, body: c.body}, c.status
	case "disconnect":
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Error(err)
			return kind
		}
		sent := j.body[:len(j.body)/(1+random.IntN(2))]
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", j.path, len(j.body), sent)
		time.Sleep(moment)
		conn.Close()
		return kind
	}
	request, _ := http.NewRequestWithContext(ctx, "POST", server.URL+j.path, strings.NewReader(j.body))
	response, err := server.Client().Do(request)
	var events []servicetest.JSON
	if err == nil {
		events, err = receive(response, pause)
	}
	switch got := outcome(events); {
	case err != nil && ctx.Err() != nil:
		if !strings.HasPrefix(j.want[0], got[0]) {
			t.Errorf("%.200s: got %q, want the start of %q", j.body, got[0], j.want[0])
		}
	case err == nil && response.StatusCode == http.StatusTooManyRequests: // and never once a stream has begun
		time.Sleep(moment)
		return "busy"
	case err != nil || response.StatusCode != wantStatus:
		t.Errorf("%.200s: %v, %.500v", j.body, err, events)
	case wantStatus == http.StatusOK && !slices.Equal(got, j.want):
		t.Errorf("%.200s: got %.500q, want %.500q", j.body, got, j.want)
	}
	return kind
}

// TestSoak has more clients than the queue holds, and too small a cache for those that run.
func TestSoak(t *testing.T) {
	const clients = 20
	requests := 2000
	if testing.Short() {
		requests = 200
	}
	m := tinyModel(t, &llm.Options{Context: 256, Cache: 256, Parallel: 6, Queue: 12})
	h := bothAPIs(m, smallBodies)
	jobs := soakJobs(t, m, h)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	goroutines, before := runtime.NumGoroutine(), heap()

	server := httptest.NewServer(h)
	var group sync.WaitGroup
	var mutex sync.Mutex
	kinds := map[string]int{}
	for client := range uint64(clients) {
		group.Go(func() {
			random := rand.New(rand.NewPCG(client, 0))
			for range requests / clients {
				kind := soakOnce(t, server, jobs[random.IntN(len(jobs))], random)
				mutex.Lock()
				kinds[kind]++
				mutex.Unlock()
			}
		})
	}
	group.Wait()
	server.Close()

	idle := func() bool {
		s := m.Stats()
		return s.Running == 0 && s.Waiting == 0 && s.UsedPages == 0 && runtime.NumGoroutine() <= goroutines
	}
	for deadline := time.Now().Add(10 * time.Second); !idle() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	grown := heap() - before
	t.Logf("%v; %+v; the heap grew by %d KB", kinds, m.Stats(), grown>>10)
	if !idle() || grown > 512<<10 {
		t.Errorf("something leaked: %d goroutines, from %d", runtime.NumGoroutine(), goroutines)
	}
	if kinds["plain"] < requests/10 {
		t.Errorf("too few requests were served, of the kinds %v", slices.Sorted(maps.Keys(kinds)))
	}
}
