package openai_test

import (
	"context"
	"fmt"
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
)

// A job is a request, and what it gave when it had the model to itself.
type job struct{ path, body, want string }

func outcome(answers []answer) string {
	if data := answers[0].Data; data != nil {
		return string(data[0].Embedding)
	}
	return strings.Join(texts(answers), "|")
}

func soakJobs(t *testing.T, h http.Handler) (jobs []job) {
	for i := range 40 {
		text := strings.Repeat("shared start ", i%4*2) + fmt.Sprint(i)
		j := job{path: chatPath, body: fmt.Sprintf(`{"seed":%d,"max_tokens":%d,"stream":%v,%s`, i, 3+i%5*6, i%3 > 0, []string{
			`"temperature":0`, `"top_p":0.9,"n":2`, `"frequency_penalty":1`, `"stop":"e"`,
			`"response_format":{"type":"json_object"}`, `"top_k":5`, `"min_p":0.1`,
		}[i%7])}
		switch i % 8 {
		case 0:
			j.path, j.body = embeddingsPath, fmt.Sprintf(`{"input":%q}`, text)
		case 1:
			j.path, j.body = completionsPath, j.body+fmt.Sprintf(`,"prompt":%q}`, text)
		default:
			j.body += fmt.Sprintf(`,"messages":[{"role":"user","content":%q}]}`, text)
		}
		j.want = outcome(succeed(t, h, j.path, j.body))
		jobs = append(jobs, j)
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
	var answers []answer
	if err == nil {
		answers, err = decode(response, pause)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		if got := texts(answers); len(got) == 1 && !strings.HasPrefix(j.want, got[0]) {
			t.Errorf("%s: got %q, want the start of %q", j.body, got[0], j.want)
		}
	case len(answers) > 0 && answers[len(answers)-1].Error.Type == "rate_limit_error":
		time.Sleep(moment)
		return "busy"
	case err != nil || response.StatusCode != wantStatus:
		t.Errorf("%.200s: %v, %+v", j.body, err, answers)
	case wantStatus == http.StatusOK && outcome(answers) != j.want:
		t.Errorf("%s: got %q, want %q", j.body, outcome(answers), j.want)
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
	h := handle(m, smallBodies)
	jobs := soakJobs(t, h)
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
